# Hotel room purchases, each with four no-purchase copies (Bodea, Ferguson and Garrow 2009).
data:
  class_path: Hotel
  init_args:
    data_dir: null # the folder of hotel.zip; null downloads it
    hotel: 1 # 1 to 5

# How people travelled to shop around San Francisco (Koppelman and Bhat 2006). There are no features.
data:
  class_path: SFShop
  init_args:
    data_dir: null # the folder of SFshop_data_final.csv; null downloads it

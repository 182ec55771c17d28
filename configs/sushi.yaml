# The favourite among ten kinds of sushi (Kamishima 2003). For research only, and not to be redistributed.
data:
  class_path: Sushi
  init_args:
    data_dir: null # the folder of sushi3-2016.zip or its files; null downloads it

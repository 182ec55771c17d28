# How people travelled to work around San Francisco (Koppelman and Bhat 2006). There are no features.
data:
  class_path: SFWork
  init_args:
    data_dir: null # the folder of SFwork_data_final.csv; null downloads it

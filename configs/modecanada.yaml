# Trips between Montreal and Toronto by train, air, bus or car.
data:
  class_path: ModeCanada
  init_args:
    data_dir: null # the folder of ModeCanada.csv.gz; null downloads it

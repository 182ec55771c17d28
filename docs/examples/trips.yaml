data:
  class_path: LongTable
  init_args:
    path: trips.csv
    situation: trip
    item: mode
    chosen: chosen
    item_features: [cost, time]
    customer_features: [income]

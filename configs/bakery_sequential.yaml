# The next item of a simulated bakery receipt (Dekhtyar and Verburg). All 50 items are always on offer.
data:
  class_path: Bakery
  init_args:
    data_dir: null # the folder of 20000-out1.csv and goods.csv; null downloads them
    task: sequential

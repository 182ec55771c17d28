# Which hotel of an Expedia search was booked, if any. Fetch train.csv from Kaggle's expedia-personalized-sort, then:
#   tcnet fit --config configs/expedia_book.yaml --data.data_dir FOLDER
data:
  class_path: ExpediaBook
  init_args:
    data_dir: null # the folder of train.csv; null looks in the cache

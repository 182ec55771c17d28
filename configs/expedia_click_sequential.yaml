# The next hotel clicked in an Expedia search. Fetch train.csv from Kaggle's expedia-personalized-sort, then:
#   tcnet fit --config configs/expedia_click_sequential.yaml --data.data_dir FOLDER
data:
  class_path: ExpediaClick
  init_args:
    data_dir: null # the folder of train.csv; null looks in the cache
    task: sequential
    min_clicks: 2
    max_clicks: 10

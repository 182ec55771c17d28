data:
  class_path: BasketTable
  init_args:
    path: baskets.csv
    columns: [receipt, product]
    one_per_line: true
    basket: receipt
    item: product
    task: multi

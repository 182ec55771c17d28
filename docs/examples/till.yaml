data:
  class_path: BasketTable
  init_args:
    path: till.csv
    basket: [day, receipt]
    item: product
    quantity: quantity
    catalogue: products.csv
    item_features: [price, kind]
    task: sequential

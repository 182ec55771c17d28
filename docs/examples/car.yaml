# The stated choices among six cars, on the file as published (McFadden and Train 2000).
data:
  class_path: WideTable
  init_args:
    path: car_wide_format.csv
    choice: choice
    items: {1: choice1, 2: choice2, 3: choice3, 4: choice4, 5: choice5, 6: choice6}
    item_features:
      price: price{item}
      range: range{item}
      acc: acc{item}
      speed: speed{item}
      pollution: pollution{item}
      size: size{item}
      space: space{item}
      cost: cost{item}
      station: station{item}
      type: type{item}
      fuel: fuel{item}
    customer_features: [college, hsg2, coml5]

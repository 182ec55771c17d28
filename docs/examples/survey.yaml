data:
  class_path: WideTable
  init_args:
    path: survey.csv
    choice: choice
    items: {bus: 1, car: 2, train: 3}
    item_features: {cost: "{item}_cost", wait: "{item}_wait"}
    available: "{item}_av"
    customer_features: [income]
    customer: person
    exclude: {choice: [0]}

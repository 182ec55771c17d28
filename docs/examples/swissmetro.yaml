# Biogeme's first Swissmetro logit, on the file as published (Bierlaire, Axhausen and Abay 2001). Use --model MNL.
data:
  class_path: WideTable
  init_args:
    path: swissmetro.dat
    choice: CHOICE
    items: {TRAIN: 1, SM: 2, CAR: 3}
    item_features: {time: "{item}_TT", cost: "{item}_CO"}
    available: "{item}_AV"
    derive: # holders of a season ticket pay nothing for rail
      TRAIN_CO: TRAIN_CO * (GA = 0)
      SM_CO: SM_CO * (GA = 0)
    keep: {PURPOSE: [1, 3]}
    exclude: {CHOICE: [0]}
    customer: ID
    monotone: {time: decreasing, cost: decreasing}

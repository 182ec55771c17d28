# Stated choices among six cars (McFadden and Train 2000). The items are the questionnaire's six slots.
# To leave the slots out, as the paper does, add --model.item_ids false (for MNL, --model.item_constants false).
data:
  class_path: Car
  init_args:
    data_dir: null # the folder of car_wide_format.csv; null downloads it

# Any log of purchases only, treated as the paper treats its private Flight and Retail data: no features, and four
# no-purchases for each purchase. The log has one row for each item on offer at each purchase. Name yours:
#   tcnet fit --config configs/purchase_log.yaml --data.path Hotel_Long.csv \
#     --data.situation Booking_ID --data.item Room_Type --data.chosen Purchase
# The 80% share of no-purchases is then an assumption, so revenue questions refuse the model.
data:
  class_path: LongTable
  init_args:
    path: purchases.csv
    situation: situation
    item: item
    chosen: chosen
    no_purchase_copies: 4

# The paper's comparison for single choice, with the grid of Appendix B.3. Its Flight and Retail data are private.
#   tcnet sweep --config configs/paper/sweep_single.yaml --data_dir DATA [--only sfwork PaperTCNet MNL] [--slurm]
#   tcnet report runs/sweep_single
data:
  car: [../car.yaml, &features_only {model.item_ids: false, model.item_constants: false}]
  sushi: [../sushi.yaml, *features_only]
  sfwork: ../sfwork.yaml
  sfshop: ../sfshop.yaml
  hotel: ../hotel.yaml
  expedia_book: [../expedia_book.yaml, *features_only]

models: [MNL, MixedMNL, DLCL, DeepMNL, AssortNet, SDANet, FATENet, PaperTCNet]

shared:
  - tcnet.yaml # its training recipe is for every model, and its `model` section for PaperTCNet
  - model.warm_start: false

# A model is tuned over the keys that it has: MNL over none, and only PaperTCNet over heads.
grid:
  training.learning_rate: [0.001, 0.0005, 0.0001]
  model.hidden_dim: [32, 128, 256]
  model.num_heads: [4, 8, 16, 32]

seeds: [0, 1, 2]

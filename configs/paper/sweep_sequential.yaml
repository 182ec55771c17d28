# The paper's comparison for sequential choice, with the grid of Appendix B.3.
#   tcnet sweep --config configs/paper/sweep_sequential.yaml --data_dir DATA [--only bakery] [--slurm]
#   tcnet report runs/sweep_sequential
data:
  bakery: ../bakery_sequential.yaml
  expedia_click: [../expedia_click_sequential.yaml, {model.item_ids: false, model.item_constants: false}]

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

# The paper's comparison for multiple choices, with the grid of Appendix B.3.
#   tcnet sweep --config configs/paper/sweep_multi.yaml --data_dir DATA [--only bakery] [--slurm]
#   tcnet report runs/sweep_multi
data:
  bakery: ../bakery_multi.yaml
  expedia_click: [../expedia_click_multi.yaml, {model.item_ids: false}]

models:
  DeepMNL:
  AssortNet:
  SDANet:
  FATENet:
  PaperTCNet:
  PaperTCNet-stop: {class_path: PaperTCNet, init_args: {head: stop}}

baseline: DeepMNL # MNL chooses one item only

shared:
  - tcnet.yaml # its training recipe is for every model, and its `model` section for PaperTCNet
  - training.thresholds: [0.1, 0.3, 0.5, 0.7, 0.9] # each run picks one of them on its validation rows

# A model is tuned over the keys that it has: only PaperTCNet has heads.
grid:
  training.learning_rate: [0.001, 0.0005, 0.0001]
  model.hidden_dim: [32, 128, 256]
  model.num_heads: [4, 8, 16, 32]

seeds: [0, 1, 2]

# The paper's TCNet and training recipe (Appendix B.3). Layer it over any data config:
#   tcnet fit --config data.yaml --config configs/paper/tcnet.yaml
# The paper tunes the width over 32, 128 and 256, the heads over 4, 8, 16 and 32, and the rate over 0.001, 0.0005 and 0.0001.
batch_size: 256
model:
  class_path: PaperTCNet
  init_args:
    hidden_dim: 32
    num_heads: 4
    dropout: 0.1
training:
  learning_rate: 0.001
  decay: 0.95
  decay_epochs: 10
  weight_decay: 0.0
  patience: 0
  averaging: 0.0
  thresholds: [0.1, 0.3, 0.5, 0.7, 0.9]
trainer:
  max_epochs: 100

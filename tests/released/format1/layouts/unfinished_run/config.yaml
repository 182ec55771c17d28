seed_everything: 0
trainer:
  accelerator: auto
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: null
  logger: null
  callbacks: null
  fast_dev_run: false
  max_epochs: 8
  min_epochs: null
  max_steps: -1
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: 0
  log_every_n_steps: 1
  enable_checkpointing: null
  enable_progress_bar: null
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: true
  use_distributed_sampler: true
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: null
  enable_autolog_hparams: true
  model_registry: null
model:
  class_path: tcnet_lightning.models.tcnet.TCNet
  init_args:
    hidden_dim: 8
    num_heads: 2
    dropout: 0.1
    item_ids: null
    candidate_flag: false
    head: threshold
    samples: null
    members: 2
    plain: false
data:
  class_path: tcnet_lightning.data_modules.long.LongTable
  init_args:
    task: single
    no_purchase: false
    no_purchase_copies: 0
    split_fractions:
    - 0.6
    - 0.2
    - 0.2
    split_seed: 0
    customer_features:
    - income
    - purpose
    categorical: []
    weight: null
    group: null
    split_column: null
    time_column: null
    keep: {}
    exclude: {}
    derive: {}
    columns: null
    encoding: null
    delimiter: null
    decimal: null
    date_format: null
    sheet: null
    path: trips.csv
    situation: trip
    item: mode
    chosen: chosen
    item_features:
    - cost
    - time
    available: null
    taken: null
run_dir: unfinished_run
wandb:
  mode: disabled
  project: tcnet_lightning
  entity: null
  group: null
  name: null
batch_size: 32
training:
  learning_rate: 0.004
  decay: 1.0
  decay_epochs: 10
  weight_decay: 1.0
  patience: 12
  averaging: 1.5
  thresholds: []

# Two nodes with four GPUs each, in mixed precision. `batch_size` counts the situations of all eight together.
#   sbatch --gres=gpu:4 --ntasks-per-node=4 slurm/nodes.sbatch --config data.yaml --config configs/cluster/multi_node.yaml
trainer:
  accelerator: cuda
  strategy: ddp
  num_nodes: 2
  devices: 4
  precision: bf16-mixed

# One node with four GPUs, in mixed precision. `batch_size` counts the situations of all four together.
#   tcnet fit --config data.yaml --config configs/cluster/multi_gpu.yaml
#   sbatch --gres=gpu:4 --ntasks-per-node=4 slurm/fit.sbatch --config data.yaml --config configs/cluster/multi_gpu.yaml
trainer:
  accelerator: cuda
  strategy: ddp
  devices: 4
  precision: bf16-mixed

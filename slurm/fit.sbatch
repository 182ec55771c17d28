#!/bin/bash
# One run on one node. The arguments after the script's name go to `tcnet fit`:
#
#   sbatch slurm/fit.sbatch --config trips.yaml --run_dir runs/trips
#   sbatch --gres=gpu:4 --ntasks-per-node=4 slurm/fit.sbatch --config trips.yaml --config configs/cluster/mixed_precision.yaml
#
# Options before the script's name override the lines below. Remove one # to switch on a line that has two.

#SBATCH --job-name=tcnet
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=8G
#SBATCH --time=01:00:00
##SBATCH --gres=gpu:1
##SBATCH --partition=your_partition
##SBATCH --account=your_account

# Two minutes before the time limit, the run is told to save and requeue itself.
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# The job has the environment that you submit it from. To use another, load it here:
# source .venv/bin/activate

export OMP_NUM_THREADS="$SLURM_CPUS_PER_TASK"

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit python -m tcnet_lightning fit \
    --trainer.devices "$SLURM_NTASKS_PER_NODE" "$@"

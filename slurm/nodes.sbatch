#!/bin/bash
# One run over several nodes, with one task for each GPU. The arguments after the script's name go to `tcnet fit`:
#
#   sbatch --gres=gpu:4 --ntasks-per-node=4 slurm/nodes.sbatch --config trips.yaml --config configs/cluster/mixed_precision.yaml
#
# Options before the script's name override the lines below. Remove one # to switch on a line that has two.

#SBATCH --job-name=tcnet
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=04:00:00
##SBATCH --gres=gpu:1
##SBATCH --partition=your_partition
##SBATCH --account=your_account

# Two minutes before the time limit, the run is told to save and requeue itself.
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# The job has the environment that you submit it from. To use another, load it here:
# source .venv/bin/activate

# The ranks meet at the first node, on a port that follows from the job's id. If they hang at the start, name the
# network that joins the nodes:
# export NCCL_SOCKET_IFNAME=ib0 GLOO_SOCKET_IFNAME=ib0
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export MASTER_ADDR="${MASTER_ADDR:-$first_node}"
export OMP_NUM_THREADS="$SLURM_CPUS_PER_TASK"

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit python -m tcnet_lightning fit \
    --trainer.num_nodes "$SLURM_JOB_NUM_NODES" --trainer.devices "$SLURM_NTASKS_PER_NODE" "$@"

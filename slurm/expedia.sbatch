#!/bin/bash
# TCNet on all of Expedia's train.csv (9.9 million rows), which you fetch from Kaggle's expedia-personalized-sort:
#
#   sbatch slurm/expedia.sbatch FOLDER_OF_TRAIN_CSV [more arguments for `tcnet fit`]
#
# Options before the script's name override the lines below: `--gres=none` trains on the CPU.

#SBATCH --job-name=tcnet-expedia
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=04:00:00
##SBATCH --partition=your_partition
##SBATCH --account=your_account

# Five minutes before the time limit, the run is told to save and requeue itself. It has four to finish its epoch.
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
export TCNET_GRACE_SECONDS=240

# The job has the environment that you submit it from. To use another, load it here:
# source .venv/bin/activate

# The file is read once and then mapped from the cache, which is under your home folder unless you move it:
# export TCNET_CACHE=/scratch/$USER/tcnet_cache

data_dir="${1:?Give the folder that holds train.csv}"
export OMP_NUM_THREADS="$SLURM_CPUS_PER_TASK"

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit python -m tcnet_lightning fit \
    --data ExpediaBook --data.data_dir "$data_dir" --run_dir runs/expedia_book \
    --trainer.num_nodes "$SLURM_JOB_NUM_NODES" --trainer.devices "$SLURM_NTASKS_PER_NODE" "${@:2}"

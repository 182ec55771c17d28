#!/bin/bash
# One run of a sweep for each task of an array. `tcnet sweep --slurm` submits this, or your copy with --script:
#
#   sbatch --array=0-N array.sbatch SWEEP_DIR LIST PYTHON
#
# Each line of LIST names a folder in SWEEP_DIR that holds a run's config, request.yaml.
# The options of `tcnet sweep` override the lines below. Remove one # to switch on a line that has two.

#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=2
#SBATCH --mem=8G
#SBATCH --time=02:00:00
##SBATCH --partition=your_partition
##SBATCH --account=your_account
##SBATCH --qos=your_qos

# Two minutes before the time limit, the run is told to save and requeue itself.
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

run="$1/$(sed -n "$((SLURM_ARRAY_TASK_ID + 1))p" "$2")"
python="${3:-python}"
exec >>"$run/log.txt" 2>&1
echo "=== Started $(date), job ${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID on $SLURM_JOB_NODELIST"

# Load your site's modules here.

export OMP_NUM_THREADS="$SLURM_CPUS_PER_TASK"

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit "$python" -m tcnet_lightning fit \
    --config "$run/request.yaml" --trainer.num_nodes "$SLURM_JOB_NUM_NODES" --trainer.devices "$SLURM_NTASKS_PER_NODE"
code=$?

# 143 is a run that was told to stop. `sweep` and `report` show any other as failed, with its first error.
if ((code != 0 && code != 143)); then
    echo "Error: the run ended with exit code $code."
fi
exit "$code"

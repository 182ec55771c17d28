"""Lightning callbacks: the best epoch, checkpoints, progress and logging."""

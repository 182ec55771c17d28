"""Sweeps: many runs from one file, here or on SLURM, and their leaderboard."""

"""What surrounds a run: its folder, its checkpoints, W&B, the cluster and signals."""

"""Speed, memory and accuracy beside the alternatives. `python -m benchmarks` runs them all."""

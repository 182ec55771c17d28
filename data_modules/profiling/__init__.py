"""What can be learnt from a table before training: statistics, leaks and a proposed config."""

"""Encoded situations, their cache and their batches."""

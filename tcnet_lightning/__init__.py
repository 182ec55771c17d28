"""Predict what people choose from what they are offered."""

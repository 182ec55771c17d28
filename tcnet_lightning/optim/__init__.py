"""Ways to fit weights, in plain torch."""

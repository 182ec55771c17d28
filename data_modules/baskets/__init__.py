"""The parts of the basket layout: the log of purchases, and what was on offer."""

"""From long rows to a checked and split table."""

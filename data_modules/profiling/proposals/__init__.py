"""A config for a bare table: one search for each layout, and the check of what it finds."""

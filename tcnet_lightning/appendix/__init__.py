"""The analyses of the paper's appendix."""

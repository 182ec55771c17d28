"""Looking inside a trained model, and the analyses of the paper's appendix."""

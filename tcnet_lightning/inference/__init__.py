"""Using a trained model: predictions, scores and baskets."""

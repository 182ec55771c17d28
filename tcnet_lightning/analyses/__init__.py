"""The tables and figures that explain a trained model."""

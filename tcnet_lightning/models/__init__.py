"""One LightningModule for each model family, on one base."""

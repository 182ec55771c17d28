"""The parts of the logits' nets, and the logits that extend `MNLNetwork`: nested, mixed and latent class."""

"""What differs between tasks: the loss, the probabilities, the scores and decoding."""

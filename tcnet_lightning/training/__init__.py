"""`fit`, `check` and `demo`: they assemble data, a model, callbacks and a Trainer from a config."""

"""The Lightning callbacks with which `fit` fills a run folder: checkpoints, epochs' scores, progress and figures."""

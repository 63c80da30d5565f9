"""One trainer, and one way to run a model over a log, for every model."""

"""The trainer, and the storage, batching, losses and metrics that the training tasks share."""

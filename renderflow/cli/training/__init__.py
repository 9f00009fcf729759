"""The `dataset`, `train` and `interpolate` commands."""

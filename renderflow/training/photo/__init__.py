"""Dataset generation and training for the inverse adapters, which predict material maps from a photo."""

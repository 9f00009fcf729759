"""Dataset generation, training and evaluation of the networks."""

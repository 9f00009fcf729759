"""Dataset generation and training for the relighter and its prompt classifier."""

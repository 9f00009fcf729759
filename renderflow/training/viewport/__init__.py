"""The dataset and the training task of the viewport network."""

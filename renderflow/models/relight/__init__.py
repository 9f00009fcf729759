"""The relighter, its basis lights, and the classifier that reads a text prompt."""

"""The Relight panel: an operator that relights the image in the Image Editor."""

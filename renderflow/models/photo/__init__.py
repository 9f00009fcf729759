"""The inverse adapters, which predict PBR maps from a photo."""

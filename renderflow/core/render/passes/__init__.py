"""Denoising of light passes and light groups, so that they sum to the final image."""

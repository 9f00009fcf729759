"""The viewport's inputs from Blender: rasterized G-buffers, and images from Cycles' viewport session."""

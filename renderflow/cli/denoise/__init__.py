"""`renderflow denoise`, which needs no Blender."""

"""The pipelines of the four products, and the image processing that they share. No module imports bpy."""

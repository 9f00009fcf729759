"""The neural viewport without Blender: history, reprojection, preprocessing and the pipeline."""

"""Frame types, color, geometry, reprojection and tiling, shared by all products."""

"""The neural viewport in Rendered shading mode."""

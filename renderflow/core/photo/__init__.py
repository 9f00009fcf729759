"""Photo to PBR: what the texture and scene pipelines share, and the image processing around them."""

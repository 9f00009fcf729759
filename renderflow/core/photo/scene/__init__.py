"""Photo to Scene: a mesh, a camera and a light from the maps of a photo."""

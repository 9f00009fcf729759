"""Photo to Scene: a new Blender scene that renders a photo under added lights and objects."""

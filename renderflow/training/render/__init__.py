"""Datasets and training tasks of the renderer: the base network, the keyframe adapter and the `wan` preset."""

"""Limits on user input. This module has no imports, so that the command line starts quickly."""

MIN_DIMENSION = 1  # pixels of width or height
MAX_DIMENSION = 8192  # Cycles' largest tile; the passes of a larger image cannot be read back between renders
MAX_SAMPLE_COUNT = 2**24  # Cycles' limit
MAX_KEYFRAME_INTERVAL = 64  # frames; the guide of each frame in the interval is cached on disk until it is used
MAX_PHOTO_PIXELS = 128_000_000
MAX_PROMPT_LENGTH = 1000  # characters
MAX_STRENGTH = 2  # of a relighting
MAX_FRAME_NUMBER = 1_048_574  # Blender's limit
MIN_LIGHT_PHOTO_COUNT = 3  # of `pbr --multi-light`
MAX_LIGHT_PHOTO_COUNT = 8
MAX_LIGHT_PHOTO_PIXELS = 410_000_000  # of all those photos together, which are in memory at once
MAX_RELIEF_STRENGTH = 10
MIN_MATERIAL_SIZE = 0.001  # meters
MAX_MATERIAL_SIZE = 10_000

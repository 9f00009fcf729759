"""The channel layout of an inverse adapter's maps, concatenated in prompt order: albedo, normal, material, depth."""

# The logarithm of the gain from the photo to its albedo; see `inputs.apply_albedo_gain`.
LOG_GAIN_CHANNELS = slice(0, 3)

# x right, y up, z toward the camera. The adapter does not normalize it.
NORMAL_CHANNELS = slice(3, 6)
NORMAL_X_CHANNEL = NORMAL_CHANNELS.start

# Roughness and metallic, minus MATERIAL_OFFSET. The adapter does not clamp them.
MATERIAL_CHANNELS = slice(6, 8)
MATERIAL_OFFSET = 0.5

# Log depth, about zero at the median. It is the last channel, whether or not the material is present.
LOG_DEPTH_CHANNELS = slice(-1, None)

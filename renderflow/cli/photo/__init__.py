"""The commands that estimate maps from photos: `pbr` and `decompose`."""

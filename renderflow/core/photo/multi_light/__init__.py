"""Uncalibrated photometric stereo: the relief and albedo of a surface, from photos under a moving light."""

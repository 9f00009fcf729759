"""Relighting: prompt parsing, lighting presets, gobos and network inputs."""

"""Analytic and screen-space lighting from G-buffers, scene lights and an environment map."""

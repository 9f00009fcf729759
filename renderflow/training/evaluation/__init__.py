"""The evaluation protocol, and image quality metrics on .blend files."""

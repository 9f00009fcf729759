"""Development scripts: set-up, packaging and training recipes."""

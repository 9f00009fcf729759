"""The argument definitions of each command. They import neither torch, numpy nor bpy, so `--help` is fast."""

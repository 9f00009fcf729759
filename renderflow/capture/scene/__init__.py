"""Inspect and prepare a scene for a final render: its dependencies, scripts, simulations and sequencer."""

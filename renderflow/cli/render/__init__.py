"""The commands that render: `demo`, `render`, `shade` and `evaluate`."""

"""Load a viewport checkpoint."""

from pathlib import Path

from ..checkpoints import load_network, resolve_checkpoint
from ..config import ViewportNetworkConfig
from ..file_names import VIEWPORT_FILE_NAME
from .network import ViewportNetwork


def load_viewport_network(model: str | Path | None = None) -> ViewportNetwork:
    """Load the network from a file, a directory or a Hugging Face repository; by default, the bundled weights."""
    path = resolve_checkpoint(model, VIEWPORT_FILE_NAME)
    return load_network(path, ViewportNetworkConfig, ViewportNetwork, "viewport network")

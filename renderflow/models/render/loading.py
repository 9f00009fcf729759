"""Load a renderer checkpoint."""

from pathlib import Path

from ..checkpoints import load_network, resolve_checkpoint
from ..config import RendererConfig
from .network import Renderer, WanRenderer


def load_renderer(model: str | Path | None = None) -> Renderer | WanRenderer:
    """Load the renderer from a file, a directory or a Hugging Face repository; by default, the bundled weights."""
    return load_network(resolve_checkpoint(model), RendererConfig, _build_renderer, "renderer")


def _build_renderer(config: RendererConfig) -> Renderer | WanRenderer:
    return WanRenderer(config) if config.codec == "wan" else Renderer(config)

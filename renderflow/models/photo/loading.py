"""Load an inverse adapter with its backbone."""

from pathlib import Path

from ...errors import RenderFlowError
from ..checkpoints import (
    compute_network_checksum,
    find_adjacent_checkpoint,
    load_backbone,
    load_network,
    resolve_checkpoint,
)
from ..config import InverseAdapterConfig, PhotoType
from ..file_names import RENDERER_FILE_NAME, get_adapter_file_name
from ..modules.dit import DiT
from .adapter import InverseAdapter


def load_inverse_adapter(photo_type: PhotoType, model: str | Path | None = None) -> tuple[InverseAdapter, DiT]:
    """Load the adapter for `photo_type`, and the frozen backbone that it was trained on.

    `model` is a file, a directory or a Hugging Face repository; by default, the bundled weights. The backbone is that
    of the renderer checkpoint in the adapter's directory, or else of the bundled one.
    """
    adapter_path = resolve_checkpoint(model, get_adapter_file_name(photo_type))
    renderer_path = find_adjacent_checkpoint(adapter_path, RENDERER_FILE_NAME)
    backbone = load_backbone(renderer_path).requires_grad_(False)
    adapter = load_network(adapter_path, InverseAdapterConfig, InverseAdapter, "inverse adapter")
    if adapter.config.photo_type != photo_type:
        raise RenderFlowError(f"{adapter_path} is for photos of a {adapter.config.photo_type}, not of a {photo_type}")
    if adapter.config.base_checksum != compute_network_checksum(backbone):
        raise RenderFlowError(
            f"{adapter_path} was trained on another base model than {renderer_path}: "
            "run `renderflow train --photos` again"
        )
    return adapter, backbone

"""Save, load and resolve checkpoints: safetensors files with a checksum and JSON metadata.

A network's checkpoint has float16 weights, and its config and training recipe in the metadata. The loader of each
network is in `loading.py` in its product's directory.
"""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..errors import RenderFlowError
from ..files import write_atomically
from .config import ConfigT, NetworkConfig, RendererConfig, config_from_stored, config_to_stored
from .file_names import RENDERER_FILE_NAME
from .hub import download_hub_file, is_hub_repository_name
from .modules.dit import DiT
from .modules.layers import ModuleT, to_channels_last
from .tensor_keys import get_stored_state, load_stored_state

FORMAT_VERSION = 1
METADATA_KEY = "renderflow"  # in the safetensors header
BACKBONE_KEY_PREFIX = "dit."  # of the DiT's tensors in a renderer checkpoint
DEFAULT_CHECKPOINT = Path(__file__).parent / "weights" / RENDERER_FILE_NAME


def save_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, Any]) -> None:
    """Write `tensors` and the JSON-serializable `metadata` atomically, with a format version and a checksum."""
    cpu_tensors = {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}
    stored_metadata = {"format_version": FORMAT_VERSION, "sha256": _compute_checksum(cpu_tensors), **metadata}
    with write_atomically(path) as temporary_path:
        # safetensors' `save_file` creates files that other users, such as a render farm's, cannot read.
        temporary_path.write_bytes(save(cpu_tensors, {METADATA_KEY: json.dumps(stored_metadata)}))


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors and the metadata that `save_tensors` wrote, after verifying the version and the checksum."""
    try:
        with safe_open(path, "pt") as file:
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118 - not a dict
            metadata = json.loads((file.metadata() or {})[METADATA_KEY])
        version, checksum = int(metadata["format_version"]), metadata["sha256"]
    except (SafetensorError, OSError, ValueError) as error:
        raise RenderFlowError(f"checkpoint {path} is damaged or not a safetensors file ({error})") from error
    except (KeyError, TypeError) as error:
        raise RenderFlowError(f"{path} is not a RenderFlow checkpoint") from error
    if version > FORMAT_VERSION:
        raise RenderFlowError(
            f"checkpoint {path} has format_version {version}, from a newer RenderFlow: upgrade to load it"
        )
    if checksum != _compute_checksum(tensors):
        raise RenderFlowError(f"checkpoint {path} is damaged: its tensors do not match their checksum")
    return tensors, metadata


def save_network(path: Path, network: nn.Module, recipe: Mapping[str, Any]) -> None:
    """Write the weights of `network` in float16, with `network.config` and the training `recipe`."""
    config = config_to_stored(cast(NetworkConfig, network.config))
    save_tensors(path, _get_half_weights(network), {"config": config, "recipe": recipe})


def load_network(
    path: Path,
    config_class: type[ConfigT],
    build_network: Callable[[ConfigT], ModuleT],
    network_name: str,
    *,
    key_prefix: str = "",
) -> ModuleT:
    """Build a network from the config at `path` and load its weights strictly, in float32, on the CPU, in eval mode.

    `network_name` is for the error message. `key_prefix` selects the tensors of one submodule.
    """
    tensors, metadata = load_tensors(path)
    weights = {key.removeprefix(key_prefix): tensors[key].float() for key in tensors if key.startswith(key_prefix)}
    try:
        config = config_from_stored(config_class, metadata["config"])
        # On the meta device, a config that does not match the weights allocates nothing.
        with torch.device("meta"), _SkipInitialization():
            network = build_network(config)
        load_stored_state(network, weights, assign=True)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        reason = str(error).partition("\n")[0].rstrip(":")
        raise RenderFlowError(
            f"checkpoint {path} does not hold a {network_name} that this version can build ({reason})"
        ) from error
    return to_channels_last(network).eval()


def load_backbone(model: str | Path | None = None) -> DiT:
    """Load only the DiT of the renderer checkpoint that `model` resolves to."""
    path = resolve_checkpoint(model)
    return load_network(
        path, RendererConfig, lambda config: DiT(config.dit), "renderer", key_prefix=BACKBONE_KEY_PREFIX
    )


def resolve_checkpoint(model: str | Path | None, file_name: str = RENDERER_FILE_NAME, *, online: bool = True) -> Path:
    """Return the local path of a checkpoint.

    `model` is a checkpoint file, or a directory or Hugging Face repository that contains `file_name`. If it is empty,
    the bundled checkpoint is returned. A repository requires `online`.
    """
    if not model:
        return DEFAULT_CHECKPOINT.with_name(file_name)
    path = Path(model, file_name) if Path(model).is_dir() else Path(model)
    if path.is_file():
        return path
    if not is_hub_repository_name(str(model)):
        raise RenderFlowError(f"{path}: no such checkpoint")
    if not online:
        raise RenderFlowError(
            f"model {model} is not a local file, and downloading it needs Allow Online Access in the preferences"
        )
    return download_hub_file(str(model), file_name)


def find_adjacent_checkpoint(checkpoint: Path, file_name: str) -> Path:
    """Return `file_name` in the directory of `checkpoint` if it exists, and otherwise the bundled file of that name."""
    adjacent_path = checkpoint.with_name(file_name)
    return adjacent_path if adjacent_path.is_file() else DEFAULT_CHECKPOINT.with_name(file_name)


def compute_network_checksum(network: nn.Module) -> str:
    """Return the SHA-256 of the weights of `network` as a checkpoint stores them."""
    return _compute_checksum({key: tensor.cpu().contiguous() for key, tensor in _get_half_weights(network).items()})


def _get_half_weights(network: nn.Module) -> dict[str, Tensor]:
    return {key: tensor.half() for key, tensor in get_stored_state(network).items()}


def _compute_checksum(tensors: Mapping[str, Tensor]) -> str:
    """Return the SHA-256 of the bytes of the CPU `tensors`, in the order of their keys."""
    digest = hashlib.sha256()
    for key in sorted(tensors):
        digest.update(tensors[key].reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


class _SkipInitialization(TorchFunctionMode):
    """Skip random weight initialization on the meta device.

    Arithmetic on meta tensors imports torch's compiler, which takes longer than the rest of loading.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.randn:
            return torch.empty(*args, **kwargs)
        if func in (nn.init.normal_, Tensor.mul, Tensor.div):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs)

"""Architecture configs of the networks, and their JSON form in checkpoints. This module does not import torch."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Literal, TypeVar

PATCH_SIZE = 8  # pixels per token, along each axis
WORLD_SIZE = (16, 32)  # height and width of the environment map that conditions the DiT
TEXT_EMBEDDING_WIDTH = 384  # of MiniLM

PhotoType = Literal["surface", "scene"]


@dataclass(frozen=True)
class NetworkConfig:
    """Base class of the configs that checkpoints store."""

    # Field name -> JSON key, for every field. The keys are part of the file format.
    STORED_KEYS: ClassVar[dict[str, str]]


ConfigT = TypeVar("ConfigT", bound=NetworkConfig)


@dataclass(frozen=True)
class DiTConfig(NetworkConfig):
    """The diffusion transformer."""

    width: int = 96
    head_count: int = 3
    block_count: int = 2
    ffn_width: int = 256
    window_size: int | None = 4  # tokens along each axis of an attention window; None is global attention

    STORED_KEYS: ClassVar[dict[str, str]] = {
        "width": "width",
        "head_count": "heads",
        "block_count": "blocks",
        "ffn_width": "ffn_width",
        "window_size": "window",
    }

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None and value < 1:
                raise ValueError(f"{field.name} must be at least 1, got {value}")
        if self.width % (2 * self.head_count):
            raise ValueError(f"width must be a multiple of 2 * head_count = {2 * self.head_count}, got {self.width}")


@dataclass(frozen=True)
class RendererConfig(NetworkConfig):
    """The final-frame renderer."""

    codec: str = "compact"  # or "wan"
    codec_widths: tuple[int, int, int] = (32, 48, 64)  # at full, half and quarter resolution
    dit: DiTConfig = DiTConfig()
    fusion_widths: tuple[int, int, int] = (32, 48, 64)  # the same, for the keyframe adapter
    lora_rank: int = 8
    vae: dict[str, Any] | None = None  # diffusers' config of the `wan` codec's VAE

    STORED_KEYS: ClassVar[dict[str, str]] = {
        "codec": "codec",
        "codec_widths": "codec_widths",
        "dit": "dit",
        "fusion_widths": "fusion_widths",
        "lora_rank": "lora_rank",
        "vae": "vae",
    }

    def __post_init__(self) -> None:
        if self.codec != ("compact" if self.vae is None else "wan"):
            raise ValueError(f"codec must be 'compact' without a vae or 'wan' with one, got {self.codec!r}")


@dataclass(frozen=True)
class ViewportNetworkConfig(NetworkConfig):
    """The viewport's U-Net."""

    widths: tuple[int, ...] = (16, 32, 48, 64, 64)  # at full resolution, and after each 2x downsampling

    STORED_KEYS: ClassVar[dict[str, str]] = {"widths": "widths"}


@dataclass(frozen=True)
class InverseAdapterConfig(NetworkConfig):
    """The adapter that predicts material maps from a photo."""

    photo_type: PhotoType
    base_checksum: str  # of the backbone that the adapter was trained on
    dit: DiTConfig = DiTConfig()
    widths: tuple[int, int, int] = (24, 40, 64)  # at full, half and quarter resolution
    feature_width: int = 0  # of the DINOv2 features; 0 if the adapter takes none
    lora_rank: int = 16
    material_classes: tuple[str, ...] = ()  # of the probe for material priors; empty if the adapter has no probe

    STORED_KEYS: ClassVar[dict[str, str]] = {
        "photo_type": "subject",
        "base_checksum": "base_checksum",
        "dit": "dit",
        "widths": "widths",
        "feature_width": "feature_width",
        "lora_rank": "lora_rank",
        "material_classes": "material_classes",
    }


@dataclass(frozen=True)
class RelighterConfig(NetworkConfig):
    """The photo relighting network."""

    dit: DiTConfig = DiTConfig(window_size=None)  # attention windows would show as block artifacts on a plain wall
    widths: tuple[int, int] = (32, 56)  # at half and quarter resolution
    prompts: tuple[str, ...] = ()  # those of the user's image pairs that it was fine-tuned on

    STORED_KEYS: ClassVar[dict[str, str]] = {"dit": "dit", "widths": "widths", "prompts": "prompts"}


@dataclass(frozen=True)
class PromptClassifierConfig(NetworkConfig):
    """The head that predicts light attributes from a text encoding."""

    width: int = 128

    STORED_KEYS: ClassVar[dict[str, str]] = {"width": "width"}


def config_to_stored(config: NetworkConfig) -> dict[str, Any]:
    """Return `config` as a JSON-serializable dict under its stored keys."""
    stored = {}
    for field in fields(config):
        value = getattr(config, field.name)
        stored[config.STORED_KEYS[field.name]] = config_to_stored(value) if isinstance(value, NetworkConfig) else value
    return stored


def config_from_stored(config_class: type[ConfigT], stored: Mapping[str, Any]) -> ConfigT:
    """Invert `config_to_stored`. A missing key takes the field's default; an unknown key raises ValueError."""
    fields_by_key = {config_class.STORED_KEYS[field.name]: field for field in fields(config_class)}
    values = {}
    for key, value in dict(stored).items():
        if key not in fields_by_key:
            raise ValueError(f"{config_class.__name__} has no stored key {key!r}")
        field = fields_by_key[key]
        if isinstance(field.type, type) and issubclass(field.type, NetworkConfig):
            value = config_from_stored(field.type, value)
        values[field.name] = tuple(value) if isinstance(value, list) else value
    return config_class(**values)

"""The hyperparameters of the renderer's training tasks."""

from dataclasses import dataclass
from typing import ClassVar

from ..common.config import TrainingConfig


@dataclass(frozen=True)
class FlowTrainingConfig(TrainingConfig):
    """The hyperparameters of bridge matching and of its pixel losses."""

    STORED_KEYS: ClassVar[dict[str, str]] = TrainingConfig.STORED_KEYS | {
        "start_probability": "start_share",
        "uniform_times": "uniform_times",
        "sigma": "sigma",
        "lpips_interval": "lpips_every",
        "gradient_weight": "gradient_weight",
        "display_weight": "display_weight",
    }

    start_probability: float = 0.9  # of t = 0; at later times z_t reveals the target, so the network learns little
    uniform_times: bool = False  # draw t > 0 uniformly, instead of from the 4-step schedule
    sigma: float = 0.005  # the standard deviation of the bridge's noise; 0 makes it an ODE
    lpips_interval: int = 8  # in steps; 0 disables LPIPS
    gradient_weight: float = 0.25  # of the loss on the sRGB image's gradients
    display_weight: float = 2.0  # of the loss on the sRGB image


@dataclass(frozen=True)
class RendererTrainingConfig(FlowTrainingConfig):
    """Both stages of the compact renderer. `step_count` is that of the base network; 0 keeps the initial one."""

    STORED_KEYS: ClassVar[dict[str, str]] = FlowTrainingConfig.STORED_KEYS | {"keyframe_step_count": "keyframe_steps"}

    keyframe_step_count: int = 20_000


@dataclass(frozen=True)
class WanTrainingConfig(FlowTrainingConfig):
    """The `wan` preset. The defaults are the RenderFlow paper's schedule and losses."""

    STORED_KEYS: ClassVar[dict[str, str]] = FlowTrainingConfig.STORED_KEYS | {"wan_source": "wan"}

    batch_size: int = 1  # clips per process
    learning_rate: float = 5e-5
    start_probability: float = 0.25
    lpips_interval: int = 1
    display_weight: float = 0.0
    wan_source: str | None = None  # the directory or Hub repository of the pretrained Wan2.1

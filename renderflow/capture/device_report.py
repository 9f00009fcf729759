"""Report the devices of a render, and the reasons why a part of it runs on the CPU."""

import sys
from dataclasses import dataclass

import bpy

from ..errors import MESSAGE_PREFIX, print_warning_once
from .devices import (
    describe_denoising_device,
    describe_render_device,
    find_outdated_gpus,
    is_gpu_unavailable,
    list_enabled_gpus,
    list_render_gpus,
)
from .session import HAS_DENOISER


@dataclass(frozen=True)
class DeviceReport:
    """The labels of a render's devices. An empty label means that the render does not use that part."""

    cycles: str
    denoiser: str
    network: str
    cycles_warning: str = ""
    network_warning: str = ""

    @property
    def warnings(self) -> list[str]:
        return [warning for warning in (self.cycles_warning, self.network_warning) if warning]

    def format_summary(self) -> str:
        labels = {"Cycles": self.cycles, "denoiser": self.denoiser, "network": self.network}
        return ", ".join(f"{part} on {label}" for part, label in labels.items() if label)

    def to_json(self) -> dict[str, object]:
        """Return the value of "devices" in the first line of `render --json`. Its keys are public."""
        return {"cycles": self.cycles, "denoiser": self.denoiser, "network": self.network, "warnings": self.warnings}

    def print_summary(self) -> None:
        print(MESSAGE_PREFIX + self.format_summary(), file=sys.stderr, flush=True)

    def print_warnings(self) -> None:
        if self.cycles_warning:
            print(MESSAGE_PREFIX + self.cycles_warning, file=sys.stderr, flush=True)
        if self.network_warning:
            print_warning_once(self.network_warning)  # `select_device` may have printed it


def build_device_report(scene: bpy.types.Scene, network_device: str | None) -> DeviceReport:
    """Describe a command's render of `scene`, after `select_cycles_device`.

    `network_device` is the name that `select_device` takes, or None if no network runs.
    """
    network_label = network_warning = ""
    if network_device:
        from ..models.devices import describe_selection  # imports torch

        network_label, network_warning = describe_selection(network_device, expects_gpu=bool(list_render_gpus(scene)))
    denoiser_label = describe_denoising_device(scene) if HAS_DENOISER else ""
    cycles_label = describe_render_device(scene)
    return DeviceReport(cycles_label, denoiser_label, network_label, _get_cycles_warning(scene), network_warning)


def _get_cycles_warning(scene: bpy.types.Scene) -> str:
    if is_gpu_unavailable(scene):
        outdated_gpus = find_outdated_gpus()
        cause = f"the driver of {outdated_gpus[0].name} is too old" if outdated_gpus else "Cycles finds no GPU"
        return f"scene {scene.name!r} is set to GPU, but {cause}: it renders on the CPU"
    if not list_render_gpus(scene) and (gpus := list_enabled_gpus()):
        return f"scene {scene.name!r} is set to CPU: --cycles-device {gpus[0].backend} renders it on {gpus[0].name}"
    return ""

"""Read the files of a frame, and build what the player shows of it. This runs on the threads of the frame cache."""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import torch
from numpy.typing import NDArray
from PySide6.QtGui import QImage

from ..core.common.frame import GUIDE_PASS
from ..errors import RenderFlowError
from ..exporters.exr import read_parts
from .pass_display import MAP_LEGEND, RenderPass, build_difference_map, convert_to_display, describe_difference
from .queue_item import RenderQueueItem
from .widgets import tensor_to_qimage

COMBINED_PASS = "Combined"
COMPOSITE_LAYER = "Composite"  # the compositor's output
DISPLAY_CHANNEL_ORDER = "RGBUVAXYZW"
CHANNEL_IDS_BY_COUNT = {1: "V", 3: "RGB", 4: "RGBA"}  # of a PNG

Channels = dict[str, NDArray[Any]]  # (H, W) pixels by channel ID
Layers = dict[str, dict[str, Channels]]  # by view layer and pass


class ImageSource(StrEnum):
    """The images of a frame that the player can show. The values are the labels in its menus."""

    RESULT = "RenderFlow"
    GUIDE = "Guide"
    CYCLES = "Cycles"


class ViewOptions(NamedTuple):
    """The state of the player's controls. A layer or pass that the file lacks selects the default."""

    sources: tuple[ImageSource, ImageSource] = ImageSource.RESULT, ImageSource.CYCLES
    layer_name: str = COMPOSITE_LAYER
    pass_name: str = COMBINED_PASS
    exposure: float = 0  # stops
    show_map: bool = False


class FrameRequest(NamedTuple):
    """The key of a `FrameView`."""

    item: RenderQueueItem
    revision: int  # of `item`
    frame_number: int
    options: ViewOptions
    keep_values: bool = False  # whether to fill `FrameView.passes`, which is several times the size of the images


@dataclass
class FrameView:
    """The sides of the wipe, from left to right, and what to say about them."""

    images: list[QImage] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    passes: dict[str, RenderPass] = field(default_factory=dict)  # by label
    messages: list[str] = field(default_factory=list)
    layer_names: list[str] = field(default_factory=list)
    pass_names: list[str] = field(default_factory=list)
    layer_name: str = ""
    pass_name: str = ""

    @property
    def byte_count(self) -> int:
        image_byte_count = sum(image.sizeInBytes() for image in self.images)
        return image_byte_count + sum(render_pass.values.nbytes for render_pass in self.passes.values())


def load_frame_view(request: FrameRequest) -> FrameView:
    """Build the view of `request`. An unreadable file gives a view with only a message."""
    try:
        return _build_view(request)
    except (RenderFlowError, OSError) as error:
        return FrameView(messages=[str(error)])


def _build_view(request: FrameRequest) -> FrameView:
    item, options, view = request.item, request.options, FrameView()
    frame_path = item.get_frame_path(request.frame_number)
    passes = {}
    if frame_path.suffix == ".png":
        passes[ImageSource.RESULT] = read_png(frame_path)
        options = options._replace(exposure=0)
    else:
        layers = _read_layers(frame_path)
        view.layer_names = list(layers)
        view.layer_name = _select_name(view.layer_names, options.layer_name, *item.progress.view_layers)
        layer = layers[view.layer_name]
        view.pass_names = sorted(layer, key=lambda name: (name != COMBINED_PASS, name))
        view.pass_name = _select_name(view.pass_names, options.pass_name)
        passes[ImageSource.RESULT] = _stack_channels(layer[view.pass_name])
        if GUIDE_PASS in layer and ImageSource.GUIDE in options.sources:
            passes[ImageSource.GUIDE] = _stack_channels(layer[GUIDE_PASS])

    is_combined = view.pass_name in ("", COMBINED_PASS)  # the other sources have no other pass
    sources = list(dict.fromkeys(options.sources)) if is_combined else [ImageSource.RESULT]
    if ImageSource.GUIDE in sources and ImageSource.GUIDE not in passes:
        view.messages.append("The guide is only in the view layers of an EXR")
    if ImageSource.CYCLES in sources:
        cycles_path = item.get_cycles_path(request.frame_number)
        if view.layer_name not in ("", first_layer_name := item.progress.view_layers[0]):
            view.messages.append(f"Cycles is compared on the view layer {first_layer_name}")
        elif not cycles_path.exists() or cycles_path.stat().st_mtime_ns < frame_path.stat().st_mtime_ns:
            view.messages.append("Cycles has not rendered this frame")
        else:
            [cycles_layer] = _read_layers(cycles_path).values()
            passes[ImageSource.CYCLES] = _stack_channels(cycles_layer[COMBINED_PASS])

    shown_passes = {source.value: passes[source] for source in sources if source in passes}
    view_lut = _read_view_lut(item.view_lut_path, item.view_lut_path.stat().st_mtime_ns)
    images = [convert_to_display(render_pass, view_lut, options.exposure) for render_pass in shown_passes.values()]
    view.labels = list(shown_passes) if is_combined else [view.pass_name]
    if request.keep_values:
        view.passes = dict(zip(view.labels, shown_passes.values(), strict=True))
    if len(images) == 2 and images[0].shape == images[1].shape:
        view.messages.append(f"{' against '.join(view.labels)}. {describe_difference(*images)}")
        if options.show_map:
            images, view.labels = [build_difference_map(*images)], [f"Difference: {MAP_LEGEND}"]
    view.images = list(map(tensor_to_qimage, images))
    return view


def read_png(path: Path) -> RenderPass:
    """Read a PNG of 8 or 16 bits that Blender wrote, as display values in [0, 1]."""
    try:
        pixels = np.atleast_3d(imagecodecs.png_decode(path.read_bytes()))
    except (imagecodecs.PngError, ValueError) as error:
        raise RenderFlowError(f"{path} is not a readable PNG file") from error
    values = torch.from_numpy(pixels.transpose(2, 0, 1).astype(np.float32, order="C")) / np.iinfo(pixels.dtype).max
    return RenderPass(CHANNEL_IDS_BY_COUNT[len(values)], values, is_display_referred=True)


@lru_cache(maxsize=1)
def _read_view_lut(path: Path, mtime_ns: int) -> torch.Tensor:
    """`mtime_ns` invalidates the cache when the file is rewritten."""
    return read_png(path).values


def _read_layers(path: Path) -> Layers:
    """Group the channels of an EXR. The sequencer's plain R, G, B and A are the Combined pass of the layer ""."""
    layers: Layers = defaultdict(lambda: defaultdict(dict))
    for part in read_parts(path):
        for name, channel in part.channels.items():
            layer_name, pass_name, channel_id = ["", "", *name.rsplit(".", 2)][-3:]
            layers[layer_name][pass_name or COMBINED_PASS][channel_id] = channel.pixels
    return layers


def _select_name(names: list[str], *preferred_names: str) -> str:
    return next((name for name in preferred_names if name in names), names[0])


def _stack_channels(channels: Channels) -> RenderPass:
    channel_ids = sorted(channels, key=lambda channel_id: DISPLAY_CHANNEL_ORDER.find(channel_id.upper()))
    values = np.stack([channels[channel_id] for channel_id in channel_ids], dtype=np.float32)
    return RenderPass("".join(channel_id[0] for channel_id in channel_ids), torch.from_numpy(values))

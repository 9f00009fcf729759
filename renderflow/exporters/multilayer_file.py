"""Read the view layers of a multilayer EXR that Blender wrote, and write it again with some passes replaced."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from ..core.common.frame import ChwArray
from ..core.render.passes.names import COMBINED, get_standard_name
from ..errors import RenderFlowError
from .exr import CHANNEL_ORDER, ExrHeader, read_parts, rewrite_parts

IMAGE_SOCKET_NAME = "Image"  # a File Output node names Combined after this socket
MAX_HALF = float(np.finfo(np.float16).max)

ChannelsByPass = dict[str, list[str]]  # standard pass name -> full channel names, in the order RGBA or XYZW


def group_channels(channel_names: Iterable[str]) -> dict[str, ChannelsByPass]:
    """Group names such as "Layer.Pass.R" by layer and pass. "Pass.R", from a File Output node, is in the layer ""."""
    layers: dict[str, ChannelsByPass] = {}
    for channel_name in sorted(channel_names, key=lambda name: CHANNEL_ORDER.find(name[-1].upper())):
        layer_name, _, pass_name = channel_name.rpartition(".")[0].rpartition(".")
        is_image_socket = pass_name == IMAGE_SOCKET_NAME and not layer_name
        pass_name = COMBINED if is_image_socket else get_standard_name(pass_name)
        layers.setdefault(layer_name, {}).setdefault(pass_name, []).append(channel_name)
    return layers


class LayerPasses(Mapping[str, ChwArray]):
    """The passes of one view layer by standard name. Each access converts a pass to a new float32 array."""

    def __init__(self, pixels_by_channel: Mapping[str, ChwArray], channels_by_pass: ChannelsByPass) -> None:
        self._pixels_by_channel, self._channels_by_pass = pixels_by_channel, channels_by_pass

    def __getitem__(self, pass_name: str) -> ChwArray:
        return np.stack([self._pixels_by_channel[name] for name in self._channels_by_pass[pass_name]], dtype=np.float32)

    def __contains__(self, pass_name: object) -> bool:
        return pass_name in self._channels_by_pass

    def __iter__(self) -> Iterator[str]:
        return iter(self._channels_by_pass)

    def __len__(self) -> int:
        return len(self._channels_by_pass)

    def replace_pass(self, pass_name: str, image: ChwArray) -> None:
        """Overwrite the channels that both the pass and the (C, H, W) `image` have. Their precision is kept."""
        for channel_name, channel in zip(self._channels_by_pass[pass_name], image, strict=False):
            pixels = self._pixels_by_channel[channel_name]
            pixels[...] = np.minimum(channel, MAX_HALF) if pixels.dtype == np.float16 else channel


class MultilayerFile:
    """A single-part or multi-part EXR file in memory."""

    def __init__(self, path: Path) -> None:
        self._parts = read_parts(path)
        pixels_by_channel = {name: channel.pixels for part in self._parts for name, channel in part.channels.items()}
        if len({pixels.shape for pixels in pixels_by_channel.values()}) > 1:
            raise RenderFlowError(f"{path} has channels of different sizes")
        self.layers = {
            name: LayerPasses(pixels_by_channel, channels_by_pass)
            for name, channels_by_pass in group_channels(pixels_by_channel).items()
        }

    def write(self, path: Path, added_attributes: ExrHeader) -> None:
        """Write the file with its parts, compression and attributes, and with `added_attributes`."""
        rewrite_parts(path, self._parts, added_attributes)

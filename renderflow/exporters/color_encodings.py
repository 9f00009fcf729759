"""The ways in which image files declare their color encoding without an ICC profile, and decoding to linear values."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ..core.common.color import srgb_to_linear
from ..core.common.color_space import CHROMATICITIES_BY_INTEROP_ID, D65, REC709, ColorSpace

REFERENCE_WHITE_NITS = 203  # ITU-R BT.2408; an HDR signal of this luminance decodes to 1, as in Blender
# The constants of ITU-R BT.2100.
PQ_PEAK_NITS = 10_000
PQ_M1, PQ_M2, PQ_C1, PQ_C2, PQ_C3 = 0.1593017578125, 78.84375, 0.8359375, 18.8515625, 18.6875
HLG_PEAK_NITS, HLG_SYSTEM_GAMMA = 1000, 1.2
HLG_A, HLG_B, HLG_C = 0.17883277, 0.28466892, 0.55991073
NARROW_RANGE_BLACK, NARROW_RANGE_EXTENT = 16, 219  # in 8-bit codes

SRGB_APPROXIMATE_GAMMA = 2.2
GAMMA_TOLERANCE = 0.02  # relative
ADOBE_RGB_GAMMA = 563 / 256

TransferFunction = Callable[[Tensor], Tensor]  # from encoded to linear values, elementwise


class ColorEncoding(NamedTuple):
    """The meaning of a file's color samples."""

    to_linear: TransferFunction = srgb_to_linear
    color_space: ColorSpace = REC709
    is_narrow_range: bool = False

    @property
    def is_hdr(self) -> bool:
        return self.to_linear in (pq_to_linear, hlg_to_scene_light)

    def convert_to_rec709(self, color: Tensor) -> Tensor:
        """Convert (3, H, W) `color`, to which `to_linear` has been applied, to linear Rec. 709."""
        if self.to_linear is hlg_to_scene_light:  # the OOTF of the reference display
            _, luminance_weights, _ = torch.from_numpy(self.color_space.compute_xyz_matrix()).float()
            gain = torch.tensordot(luminance_weights, color, 1).pow_(HLG_SYSTEM_GAMMA - 1)
            color = color * gain.mul_(HLG_PEAK_NITS / REFERENCE_WHITE_NITS)
        return torch.from_numpy(self.color_space.convert_to_rec709(color.numpy()))

    def compute_lookup_table(self, max_code: int) -> Tensor:
        """Return `to_linear` of each integer sample from 0 to `max_code`."""
        signal = torch.linspace(0, 1, max_code + 1)
        if self.is_narrow_range:
            codes = signal * (max_code * 256 / (max_code + 1))
            signal = ((codes - NARROW_RANGE_BLACK) / NARROW_RANGE_EXTENT).clamp(0, 1)
        return self.to_linear(signal)


def pq_to_linear(signal: Tensor) -> Tensor:
    """Decode the perceptual quantizer of BT.2100, in multiples of reference white."""
    power = signal.double().clamp(0, 1) ** (1 / PQ_M2)
    luminance = ((power - PQ_C1).clamp(min=0) / (PQ_C2 - PQ_C3 * power)) ** (1 / PQ_M1)
    return (luminance * PQ_PEAK_NITS / REFERENCE_WHITE_NITS).float()


def hlg_to_scene_light(signal: Tensor) -> Tensor:
    """Invert the hybrid log-gamma OETF of BT.2100. `ColorEncoding.convert_to_rec709` applies the OOTF."""
    return torch.where(signal <= 0.5, signal**2 / 3, (((signal - HLG_C) / HLG_A).exp() + HLG_B) / 12)


def gamma_to_linear(signal: Tensor, gamma: float) -> Tensor:
    return signal.clamp(min=0) ** gamma


def keep_linear(signal: Tensor) -> Tensor:
    return signal


SRGB_ENCODING = ColorEncoding()
LINEAR_ENCODING = ColorEncoding(keep_linear)
ADOBE_RGB_ENCODING = ColorEncoding(
    partial(gamma_to_linear, gamma=ADOBE_RGB_GAMMA), ColorSpace.from_interop_id("lin_adobergb_scene")
)

# The code points of ITU-T H.273, which PNG's cICP chunk and the nclx box of HEIF and AVIF hold. 2 is "unspecified".
CICP_COLOR_SPACES = {
    **dict.fromkeys((0, 1, 2), REC709),
    4: ColorSpace((0.67, 0.33, 0.21, 0.71, 0.14, 0.08, 0.31, 0.316)),  # BT.470 M
    5: ColorSpace((0.64, 0.33, 0.29, 0.6, 0.15, 0.06, *D65)),  # BT.601, 625 lines
    **dict.fromkeys((6, 7), ColorSpace((0.63, 0.34, 0.31, 0.595, 0.155, 0.07, *D65))),  # BT.601, 525 lines
    9: ColorSpace.from_interop_id("lin_rec2020_scene"),
    10: ColorSpace.from_interop_id("lin_ciexyzd65_scene"),
    11: ColorSpace((0.68, 0.32, 0.265, 0.69, 0.15, 0.06, 0.314, 0.351)),  # DCI-P3
    12: ColorSpace.from_interop_id("lin_p3d65_scene"),
    22: ColorSpace((0.63, 0.34, 0.295, 0.605, 0.155, 0.077, *D65)),  # EBU 3213
}
CICP_TRANSFER_FUNCTIONS: dict[int, TransferFunction] = {
    # The camera curves of SDR video are displayed as sRGB, as Blender does.
    **dict.fromkeys((0, 1, 2, 6, 7, 11, 12, 13, 14, 15), srgb_to_linear),
    4: partial(gamma_to_linear, gamma=2.2),
    5: partial(gamma_to_linear, gamma=2.8),
    8: keep_linear,
    16: pq_to_linear,
    18: hlg_to_scene_light,
}
# The first field of a Color Interop Forum ID, such as "srgb_p3d65_scene".
INTEROP_TRANSFER_FUNCTIONS: dict[str, TransferFunction] = {
    "lin": keep_linear,
    "srgb": srgb_to_linear,
    "pq": pq_to_linear,
    **{f"g{tenths}": partial(gamma_to_linear, gamma=tenths / 10) for tenths in (18, 22, 24, 26)},
}


def find_interop_encoding(interop_id: str) -> ColorEncoding | None:
    """Return the encoding of an `interop_id` of the form TRANSFER_PRIMARIES_STATE, if both are supported."""
    transfer, _, primaries = interop_id.rpartition("_")[0].partition("_")
    linear_id = f"lin_{primaries}_scene"
    if transfer in INTEROP_TRANSFER_FUNCTIONS and linear_id in CHROMATICITIES_BY_INTEROP_ID:
        return ColorEncoding(INTEROP_TRANSFER_FUNCTIONS[transfer], ColorSpace.from_interop_id(linear_id))
    return None


def get_cicp_encoding(primaries: int, transfer: int, *, is_narrow_range: bool = False) -> ColorEncoding:
    """Return the encoding with these H.273 code points. Raise NotImplementedError if one is not supported."""
    if primaries not in CICP_COLOR_SPACES or transfer not in CICP_TRANSFER_FUNCTIONS:
        raise NotImplementedError(f"CICP primaries {primaries} with transfer characteristics {transfer}")
    return ColorEncoding(CICP_TRANSFER_FUNCTIONS[transfer], CICP_COLOR_SPACES[primaries], is_narrow_range)


def get_gamma_encoding(file_gamma: float | None, white_and_primaries: Sequence[float] | None) -> ColorEncoding:
    """Return the encoding that a PNG's gAMA and cHRM chunks declare. A missing or invalid one means sRGB's.

    So does a `file_gamma` of 1 / 2.2, which is what encoders write for sRGB samples.
    """
    encoding = SRGB_ENCODING
    if file_gamma and not math.isclose(1 / file_gamma, SRGB_APPROXIMATE_GAMMA, rel_tol=GAMMA_TOLERANCE):
        encoding = ColorEncoding(partial(gamma_to_linear, gamma=1 / file_gamma))
    if white_and_primaries:
        with suppress(ValueError):
            color_space = ColorSpace.from_chromaticities([*white_and_primaries[2:], *white_and_primaries[:2]])
            encoding = encoding._replace(color_space=color_space)
    return encoding

"""Linear RGB color spaces, and conversion between them and Rec. 709. This module needs no torch."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

FloatArray: TypeAlias = NDArray[np.floating]

D65, ACES_WHITE = (0.3127, 0.329), (0.32168, 0.33767)
XYZ_PRIMARIES = (1.0, 0.0, 0.0, 1.0, 0.0, 0.0)
# Color Interop Forum ID -> CIE x and y of red, green, blue and white.
CHROMATICITIES_BY_INTEROP_ID = {
    "lin_rec709_scene": (0.64, 0.33, 0.3, 0.6, 0.15, 0.06, *D65),
    "lin_rec2020_scene": (0.708, 0.292, 0.17, 0.797, 0.131, 0.046, *D65),
    "lin_ap1_scene": (0.713, 0.293, 0.165, 0.83, 0.128, 0.044, *ACES_WHITE),
    "lin_ap0_scene": (0.7347, 0.2653, 0.0, 1.0, 0.0001, -0.077, *ACES_WHITE),
    "lin_p3d65_scene": (0.68, 0.32, 0.265, 0.69, 0.15, 0.06, *D65),
    "lin_adobergb_scene": (0.64, 0.33, 0.21, 0.71, 0.15, 0.06, *D65),
    "lin_ciexyzd65_scene": (*XYZ_PRIMARIES, 1 / 3, 1 / 3),
    "blender:lin_egamut_scene": (0.8, 0.3177, 0.18, 0.9, 0.065, -0.0805, *D65),
}
MATRIX_TOLERANCE = 2e-3  # between two descriptions of one color space
XYZ_TO_BRADFORD_CONES = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])


class ColorSpace(NamedTuple):
    """A linear RGB color space."""

    chromaticities: tuple[float, ...]  # CIE x and y of red, green, blue and white
    interop_id: str = ""  # its Color Interop Forum ID, if it has one

    @classmethod
    def from_interop_id(cls, interop_id: str) -> "ColorSpace":
        """Return the color space of a key of CHROMATICITIES_BY_INTEROP_ID."""
        return cls(CHROMATICITIES_BY_INTEROP_ID[interop_id], interop_id)

    @classmethod
    def from_chromaticities(cls, chromaticities: Sequence[float], interop_id: str = "") -> "ColorSpace":
        """Return the standard color space that matches `chromaticities`, or else a custom one with `interop_id`.

        Raise ValueError if they are degenerate.
        """
        custom_space = cls(tuple(map(float, chromaticities)), interop_id)
        with np.errstate(all="ignore"):
            matrix = custom_space.compute_rec709_matrix()  # LinAlgError is a ValueError
        if not np.isfinite(matrix).all():
            raise ValueError(f"the chromaticities {custom_space.chromaticities} are degenerate")
        for standard_space in map(cls.from_interop_id, CHROMATICITIES_BY_INTEROP_ID):
            if np.allclose(matrix, standard_space.compute_rec709_matrix(), rtol=0, atol=MATRIX_TOLERANCE):
                return standard_space
        return custom_space

    @classmethod
    def from_rec709_matrix(cls, matrix: FloatArray, interop_id: str = "") -> "ColorSpace":
        """Return the color space that the 3x3 `matrix` converts to Rec. 709."""
        primaries = REC709.compute_xyz_matrix() @ matrix
        xyz = np.column_stack([primaries, primaries.sum(1)])
        return cls.from_chromaticities((xyz[:2] / xyz.sum(0)).T.ravel().tolist(), interop_id)

    def compute_xyz_matrix(self) -> FloatArray:
        """Return the 3x3 matrix to CIE XYZ, in which white has Y = 1."""
        x, y = np.reshape(self.chromaticities, (4, 2)).T
        xyz = np.stack([x, y, 1 - x - y])
        primaries, white = xyz[:, :3], xyz[:, 3] / y[3]
        return primaries * np.linalg.solve(primaries, white)

    def compute_rec709_matrix(self) -> FloatArray:
        """Return the 3x3 matrix to Rec. 709, with the Bradford adaptation to D65 that OpenColorIO configs use."""
        to_xyz, rec709_to_xyz = self.compute_xyz_matrix(), REC709.compute_xyz_matrix()
        if self.chromaticities[:6] != XYZ_PRIMARIES:  # the white point of XYZ is only a normalization
            to_cones = XYZ_TO_BRADFORD_CONES @ to_xyz
            cone_gains = (XYZ_TO_BRADFORD_CONES @ rec709_to_xyz).sum(1) / to_cones.sum(1)
            to_xyz = np.linalg.solve(XYZ_TO_BRADFORD_CONES, cone_gains[:, None] * to_cones)
        return np.linalg.solve(rec709_to_xyz, to_xyz)

    def convert_to_rec709(self, color: FloatArray) -> FloatArray:
        """Convert (3, H, W) `color` from this color space. A color outside Rec. 709 gets negative values."""
        return color if self == REC709 else _apply_matrix(self.compute_rec709_matrix(), color)

    def convert_from_rec709(self, color: FloatArray) -> FloatArray:
        """Convert (3, H, W) `color` to this color space."""
        return color if self == REC709 else _apply_matrix(np.linalg.inv(self.compute_rec709_matrix()), color)


REC709 = ColorSpace.from_interop_id("lin_rec709_scene")


def _apply_matrix(matrix: FloatArray, color: FloatArray) -> FloatArray:
    with np.errstate(invalid="ignore", over="ignore"):  # `color` may have infinite values
        return np.tensordot(matrix.astype(np.float32), color, 1)

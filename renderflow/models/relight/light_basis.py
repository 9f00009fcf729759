"""The basis lights: every light rig is a weighted sum of them. They are distant, and fixed in camera space."""

import math
from typing import NamedTuple

import torch

from .light_setup import angles_to_direction


class DiskLight(NamedTuple):
    """A distant disk light. Angles are in degrees."""

    azimuth: float  # 0 is the camera's position, and 90 the image's right
    elevation: float
    angular_diameter: float

    @property
    def direction(self) -> tuple[float, float, float]:
        """The unit vector toward the light: x right, y up, z toward the camera."""
        return angles_to_direction(math.radians(self.azimuth), math.radians(self.elevation))


AMBIENT_RADIANCE = 0.5  # of the ambient light; each other light has an irradiance of pi
MAX_HARD_DIAMETER = 10  # degrees
BASIS_LIGHTS = {
    "ambient": DiskLight(0, 0, 360),
    "soft front": DiskLight(0, 10, 45),
    "soft top": DiskLight(0, 72, 70),
    "soft low": DiskLight(0, -50, 50),
    "soft left": DiskLight(-70, 15, 60),
    "soft right": DiskLight(70, 15, 60),
    "hard top": DiskLight(0, 65, 8),
    "hard left": DiskLight(-65, 15, 8),
    "hard right": DiskLight(65, 15, 8),
    "high left": DiskLight(-48, 38, 10),
    "high right": DiskLight(48, 38, 10),
    "rim left": DiskLight(-130, 20, 25),
    "rim right": DiskLight(130, 20, 25),
}
# For each light, the index of its horizontal mirror image.
MIRRORED_LIGHT_INDICES = [
    list(BASIS_LIGHTS.values()).index(light._replace(azimuth=-light.azimuth)) for light in BASIS_LIGHTS.values()
]
BASIS_DIRECTIONS = torch.tensor([light.direction for light in BASIS_LIGHTS.values()])
BASIS_DIAMETERS = torch.tensor([light.angular_diameter for light in BASIS_LIGHTS.values()])
IS_HARD = BASIS_DIAMETERS <= MAX_HARD_DIAMETER
IS_AMBIENT = torch.tensor([name == "ambient" for name in BASIS_LIGHTS])
AMBIENT_INDEX = list(BASIS_LIGHTS).index("ambient")

"""The direct controls of relighting. The add-on and the argument parser import this module without torch."""

import math
from dataclasses import dataclass

from ...errors import RenderFlowError
from .light_attributes import COLOR_TEMPERATURES, HUE_COLORS

RgbColor = tuple[float, float, float]  # linear Rec. 709

WHITE = (1.0, 1.0, 1.0)
MAX_LIGHT_COUNT = 3
MAX_ANGULAR_DIAMETER = 90  # degrees, at a softness of 1
LIGHT_RANGES: dict[str, tuple[float, float]] = {
    "azimuth": (-180, 180),
    "elevation": (-90, 90),
    "softness": (0, 1),
    "power": (0, 10),
}
SETUP_RANGES: dict[str, tuple[float, float]] = {"ratio": (0.25, 64), "intensity": (0.125, 4)}
MIN_KELVIN, MAX_KELVIN = 1500, 30000

PRIMARY_WAVELENGTHS = (0.61, 0.55, 0.465)  # red, green and blue, in micrometers
SECOND_RADIATION_CONSTANT = 14388  # micrometer kelvin
DAYLIGHT_KELVIN = 6500


@dataclass(frozen=True)
class Light:
    """A distant light in camera space. Angles are in degrees."""

    azimuth: float = -45  # 0 is the camera's position, 90 the image's right, and 180 behind the subject
    elevation: float = 30
    softness: float = 0.4  # the angular diameter, as a fraction of MAX_ANGULAR_DIAMETER
    color: RgbColor = WHITE
    power: float = 1

    def __post_init__(self) -> None:
        _validate_fields(self, LIGHT_RANGES, self.color)

    def __str__(self) -> str:
        """Return the value of `--lamp` that gives this light."""
        numbers = f"azimuth={self.azimuth:g},elevation={self.elevation:g},softness={self.softness:g}"
        color = "" if self.color == WHITE else f",color={format_color(self.color)}"
        return f"{numbers},power={self.power:g}{color}"


@dataclass(frozen=True)
class LightSetup:
    """Up to MAX_LIGHT_COUNT lights and an ambient fill. Without `lights`, the photo keeps its shading."""

    lights: tuple[Light, ...] = ()
    ratio: float = 6  # key to fill: the irradiance of a light whose power is 1, over that of the fill
    fill_color: RgbColor = WHITE  # without `lights`, it tints the photo
    intensity: float = 1  # the brightness of the result, relative to the photo
    has_blinds: bool = False  # the hard lights shine through window blinds
    has_haze: bool = False  # the hard lights form visible shafts
    is_unlit: bool = False  # the photo's shading is removed, and `lights` are ignored

    def __post_init__(self) -> None:
        if len(self.lights) > MAX_LIGHT_COUNT:
            raise RenderFlowError(f"a setup has at most {MAX_LIGHT_COUNT} lights, got {len(self.lights)}")
        _validate_fields(self, SETUP_RANGES, self.fill_color)


def angles_to_direction(azimuth: float, elevation: float) -> tuple[float, float, float]:
    """Return the unit vector toward a light, from radians: x right, y up, z toward the camera."""
    return math.sin(azimuth) * math.cos(elevation), math.sin(elevation), math.cos(azimuth) * math.cos(elevation)


def compute_blackbody_color(kelvin: float) -> RgbColor:
    """Return the color of a black body by Planck's law, white-balanced for daylight, with a maximum of 1."""
    red, green, blue = (
        math.expm1(SECOND_RADIATION_CONSTANT / (wavelength * DAYLIGHT_KELVIN))
        / math.expm1(SECOND_RADIATION_CONSTANT / (wavelength * kelvin))
        for wavelength in PRIMARY_WAVELENGTHS
    )
    max_value = max(red, green, blue)
    return red / max_value, green / max_value, blue / max_value


def resolve_light_color(color: str | float) -> RgbColor:
    """Convert a key of HUE_COLORS or COLOR_TEMPERATURES, or a temperature in kelvin, to RGB."""
    if not isinstance(color, str):
        return compute_blackbody_color(color)
    return HUE_COLORS[color] if color in HUE_COLORS else compute_blackbody_color(COLOR_TEMPERATURES[color])


def format_color(color: RgbColor) -> str:
    """Return `color` as the command line takes it, such as `1:0.5:0.25`."""
    return ":".join(f"{round(value, 3):g}" for value in color)


def _validate_fields(owner: Light | LightSetup, ranges: dict[str, tuple[float, float]], color: RgbColor) -> None:
    for name, (minimum, maximum) in ranges.items():
        if not minimum <= (value := getattr(owner, name)) <= maximum:
            raise RenderFlowError(f"{name} must be in [{minimum}, {maximum}], got {value:g}")
    if not all(0 <= value <= 1 for value in color):
        raise RenderFlowError(f"the channels of a light's color must be in [0, 1], got {color}")

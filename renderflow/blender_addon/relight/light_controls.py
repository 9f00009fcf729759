"""Conversions between the Relight panel's properties and a `LightSetup`."""

import math
from typing import Any

from mathutils import Color

from ...models.relight.light_setup import Light, LightSetup, RgbColor

LIGHT_PROPERTY_NAMES = ("light_1", "light_2", "light_3")


def read_light_setup(settings: Any) -> LightSetup:
    """Return the setup that the controls in `settings`, a `RelightSettings`, describe."""
    lights = tuple(
        Light(
            azimuth=_to_degrees(light.azimuth),
            elevation=_to_degrees(light.elevation),
            softness=light.softness,
            color=_read_color(light.color),
            power=light.power,
        )
        for light in (getattr(settings, name) for name in LIGHT_PROPERTY_NAMES[: settings.light_count])
    )
    return LightSetup(
        lights,
        settings.ratio,
        _read_color(settings.fill_color),
        settings.intensity,
        has_blinds=settings.gobo == "BLINDS",
        has_haze=settings.gobo == "SHAFTS",
    )


def write_light_setup(settings: Any, setup: LightSetup) -> None:
    """Set the controls in `settings` to `setup`, and select them as the source of the light."""
    for name, light in zip(LIGHT_PROPERTY_NAMES, setup.lights, strict=False):
        controls = getattr(settings, name)
        controls.azimuth, controls.elevation = math.radians(light.azimuth), math.radians(light.elevation)
        controls.softness, controls.color, controls.power = light.softness, _to_working_space(light.color), light.power
    settings.light_count, settings.active_light = len(setup.lights), LIGHT_PROPERTY_NAMES[0].upper()
    settings.ratio, settings.intensity = setup.ratio, setup.intensity
    settings.fill_color = _to_working_space(setup.fill_color)
    settings.gobo = "BLINDS" if setup.has_blinds else "SHAFTS" if setup.has_haze else "NONE"
    settings.source = "UNLIT" if setup.is_unlit else "LIGHTS"


def _to_degrees(radians: float) -> float:
    return round(math.degrees(radians), 3)  # pi in single precision is slightly over 180 degrees


def _read_color(color: RgbColor) -> RgbColor:
    """Convert `color` from Blender's working space, and clip it to the gamut of Rec. 709."""
    red, green, blue = Color(color).from_scene_linear_to_rec709_linear()
    return min(max(red, 0), 1), min(max(green, 0), 1), min(max(blue, 0), 1)


def _to_working_space(color: RgbColor) -> Color:
    return Color(color).from_rec709_linear_to_scene_linear()

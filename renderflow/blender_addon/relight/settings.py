"""`scene.renderflow.relight`. Property names are stored in .blend files, so they must not change."""

# mypy: disable-error-code="valid-type"
# Blender declares properties by calls in annotations.

import math
from collections.abc import Sequence
from typing import Any

import bpy
from bpy.props import EnumProperty, FloatProperty, FloatVectorProperty, IntProperty, PointerProperty, StringProperty

from ...limits import MAX_STRENGTH
from ...models.relight.light_attributes import NAMED_LIGHTS
from ...models.relight.light_setup import (
    LIGHT_RANGES,
    MAX_LIGHT_COUNT,
    SETUP_RANGES,
    WHITE,
    Light,
    LightSetup,
    angles_to_direction,
)
from .light_controls import LIGHT_PROPERTY_NAMES


def _get_direction(light: Any) -> tuple[float, float, float]:
    return angles_to_direction(light.azimuth, light.elevation)


def _set_direction(light: Any, direction: Sequence[float]) -> None:
    x, y, z = direction
    light.azimuth, light.elevation = math.atan2(x, z), math.atan2(y, math.hypot(x, z))


def _create_angle_property(field_name: str, description: str) -> Any:
    minimum, maximum = map(math.radians, LIGHT_RANGES[field_name])
    default = math.radians(getattr(Light, field_name))
    return FloatProperty(
        name=field_name.title(),
        description=description,
        default=default,
        min=minimum,
        max=maximum,
        subtype="ANGLE",
        step=100,
        precision=0,
        options=set(),
    )


def _create_number_property(name: str, description: str, default: float, limits: tuple[float, float]) -> Any:
    minimum, maximum = limits
    return FloatProperty(name=name, description=description, default=default, min=minimum, max=maximum, options=set())


def _create_color_property(name: str, description: str) -> Any:
    return FloatVectorProperty(
        name=name, description=description, default=WHITE, min=0, max=1, subtype="COLOR", options=set()
    )


class RelightLightSettings(bpy.types.PropertyGroup):
    """One light. Its angles are stored, and `direction` is a view of them."""

    direction: FloatVectorProperty(
        name="Direction",
        description="Drag to move the light around the subject. Drag past the sphere's edge to move it behind",
        subtype="DIRECTION",
        get=_get_direction,
        set=_set_direction,
        options=set(),
    )
    azimuth: _create_angle_property("azimuth", "0 is at the camera, and 90 on the right. Go past 120 for a rim")
    elevation: _create_angle_property("elevation", "Raise it to lengthen the shadows under the nose and the chin")
    softness: _create_number_property(
        "Softness",
        "The size of the light: 0 for a bare bulb or the sun, 1 for a large window",
        Light.softness,
        LIGHT_RANGES["softness"],
    )
    power: _create_number_property(
        "Power", "Relative to the other lights: 1 for the key, and less for a fill", Light.power, LIGHT_RANGES["power"]
    )
    color: _create_color_property("Color", "Change it for a gel, or for warm or cool light")


class RelightSettings(bpy.types.PropertyGroup):
    """The options of the Relight panel."""

    source: EnumProperty(
        name="Light",
        description="Where the new light comes from",
        items=(
            ("WORDS", "Words", "A text prompt, or the name of a preset", 0),
            ("LIGHTS", "Lights", "Up to three lights, for exact control", 2),
            ("WORLD", "World", "The scene's world, as its camera sees it, to match a plate to the shot", 1),
            ("UNLIT", "Unlit", "Remove the shading, to use the photo as a base color", 3),
        ),
        options=set(),
    )
    text: StringProperty(
        name="Description",
        description='Such as "warm, soft light from the left". The listed names need no text encoder',
        default="golden hour",
        search=lambda settings, context, text: list(NAMED_LIGHTS),
        search_options={"SUGGESTION"},
    )
    light_count: IntProperty(
        name="Lights",
        description="Add a second light for a fill, and a third for a rim",
        default=1,
        min=0,
        max=MAX_LIGHT_COUNT,
        options=set(),
    )
    active_light: EnumProperty(
        name="Active Light",
        description="The light to edit",
        items=[(f"LIGHT_{number}", str(number), f"Edit light {number}") for number in range(1, MAX_LIGHT_COUNT + 1)],
        options=set(),
    )
    ratio: _create_number_property(
        "Key to Fill",
        "The ratio of a light of power 1 to the ambient fill. Raise it for darker shadows",
        LightSetup.ratio,
        SETUP_RANGES["ratio"],
    )
    fill_color: _create_color_property("Fill Color", "Change it to tint the shadows")
    intensity: _create_number_property(
        "Intensity",
        "The brightness of the result, relative to the photo. Lower it for a low-key look",
        LightSetup.intensity,
        SETUP_RANGES["intensity"],
    )
    gobo: EnumProperty(
        name="Gobo",
        description="A pattern in front of the lights whose softness is at most 0.1",
        items=(
            ("NONE", "No Gobo", "The lights are not masked"),
            ("BLINDS", "Blinds", "Stripes, as through window blinds"),
            ("SHAFTS", "Shafts", "Visible rays, as through haze"),
        ),
        options=set(),
    )
    mask: PointerProperty(
        type=bpy.types.Image,
        name="Mask",
        description="To relight part of the photo: white is relit, and black or transparent is unchanged",
    )
    strength: FloatProperty(
        name="Strength",
        description="0 leaves the photo unchanged, and 2 doubles the change",
        default=1,
        min=0,
        max=MAX_STRENGTH,
        subtype="FACTOR",
        options=set(),
    )
    seed: IntProperty(name="Seed", description="Each seed gives slightly different shading", min=0, options=set())
    encoder_folder: StringProperty(
        name="MiniLM",
        description="A copy of sentence-transformers/all-MiniLM-L6-v2. Leave empty to download it from Hugging Face",
        subtype="DIR_PATH",
        options={"PATH_SUPPORTS_BLEND_RELATIVE"},
    )

    @classmethod
    def register(cls) -> None:
        bpy.utils.register_class(RelightLightSettings)
        for name in LIGHT_PROPERTY_NAMES:
            setattr(cls, name, PointerProperty(type=RelightLightSettings))

    @classmethod
    def unregister(cls) -> None:
        for name in LIGHT_PROPERTY_NAMES:
            delattr(cls, name)
        bpy.utils.unregister_class(RelightLightSettings)

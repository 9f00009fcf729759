"""The lighting presets, and the rules that convert `LightAttributes` to a light setup."""

from dataclasses import replace

from ...models.relight.light_attributes import HUE_COLORS, LightAttributes
from ...models.relight.light_setup import SETUP_RANGES, Light, LightSetup, resolve_light_color
from ..lights import LightRig, build_light_rig

INTENSITY_SCALES = {"": 1, "dim": 0.5, "bright": 1.6}
SOFTNESS_VALUES = {"": 0.4, "soft": 0.7, "hard": 0.09}
KEY_TO_FILL_RATIOS = {"": 6.5, "soft": 4, "hard": 9}  # by softness

# The key light's direction in degrees, by whether the text names a side. The azimuth is that of the left side.
AZIMUTHS = {"": (0, -68), "front": (0, -40), "behind": (-180, -130)}  # by depth
ELEVATIONS = {"": (15, 15), "above": (68, 40), "below": (-50, -30)}  # by height
ELEVATED_SIDE_AZIMUTH = -52


def _build_light(
    azimuth: float, elevation: float, softness: float, color: str | float = "white", power: float = 1
) -> Light:
    return Light(azimuth, elevation, softness, resolve_light_color(color), power)


def _build_preset(*lights: Light, ratio: float, fill: str | float = "white", intensity: float = 1) -> LightSetup:
    return LightSetup(lights, ratio, resolve_light_color(fill), intensity)


# The first light is the key. It is on the left, and the setup is mirrored for a prompt that says right.
PRESETS = {
    "Rembrandt": _build_preset(_build_light(-68, 30, 0.15), ratio=24, intensity=0.45),
    "rim": _build_preset(_build_light(-130, 20, 0.28), _build_light(130, 20, 0.28), ratio=24, intensity=0.3),
    "three-point": _build_preset(
        _build_light(-45, 30, 0.4),
        _build_light(45, 5, 0.8, power=0.25),
        _build_light(135, 35, 0.2, power=1.5),
        ratio=16,
    ),
    "split": _build_preset(_build_light(-88, 5, 0.2), ratio=64, intensity=0.3),
    "loop": _build_preset(_build_light(-35, 32, 0.25), ratio=8, intensity=0.9),
    "butterfly": _build_preset(_build_light(0, 50, 0.2), ratio=10, intensity=0.95),
    "clamshell": _build_preset(
        _build_light(0, 40, 0.6), _build_light(0, -35, 0.7, power=0.45), ratio=12, intensity=1.1
    ),
    "window light": _build_preset(_build_light(-72, 12, 0.75, 7000), ratio=9, intensity=0.85),
    "golden hour": _build_preset(
        _build_light(-66, 15, 0.2, 3100), _build_light(-130, 20, 0.28, 3100, power=0.2), ratio=5, fill=6000
    ),
    "blue hour": _build_preset(_build_light(-50, 55, 0.9, 20000), ratio=2, fill="blue", intensity=0.5),
    "neon": _build_preset(
        _build_light(-70, 15, 0.65, "pink"),
        _build_light(70, 15, 0.65, "cyan", power=0.8),
        _build_light(-130, 20, 0.28, "pink", power=0.4),
        ratio=8,
        fill="cyan",
        intensity=0.8,
    ),
    "window blinds": replace(_build_preset(_build_light(-56, 26, 0.09, 5000), ratio=5, fill=7500), has_blinds=True),
    "light shafts": replace(
        _build_preset(_build_light(-48, 38, 0.1, 5000), ratio=4, fill=7500, intensity=0.95), has_haze=True
    ),
    "overcast": _build_preset(_build_light(0, 72, 0.8, 7200), ratio=0.7, fill=7200, intensity=0.9),
    "noon": _build_preset(_build_light(-20, 62, 0.09, 6000), ratio=6, fill=9000, intensity=1.25),
    "moonlight": _build_preset(
        _build_light(-48, 38, 0.11, 20000),
        _build_light(-130, 20, 0.28, 20000, power=0.6),
        ratio=4.5,
        fill="blue",
        intensity=0.28,
    ),
    "candlelight": _build_preset(_build_light(-40, -15, 0.55, 2500), ratio=10, fill=3000, intensity=0.55),
}
MOVABLE_KEY_PRESETS = ("golden hour", "neon", "moonlight", "candlelight")  # a height or a depth moves their key
GOBO_PRESETS = ("window blinds", "light shafts")  # their key stays hard, since a gobo masks only hard lights


def attributes_to_setup(attributes: LightAttributes, kelvin: float | None = None) -> LightSetup:
    """Build the setup that `attributes` describe. `kelvin` overrides their color.

    With no preset, direction or softness, the setup has no lights, and only tints or dims the photo.
    """
    color, intensity = kelvin or attributes.color, INTENSITY_SCALES[attributes.intensity]
    rgb_color = resolve_light_color(color or "white")
    if attributes.preset in PRESETS:
        setup = _customize_preset(attributes, color)
    elif attributes.side or attributes.height or attributes.depth or attributes.softness:
        # A hue colors the key light alone, and a color temperature all of the light.
        fill_color = resolve_light_color("white") if color in HUE_COLORS else rgb_color
        key_light = _position_light(Light(softness=SOFTNESS_VALUES[attributes.softness], color=rgb_color), attributes)
        is_backlit = attributes.depth == "behind"
        lights = _build_back_lights(key_light, has_side=bool(attributes.side)) if is_backlit else (key_light,)
        setup = LightSetup(lights, KEY_TO_FILL_RATIOS[attributes.softness], fill_color)
    else:
        setup = LightSetup(fill_color=rgb_color, is_unlit=attributes.preset == "unlit")
    lights = tuple(map(_mirror_light, setup.lights)) if attributes.side == "right" else setup.lights
    return replace(setup, lights=lights, intensity=intensity * setup.intensity)


def attributes_to_rig(attributes: LightAttributes) -> LightRig:
    """Build the rig of the setup that `attributes` describe."""
    return build_light_rig(attributes_to_setup(attributes))


def _customize_preset(attributes: LightAttributes, color: str | float) -> LightSetup:
    """Return the preset that `attributes` name. `color`, if given, replaces that of the key and of lights like it."""
    preset = PRESETS[attributes.preset]
    lights = [
        replace(light, color=resolve_light_color(color)) if color and light.color == preset.lights[0].color else light
        for light in preset.lights
    ]
    key_light, *other_lights = lights
    if attributes.preset == "rim" and attributes.side:
        other_lights = []
    if attributes.preset in MOVABLE_KEY_PRESETS and (attributes.height or attributes.depth):
        key_light = _position_light(key_light, attributes)
    if attributes.softness and attributes.preset not in GOBO_PRESETS:
        key_light = replace(key_light, softness=SOFTNESS_VALUES[attributes.softness])
    ratio = preset.ratio * KEY_TO_FILL_RATIOS[attributes.softness] / KEY_TO_FILL_RATIOS[""]
    _, max_ratio = SETUP_RANGES["ratio"]
    return replace(preset, lights=(key_light, *other_lights), ratio=min(ratio, max_ratio))


def _position_light(light: Light, attributes: LightAttributes) -> Light:
    """Move `light` to the direction of `attributes`, treating either side as the left. Without one, it is unchanged."""
    has_side = bool(attributes.side)
    if not (has_side or attributes.height or attributes.depth):
        return light
    is_elevated_side = has_side and attributes.height and not attributes.depth
    azimuth = ELEVATED_SIDE_AZIMUTH if is_elevated_side else AZIMUTHS[attributes.depth][has_side]
    return replace(light, azimuth=azimuth, elevation=ELEVATIONS[attributes.height][has_side or bool(attributes.depth)])


def _build_back_lights(light: Light, *, has_side: bool) -> tuple[Light, ...]:
    """Return a strong light behind one side, or one behind each: a light exactly behind reaches no visible surface."""
    _, azimuth = AZIMUTHS["behind"]
    light = replace(light, azimuth=azimuth, power=2 if has_side else 1.2)
    return (light,) if has_side else (light, _mirror_light(light))


def _mirror_light(light: Light) -> Light:
    return replace(light, azimuth=-light.azimuth)

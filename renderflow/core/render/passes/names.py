"""The names of Cycles' passes, as of Blender 5.0, and which of them are filtered. This module has no imports."""

COMBINED, NOISY_IMAGE = "Combined", "Noisy Image"
EMISSION, ENVIRONMENT = "Emission", "Environment"
DIFFUSE_COLOR, GLOSSY_COLOR, TRANSMISSION_COLOR = "Diffuse Color", "Glossy Color", "Transmission Color"
DIFFUSE_DIRECT, DIFFUSE_INDIRECT = "Diffuse Direct", "Diffuse Indirect"
NORMAL, DEPTH, POSITION, VECTOR = "Normal", "Depth", "Position", "Vector"
LIGHT_GROUP_PREFIX = "Combined_"

# Light pass -> the color pass that Cycles divides it by.
LIGHT_PASS_COLORS: dict[str, str | None] = {
    DIFFUSE_DIRECT: DIFFUSE_COLOR,
    DIFFUSE_INDIRECT: DIFFUSE_COLOR,
    "Glossy Direct": GLOSSY_COLOR,
    "Glossy Indirect": GLOSSY_COLOR,
    "Transmission Direct": TRANSMISSION_COLOR,
    "Transmission Indirect": TRANSMISSION_COLOR,
    "Volume Direct": None,
    "Volume Indirect": None,
}
COLOR_PASSES = (DIFFUSE_COLOR, GLOSSY_COLOR, TRANSMISSION_COLOR)
EMITTED_PASSES = (EMISSION, ENVIRONMENT)
OCCLUSION_PASSES = ("Ambient Occlusion", "Shadow Catcher")  # noisy like light, but not terms of Combined

_BLENDER_4_NAMES = {
    "DiffDir": DIFFUSE_DIRECT,
    "DiffInd": DIFFUSE_INDIRECT,
    "DiffCol": DIFFUSE_COLOR,
    "GlossDir": "Glossy Direct",
    "GlossInd": "Glossy Indirect",
    "GlossCol": GLOSSY_COLOR,
    "TransDir": "Transmission Direct",
    "TransInd": "Transmission Indirect",
    "TransCol": TRANSMISSION_COLOR,
    "VolumeDir": "Volume Direct",
    "VolumeInd": "Volume Indirect",
    "Emit": EMISSION,
    "Env": ENVIRONMENT,
    "AO": "Ambient Occlusion",
}


def get_standard_name(pass_name: str) -> str:
    """Return the name that Blender 5.0 and later use for `pass_name`, which may be from Blender 4.5."""
    return _BLENDER_4_NAMES.get(pass_name, pass_name)


def is_light_group(pass_name: str) -> bool:
    return pass_name.startswith(LIGHT_GROUP_PREFIX)


def is_filtered_pass(pass_name: str) -> bool:
    """Return whether the pass filter replaces the pass `pass_name`, of any version of Blender."""
    filtered_names = (*LIGHT_PASS_COLORS, *COLOR_PASSES, *EMITTED_PASSES, *OCCLUSION_PASSES)
    return is_light_group(pass_name) or get_standard_name(pass_name) in filtered_names

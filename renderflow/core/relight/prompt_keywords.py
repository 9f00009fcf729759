"""Photographers' terms and numbers in a prompt. They are exact, so patterns find them better than the classifier."""

import re
from dataclasses import replace

from ...models.relight.light_attributes import HUE_COLORS, LightAttributes
from ...models.relight.light_setup import MAX_KELVIN, MIN_KELVIN, SETUP_RANGES, LightSetup

# By the keys of KEYWORD_PRESET_NAMES, in order of precedence.
PRESET_PATTERNS = {
    "three-point": r"(three|3)[\s-]*point|key\W+fill\W+(and\W+)?(back|rim|hair)",
    "clamshell": r"clam[\s-]*shell|over[\s-]and[\s-]under",
    "butterfly": r"butterfly|paramount|glamou?r",
    "split": r"split|hatchet",
    "loop": r"loops?",
    "window light": r"(north(ern|[\s-]facing)?\s+)?window(light|lit)?(?!\s+(blind|shutter))|north(ern)?\s*light(?!s)",
    "unlit": r"un-?lit|de-?light(ed|ing)?|albedo|(remove|strip)\s+(all\s+)?(the\s+)?(light(ing)?|shading|shadows)",
}
# A term counts only beside one of these words, or with nothing but MODIFIER_PATTERN: a butterfly is also an insect.
LIGHT_CONTEXT_PATTERN = re.compile(
    r"light|illuminat|\b((un-?|window)?lit|key|set-?up|portrait|headshot|shadows?|shading|beauty|studio|albedo)\b",
    re.IGNORECASE,
)
MODIFIER_PATTERN = re.compile(
    r"\b(a|the|from|on|camera|left|right|side|soft|hard|warm|cool|dim|bright|classic|style|look)\b|\W", re.IGNORECASE
)
PARTIAL_REGION_PATTERN = re.compile(r"\b(left|right|half|side|background)\b", re.IGNORECASE)  # "the left half unlit"

# The classifier reads modifiers into a preset's own wording, such as a height into "under the moon". So a preset keeps
# a modifier only if the text has a literal word for that field.
LITERAL_MODIFIER_PATTERNS = {
    "height": r"above|below|beneath|underneath|overhead|top|bottom|upper|lower|high up|low down|floor",
    "depth": r"front|behind|back|rear",
    "color": r"warm|cool|cold|icy|white|tungsten",  # a hue needs no such word
    "intensity": r"dim|faint|weak|darker|subdued|bright|strong|intense|(low|high)[\s-]key",
    "softness": r"soft|diffus|gentle|hard|harsh|sharp|crisp",
}
# Words that describe a light even if the classifier rejects the text around them.
FALLBACK_PATTERNS = {
    r"warmer": LightAttributes(color="warm"),
    r"cooler|colder": LightAttributes(color="cool"),
    r"brighter|brighten": LightAttributes(intensity="bright"),
    r"darker|dimmer|darken": LightAttributes(intensity="dim"),
    r"neon|cyberpunk": LightAttributes("neon"),
    r"sunset|sunrise|golden hour": LightAttributes("golden hour"),
    r"twilight|dusk|blue hour": LightAttributes("blue hour"),
    r"moonli(ght|t)": LightAttributes("moonlight"),
    r"candle ?li(ght|t)|fireli(ght|t)": LightAttributes("candlelight"),
    r"Rembrandt": LightAttributes("Rembrandt"),
}

KELVIN_PATTERN = re.compile(r"\b(\d{4,5})\s*(k|kelvin)\b", re.IGNORECASE)
RATIO_PATTERN = re.compile(r"\b(\d{1,2}(?:\.\d)?)\s*(?::|to)\s*1\b(\s*ratio)?", re.IGNORECASE)
# An angle, and the first direction after it.
ANGLE_PATTERN = re.compile(
    r"\b(\d{1,3})\s*(?:\u00b0|deg(?:rees?)?\b)\D*?\b(left|right|up|above|high|below)\b", re.IGNORECASE
)


def find_preset_keyword(text: str) -> tuple[str, str]:
    """Return the preset that `text` names, or "", and the text with "light" in place of that name."""
    for preset_name, pattern in PRESET_PATTERNS.items():
        if preset_name == "unlit" and PARTIAL_REGION_PATTERN.search(text):
            continue
        if match := re.search(rf"\b({pattern})\b(\s+(light(ing)?|set-?up|pattern)\b)*", text, re.IGNORECASE):
            before, after = text[: match.start()], text[match.end() :]
            if LIGHT_CONTEXT_PATTERN.search(text) or not MODIFIER_PATTERN.sub("", before + after):
                return preset_name, f"{before}light{after}"
    return "", text


def correct_attributes(attributes: LightAttributes | None, text: str) -> LightAttributes | None:
    """Check the classifier's `attributes` for `text` against its literal words."""
    if attributes is None:
        matches = (value for pattern, value in FALLBACK_PATTERNS.items() if re.search(rf"(?i)\b({pattern})\b", text))
        return next(matches, None)
    if not attributes.preset:
        return attributes
    implied_fields = {
        field_name: ""
        for field_name, pattern in LITERAL_MODIFIER_PATTERNS.items()
        if getattr(attributes, field_name) not in HUE_COLORS and not re.search(rf"(?i)\b({pattern})", text)
    }
    return attributes._replace(**implied_fields)


def parse_kelvin(text: str) -> int | None:
    """Return the color temperature in `text`, such as "3200K", clamped to [MIN_KELVIN, MAX_KELVIN], or None."""
    match = KELVIN_PATTERN.search(text)
    return min(max(int(match[1]), MIN_KELVIN), MAX_KELVIN) if match else None


def apply_numbers(setup: LightSetup, text: str) -> LightSetup:
    """Apply a key-to-fill ratio in `text`, such as "4:1", and angles of the key light, such as "30 degrees up"."""
    if not setup.lights:
        return setup
    if match := RATIO_PATTERN.search(text):
        min_ratio, max_ratio = SETUP_RANGES["ratio"]
        setup = replace(setup, ratio=min(max(float(match[1]), min_ratio), max_ratio))
    key_light, *other_lights = setup.lights
    for degrees, direction in ANGLE_PATTERN.findall(text.lower()):
        sign = -1 if direction in ("left", "below") else 1
        if direction in ("left", "right"):
            key_light = replace(key_light, azimuth=sign * min(int(degrees), 180))
        else:
            key_light = replace(key_light, elevation=sign * min(int(degrees), 90))
    return replace(setup, lights=(key_light, *other_lights))

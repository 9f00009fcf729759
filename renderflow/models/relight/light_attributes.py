"""The attributes of a light that a text prompt can specify. The add-on imports this module without torch."""

from typing import NamedTuple


class LightAttributes(NamedTuple):
    """One value of ATTRIBUTE_CHOICES per field; an empty string is unspecified. Left and right are the image's."""

    preset: str = ""
    side: str = ""
    height: str = ""
    depth: str = ""
    color: str = ""
    intensity: str = ""
    softness: str = ""

    def __str__(self) -> str:
        """Return a summary for the user, such as "soft, warm, from above left"."""
        direction = " ".join(filter(None, (self.height, self.depth, self.side)))
        phrases = self.preset, self.intensity, self.softness, self.color, direction and f"from {direction}"
        return ", ".join(filter(None, phrases))


PRESET_NAMES = (
    "Rembrandt",
    "rim",
    "golden hour",
    "blue hour",
    "neon",
    "window blinds",
    "light shafts",
    "overcast",
    "noon",
    "moonlight",
    "candlelight",
    "neutral",
)
# The presets that the classifier has no class for. The parser finds them by keyword.
KEYWORD_PRESET_NAMES = ("three-point", "split", "loop", "butterfly", "clamshell", "window light", "unlit")
COLOR_TEMPERATURES = {"very warm": 3000, "warm": 4200, "white": 6500, "cool": 9500, "very cool": 20000}  # kelvin
HUE_COLORS: dict[str, tuple[float, float, float]] = {  # linear RGB
    "red": (1, 0.14, 0.1),
    "orange": (1, 0.42, 0.12),
    "yellow": (1, 0.82, 0.25),
    "green": (0.25, 1, 0.3),
    "cyan": (0.15, 0.85, 1),
    "blue": (0.25, 0.45, 1),
    "purple": (0.55, 0.22, 1),
    "pink": (1, 0.2, 0.65),
}
# The values of each field. Their order defines the class indices of a trained `PromptClassifier`.
ATTRIBUTE_CHOICES = {
    "preset": ("", *PRESET_NAMES),
    "side": ("", "left", "right"),
    "height": ("", "above", "below"),
    "depth": ("", "front", "behind"),
    "color": ("", *COLOR_TEMPERATURES, *HUE_COLORS),
    "intensity": ("", "dim", "bright"),
    "softness": ("", "soft", "hard"),
}
# The prompts that are parsed without the text encoder.
NAMED_LIGHTS = {name: LightAttributes(preset=name) for name in (*PRESET_NAMES, *KEYWORD_PRESET_NAMES)} | {
    "from the left": LightAttributes(side="left"),
    "from the right": LightAttributes(side="right"),
    "from above": LightAttributes(height="above"),
    "from below": LightAttributes(height="below"),
    "from the front": LightAttributes(depth="front"),
    "from behind": LightAttributes(depth="behind"),
}

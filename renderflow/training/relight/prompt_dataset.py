"""Synthetic training prompts for the prompt classifier: descriptions of light, and negatives that describe none."""

import random
import re
import string
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...models.relight.light_attributes import ATTRIBUTE_CHOICES, HUE_COLORS, LightAttributes
from . import prompt_phrases as phrases
from .light_sampling import sample_light_attributes

NEGATIVE_PROBABILITY = 0.25
GIBBERISH_PROBABILITY = 0.08  # among the negatives
FIXED_PROMPT_PROBABILITY = 0.14  # among the positives
NEUTRAL_PROMPT = ("preset", "neutral")
NEUTRAL_PROMPT_REPEATS = 3  # additional entries in the draw of a fixed prompt
DIRECTION_FIELDS = ("side", "height", "depth")
COMMON_TOKEN_RANGE = slice(2000, 16000)  # of the encoder's vocabulary, which is sorted by frequency


class LabeledPrompt(NamedTuple):
    text: str
    attributes: LightAttributes | None  # None if the text describes no light


def list_filler_words(token_ids: Mapping[str, int]) -> list[str]:
    """Return the common words of the encoder's vocabulary that are unrelated to light."""
    tables = phrases.ADJECTIVES, phrases.MODIFIERS, phrases.PRESET_NOUNS, phrases.FIXED_PROMPTS
    lighting_text = " ".join([phrases.LIGHT_NOUNS, *(entry for table in tables for entry in table.values())])
    lighting_words = set(re.findall(r"\w+", lighting_text.lower()))
    common_tokens = sorted(token_ids, key=token_ids.__getitem__)[COMMON_TOKEN_RANGE]
    return [
        token
        for token in common_tokens
        if token.isalpha() and token not in lighting_words and not re.search("light|sun|shad", token)
    ]


def sample_prompt(rng: random.Random, filler_words: Sequence[str]) -> LabeledPrompt:
    """Draw a negative, a fixed prompt, or a description that is composed from random attributes."""
    if rng.random() < NEGATIVE_PROBABILITY:
        return LabeledPrompt(_sample_negative_text(rng, filler_words), None)
    if rng.random() < FIXED_PROMPT_PROBABILITY:
        field_name, value = rng.choice([*phrases.FIXED_PROMPTS, *[NEUTRAL_PROMPT] * NEUTRAL_PROMPT_REPEATS])
        template = _choose(rng, phrases.FIXED_PROMPT_TEMPLATES)
        text = template.format(_choose(rng, phrases.FIXED_PROMPTS[field_name, value]))
        return LabeledPrompt(text, LightAttributes(**{field_name: value}))
    attributes = _sample_label(rng)
    return LabeledPrompt(_compose_description(rng, attributes, filler_words), attributes)


def _choose(rng: random.Random, alternatives: str) -> str:
    """Draw one of the `|`-separated `alternatives`."""
    return rng.choice(alternatives.split("|"))


def _sample_negative_text(rng: random.Random, filler_words: Sequence[str]) -> str:
    """Draw gibberish, or an unrelated sentence that may contain a lighting adjective as a distractor."""
    if rng.random() < GIBBERISH_PROBABILITY:
        return "".join(rng.choices(string.ascii_lowercase + "  0123", k=rng.randint(2, 14)))
    adjective_lists = [adjectives for (field_name, _), adjectives in phrases.ADJECTIVES.items() if field_name != "side"]
    distractor = _choose(rng, rng.choice(adjective_lists))
    template = _choose(rng, phrases.NEGATIVE_TEMPLATES)
    return template.format(*rng.sample(filler_words, 2), distractor)


def _sample_label(rng: random.Random) -> LightAttributes:
    """Draw from a wider distribution than the relighter's: also modified presets, and lights that only tint or dim."""
    attributes = sample_light_attributes(rng)
    if attributes.preset:
        field_name = rng.choice(("color", "softness", "height", "depth"))
        if rng.random() < 0.35:
            return attributes._replace(**{field_name: rng.choice(ATTRIBUTE_CHOICES[field_name])})
        return attributes
    undirected_attributes = attributes._replace(side="", height="", depth="")
    return undirected_attributes if any(undirected_attributes) and rng.random() < 0.22 else attributes


def _compose_description(rng: random.Random, attributes: LightAttributes, filler_words: Sequence[str]) -> str:
    """Return a random text that states all of `attributes`."""
    noun = _choose(rng, phrases.PRESET_NOUNS[attributes.preset] if attributes.preset else phrases.LIGHT_NOUNS)
    adjectives, modifiers = _sample_attribute_phrases(rng, attributes)
    if not attributes.preset and rng.random() < 0.15:
        template, separator = _choose(rng, phrases.KEYWORD_TEMPLATES), _choose(rng, " |, ")
        return template.format(separator.join(adjectives + modifiers))
    if not attributes.preset and not adjectives and rng.random() < 0.3:
        template = _choose(rng, phrases.MODIFIER_TEMPLATES)
        return template.format(" ".join(modifiers), rng.choice(filler_words))
    adjective_separator, modifier_separator = _choose(rng, " | |, | and "), _choose(rng, " | |, ")
    noun_phrase = " ".join(
        filter(None, [adjective_separator.join(adjectives), noun, modifier_separator.join(modifiers)])
    )
    template = _choose(rng, phrases.DESCRIPTION_TEMPLATES)
    return template.format(noun_phrase, rng.choice(filler_words))


def _sample_attribute_phrases(rng: random.Random, attributes: LightAttributes) -> tuple[list[str], list[str]]:
    """Express each attribute but the preset, in random order, as an adjective or as a trailing modifier."""
    adjectives, modifiers = [], []
    remaining = {name: value for name, value in attributes._asdict().items() if value and name != "preset"}
    diagonal = next((attribute for attribute in remaining.items() if attribute in phrases.DIAGONAL_MODIFIERS), None)
    if diagonal and attributes.side and rng.random() < 0.7:
        diagonal_field_name, _ = diagonal
        modifiers.append(_choose(rng, phrases.DIAGONAL_MODIFIERS[diagonal]).format(attributes.side))
        del remaining["side"], remaining[diagonal_field_name]
    for attribute in rng.sample(list(remaining.items()), len(remaining)):
        field_name, value = attribute
        modifier_probability = 0.8 if field_name in DIRECTION_FIELDS else 0.25
        if attribute in phrases.MODIFIERS and rng.random() < modifier_probability:
            modifiers.append(_choose(rng, phrases.MODIFIERS[attribute]))
        elif value in HUE_COLORS and rng.random() < 0.15:
            template = _choose(rng, phrases.HUE_MODIFIERS)
            modifiers.append(template.format(_choose(rng, phrases.ADJECTIVES[attribute])))
        else:
            adjectives.append(_choose(rng, phrases.ADJECTIVES[attribute]))
    return adjectives, modifiers

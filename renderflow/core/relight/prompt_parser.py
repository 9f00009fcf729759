"""Parsing a text prompt into the direct controls."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from ...errors import RenderFlowError
from ...limits import MAX_PROMPT_LENGTH
from ...models.pretrained.minilm import MiniLM
from ...models.relight.light_attributes import NAMED_LIGHTS, LightAttributes
from ...models.relight.light_setup import MAX_LIGHT_COUNT, LightSetup
from ...models.relight.loading import load_prompt_classifier
from ...models.relight.prompt_classifier import PromptClassifier
from ..lights import LightRig, build_light_rig
from .presets import INTENSITY_SCALES, attributes_to_setup
from .prompt_keywords import RATIO_PATTERN, apply_numbers, correct_attributes, find_preset_keyword, parse_kelvin

PROMPT_EXAMPLES = '"warm, soft light from the left", "a hard blue light from above" or "golden hour"'
MIN_USER_PROMPT_SIMILARITY = 0.7  # cosine of sentence embeddings, above which a text matches a user's prompt
FILL_LIGHT_POWER = 0.3  # of a light that its clause calls a fill

STOP_WORD_PATTERN = re.compile(r"\b(the|light|lighting)\b|[\W_]")  # ignored when a text is compared with a name
CLAUSE_SEPARATOR_PATTERN = re.compile(r"\b(?:and|with|plus)\b|[;,]", re.IGNORECASE)
SIDE_CLAUSE_PATTERN = re.compile(r"^(?!.*\bnot?\b).*\b(left|right)\b", re.IGNORECASE)  # a side, and no negation
LIGHT_NOUN_PATTERN = re.compile(r"(light|\b(key|fill|rim|kicker|lamp|softbox))\b", re.IGNORECASE)
FILL_PATTERN = re.compile(r"\bfill\b", re.IGNORECASE)


class ParsedPrompt(NamedTuple):
    """The controls that a prompt sets, and a summary for the user of how it was interpreted."""

    setup: LightSetup
    summary: str
    prompt_embedding: Tensor | None = None  # for a relighter that was trained on a user's prompts

    @property
    def rig(self) -> LightRig:
        return build_light_rig(self.setup)._replace(prompt_embedding=self.prompt_embedding)


class PromptParser:
    """The parser of light names and free text. It loads the text encoder when a prompt first needs it.

    `model`, `encoder` and `online` are as in `RelightPipeline`. `user_prompts` are those that a user's relighter was
    trained on.
    """

    def __init__(
        self,
        model: str | Path | None = None,
        encoder: str | Path | None = None,
        online: bool = True,
        user_prompts: Sequence[str] = (),
    ) -> None:
        self._model = model
        self._encoder_directory = encoder
        self._online = online
        self._user_prompts = user_prompts

    def parse(self, text: str) -> ParsedPrompt:
        """Parse `text`. Raise RenderFlowError if it is too long or describes no light."""
        if len(text) > MAX_PROMPT_LENGTH:
            raise RenderFlowError(f"the light prompt has {len(text)} characters, over the limit of {MAX_PROMPT_LENGTH}")
        parsed_prompt = None
        if re.search(r"\w", text):
            parsed_prompt = self.parse_user_prompt(text) if self._is_user_prompt(text) else self._parse_attributes(text)
        if not parsed_prompt:
            raise RenderFlowError(f"{text!r} describes no light. Try {PROMPT_EXAMPLES}")
        return parsed_prompt

    def parse_user_prompt(self, text: str) -> ParsedPrompt:
        """Parse any `text`, and attach its embedding, from which a relighter learns what the attributes omit."""
        parsed_prompt = self._parse_attributes(text) or ParsedPrompt(LightSetup(), text)
        return parsed_prompt._replace(prompt_embedding=self._embed_sentence(text))

    def classify(self, text: str) -> LightAttributes | None:
        """Return the attributes of the one light that `text` describes, or None. A name needs no text encoder."""
        text = RATIO_PATTERN.sub("", text)
        if attributes := _find_named_light(text):
            return attributes
        preset_name, remaining_text = find_preset_keyword(text)
        [attributes] = self._classifier.predict_attributes(self._encoder([remaining_text]))
        # A window yields to another preset, as in "a sunset through the window".
        if not preset_name or (preset_name == "window light" and attributes and attributes.preset):
            return correct_attributes(attributes, text)
        attributes = (attributes or LightAttributes())._replace(preset=preset_name, height="", depth="")
        return correct_attributes(attributes, text)

    def _parse_attributes(self, text: str) -> ParsedPrompt | None:
        """Parse `text` as a light per clause if its clauses describe different lights, and otherwise as one light."""
        clauses = CLAUSE_SEPARATOR_PATTERN.split(text)
        if len(clauses) > 1 and not find_preset_keyword(text)[0] and (lights := self._find_separate_lights(clauses)):
            return _combine_lights(lights, text)
        attributes = self.classify(text) or (LightAttributes() if parse_kelvin(text) else None)
        return None if attributes is None else _build_parsed_prompt(text, attributes)

    def _find_separate_lights(self, clauses: Sequence[str]) -> list[tuple[str, LightAttributes]]:
        """Return the clauses with a direction if they name both sides, or several lights; otherwise, an empty list."""
        lights = [
            (clause, attributes)
            for clause in clauses
            if (SIDE_CLAUSE_PATTERN.search(clause) or LIGHT_NOUN_PATTERN.search(clause))
            and (attributes := self.classify(clause))
            and (attributes.side or attributes.height or attributes.depth or attributes.preset == "rim")
        ]
        sides = {attributes.side for clause, attributes in lights if SIDE_CLAUSE_PATTERN.search(clause)}
        noun_count = sum(bool(LIGHT_NOUN_PATTERN.search(clause)) for clause, _ in lights)
        return lights if sides >= {"left", "right"} or noun_count > 1 else []

    def _is_user_prompt(self, text: str) -> bool:
        """Return whether `text` resembles a user's prompt. A built-in name counts only if the user trained on it."""
        if not self._user_prompts:
            return False
        if _find_named_light(text) and text.casefold() not in map(str.casefold, self._user_prompts):
            return False
        return bool((self._user_prompt_embeddings @ self._embed_sentence(text)).max() > MIN_USER_PROMPT_SIMILARITY)

    def _embed_sentence(self, text: str) -> Tensor:
        return self._encoder([text]).sentence_embeddings[0]

    @cached_property
    def _user_prompt_embeddings(self) -> Tensor:
        return self._encoder(self._user_prompts).sentence_embeddings

    @cached_property
    def _encoder(self) -> MiniLM:
        try:
            return MiniLM(self._encoder_directory, online=self._online)
        except RenderFlowError as error:
            raise RenderFlowError(f"{error}. These lights need no text encoder: {', '.join(NAMED_LIGHTS)}") from error

    @cached_property
    def _classifier(self) -> PromptClassifier:
        return load_prompt_classifier(self._model)


def _find_named_light(text: str) -> LightAttributes | None:
    """Look `text` up in NAMED_LIGHTS, ignoring case, punctuation and stop words."""
    key = _normalize_name(text)
    return next((attributes for name, attributes in NAMED_LIGHTS.items() if _normalize_name(name) == key), None)


def _normalize_name(text: str) -> str:
    return STOP_WORD_PATTERN.sub("", text.casefold())


def _build_parsed_prompt(text: str, attributes: LightAttributes) -> ParsedPrompt:
    """Convert `attributes` to a setup and a summary. Numbers in `text` override them."""
    kelvin = parse_kelvin(text)
    summary = str(attributes._replace(color=f"{kelvin} K") if kelvin else attributes)
    return ParsedPrompt(apply_numbers(attributes_to_setup(attributes, kelvin), text), summary)


def _combine_lights(clauses: Sequence[tuple[str, LightAttributes]], text: str) -> ParsedPrompt:
    """Build one setup from the key light of each of the classified `clauses` of `text`."""
    if len(clauses) > MAX_LIGHT_COUNT:
        raise RenderFlowError(f"the prompt describes {len(clauses)} lights, over the limit of {MAX_LIGHT_COUNT}")
    lights, summaries = [], []
    for clause, attributes in clauses:
        setup, summary, _ = _build_parsed_prompt(clause, attributes)
        power_scale = FILL_LIGHT_POWER if FILL_PATTERN.search(clause) else INTENSITY_SCALES[attributes.intensity]
        lights += [replace(light, power=power_scale * light.power) for light in setup.lights[:1]]
        summaries.append(summary)
    ratio_text = match[0] if (match := RATIO_PATTERN.search(text)) else ""
    return ParsedPrompt(apply_numbers(LightSetup(tuple(lights)), ratio_text), "; ".join(summaries))

"""Parsing text prompts with the shipped classifier."""

import sys

import pytest

from renderflow.core.relight.presets import attributes_to_rig
from renderflow.core.relight.prompt_parser import PromptParser
from renderflow.errors import RenderFlowError
from renderflow.models.relight.light_attributes import NAMED_LIGHTS, LightAttributes
from renderflow.models.relight.shading import compute_key_direction


@pytest.fixture(scope="module")
def parser():
    return PromptParser()


@pytest.fixture
def parser_without_encoder(monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    return PromptParser()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("warm, soft light from the left", LightAttributes(side="left", color="warm", softness="soft")),
        ("A hard blue light from above", LightAttributes(height="above", color="blue", softness="hard")),
        ("Dim lamp at the lower right.", LightAttributes(side="right", height="below", intensity="dim")),
        ("relight my cat with a sunset from the right", LightAttributes("golden hour", "right")),
        ("under a pale moon", LightAttributes("moonlight")),
        ("a colder look", LightAttributes(color="cool")),
        ("leave the lighting as it is", LightAttributes("neutral")),
    ],
)
def test_free_text_is_classified(parser, text, expected):
    assert parser.classify(text) == expected


def test_prompt_with_both_sides_gives_two_lights(parser):
    weights = parser.parse("red light from the left and blue light from the right").rig.weights
    red_x, _, blue_x = (compute_key_direction(weights[None, :, [channel]])[0, 0] for channel in range(3))
    assert red_x < -0.2 < 0.2 < blue_x


def test_color_temperature_sets_the_tint(parser):
    def compute_red_blue_ratio(kelvin):
        red, _, blue = parser.parse(f"{kelvin}K from the left").rig.brightness
        return red / blue

    assert compute_red_blue_ratio(2700) > compute_red_blue_ratio(5000) > 1 > compute_red_blue_ratio(9000)


@pytest.mark.parametrize("text", ["", " \n", "?!", "a recipe for pancakes", "zzxq vvk", "'; rm -rf {0}", "\udcff"])
def test_unrelated_text_is_rejected_with_examples(parser, text):
    with pytest.raises(RenderFlowError, match=r"describes no light.*golden hour"):
        parser.parse(text)


def test_named_lights_need_no_encoder(parser_without_encoder):
    for name, attributes in NAMED_LIGHTS.items():
        for text in (name, f" {name.upper().replace(' ', '-')} lighting.\n"):
            assert parser_without_encoder.parse(text).rig.weights.equal(attributes_to_rig(attributes).weights)


def test_free_text_without_encoder_lists_the_named_lights(parser_without_encoder):
    with pytest.raises(RenderFlowError, match=r"`photo` extra.*Rembrandt"):
        parser_without_encoder.parse("a warm lamp")


def test_long_prompt_is_rejected_before_encoding(parser_without_encoder):
    with pytest.raises(RenderFlowError, match="6000 characters, over the limit"):
        parser_without_encoder.parse("light " * 1000)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3 point light, key from the right", LightAttributes("three-point", "right")),
        ("split from the right", LightAttributes("split", "right")),
        ("a warm butterfly setup", LightAttributes("butterfly", color="warm")),
        ("north window light", LightAttributes("window light")),
        ("sunlight through window blinds", LightAttributes("window blinds")),
        ("a banana split", None),
    ],
)
def test_photographers_terms_need_a_lighting_context(parser, text, expected):
    assert parser.classify(text) == expected


def test_partly_unlit_subject_is_still_lit(parser):
    assert parser.parse("light from the right that leaves the other half unlit").setup.lights


def test_numbers_set_the_controls(parser):
    setup = parser.parse("hard light 60 degrees to the right and 25 degrees above, 4:1").setup
    [light] = setup.lights
    assert (light.azimuth, light.elevation, setup.ratio) == (60, 25, 4)


def test_each_named_light_of_a_prompt_becomes_a_control(parser):
    key, fill, rim = parser.parse(
        "key light from the left, soft fill from the front, and a blue rim light"
    ).setup.lights
    assert (key.azimuth < 0, fill.azimuth, abs(rim.azimuth) > 90) == (True, 0, True)
    assert fill.power < key.power
    assert rim.color[2] > rim.color[0]

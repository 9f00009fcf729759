"""Fixtures for all tests. Those that need `bpy` load only on a Python that has it."""

from importlib.util import find_spec

import pytest

pytest_plugins = ["tests.helpers.blender_fixtures"] if find_spec("bpy") else []


@pytest.fixture
def output_directory(tmp_path):
    """A path that does not exist yet, with characters that Blender and `str.format` treat specially."""
    return tmp_path / "out {frame} #é"


@pytest.fixture(scope="session")
def downloaded_encoders():
    """Fill the model cache: Blender starts without online access, so the add-on downloads nothing."""
    from renderflow.models.pretrained.dino import Dino
    from renderflow.models.pretrained.minilm import MiniLM

    Dino()
    MiniLM()


@pytest.fixture(scope="session")
def pipeline():
    from renderflow.core.pipeline import Pipeline

    return Pipeline(device="cpu")

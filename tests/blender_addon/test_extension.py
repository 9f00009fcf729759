"""The extension zip, the settings in .blend files, and the check of Cycles' private interface."""

import json
import os
import shutil
import subprocess
import sys
from itertools import product
from operator import attrgetter
from pathlib import Path
from zipfile import ZipFile

import bpy
import numpy as np
import pytest
from PIL import Image

from cycles import engine as cycles_engine
from mathutils import Color

from build_addon import build_extension
from renderflow.models.hub import download_hub_file
from renderflow.models.pretrained import dino
from renderflow.models.pretrained.base import WEIGHTS_FILE_NAME
from tests.helpers.blend_files import save_blend_file
from tests.helpers.data_files import FORMAT_1_DIRECTORY
from tests.helpers.scenes import render_image

TOUR_SCRIPT = Path(__file__).parent.parent / "helpers" / "extension_tour.py"


@pytest.fixture(scope="module")
def extension_zip(tmp_path_factory):
    return build_extension(tmp_path_factory.mktemp("dist"))


def test_zip_is_valid_and_has_wheels_for_every_platform(extension_zip):
    [validator] = Path(bpy.utils.resource_path("LOCAL")).rglob("blender_ext.py")
    subprocess.run([sys.executable, validator, "validate", extension_zip], check=True)
    wheels = [name for name in ZipFile(extension_zip).namelist() if name.lower().startswith("wheels/openexr")]
    for python, platform in product(("cp311", "cp313"), ("linux", "win", "macos")):
        assert any(python in name and platform in name for name in wheels)


def test_zip_omits_modules_that_the_addon_does_not_import(extension_zip):
    top_level_names = {name.partition("/")[0] for name in ZipFile(extension_zip).namelist()}
    assert {"blender_addon", "capture", "core", "exporters", "models"} <= top_level_names
    assert not {"cli", "studio", "training", "farm.py", "__main__.py"} & top_level_names


def test_installed_extension_runs_each_feature_and_uninstalls_cleanly(extension_zip, tmp_path):
    shutil.copy(download_hub_file(dino.REPOSITORY, WEIGHTS_FILE_NAME), tmp_path)
    command = [sys.executable, TOUR_SCRIPT, extension_zip, tmp_path]
    subprocess.run(command, env=os.environ | {"BLENDER_USER_RESOURCES": str(tmp_path)}, check=True, timeout=300)
    still, *frames, relit = (
        np.asarray(Image.open(tmp_path / f"{name}.png").convert("RGB"), float)
        for name in ("still", "frame0008", "frame0009", "relit")
    )
    assert still.std() > 10
    assert all(np.abs(frame - still).mean() < 1 for frame in frames)
    assert np.abs(relit - still).mean() > 1


def list_properties(group):
    """Yield each plain property of `group` and of its nested groups, with the group that owns it."""
    for rna_property in group.bl_rna.properties:
        if rna_property.type == "POINTER" and rna_property.identifier in ("photo", "relight"):
            yield from list_properties(getattr(group, rna_property.identifier))
        elif rna_property.type not in ("POINTER", "COLLECTION") and rna_property.identifier != "name":
            yield group, rna_property


def make_non_default_value(rna_property):
    if rna_property.type == "ENUM":
        return next(item.identifier for item in rna_property.enum_items if item.identifier != rna_property.default)
    if rna_property.type in ("STRING", "BOOLEAN"):
        return "//é" if rna_property.type == "STRING" else not rna_property.default
    return [0.25] * rna_property.array_length if rna_property.is_array else rna_property.default + 1


def to_plain_value(value):
    return list(value) if isinstance(value, bpy.types.bpy_prop_array | Color) else value


def test_every_setting_survives_saving(scene, tmp_path):
    def get_values():
        properties = list_properties(bpy.context.scene.renderflow)
        return [to_plain_value(getattr(group, rna_property.identifier)) for group, rna_property in properties]

    scene.renderflow.auto_keyframe_interval = True
    defaults = get_values()
    for group, rna_property in list_properties(scene.renderflow):
        setattr(group, rna_property.identifier, make_non_default_value(rna_property))
    expected = get_values()
    save_blend_file(tmp_path / "saved.blend")
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "saved.blend"))
    assert (get_values(), bpy.context.scene.render.engine) == (expected, "RENDERFLOW")
    assert len(expected) > 20
    assert all(value != default for value, default in zip(expected, defaults, strict=True))


@pytest.mark.skipif(bpy.app.version < (5, 0), reason="the file is from Blender 5.3")
@pytest.mark.usefixtures("scene")
def test_format_1_blend_file_keeps_every_setting():
    expected = json.loads((FORMAT_1_DIRECTORY / "settings.json").read_text(encoding="utf-8"))
    bpy.ops.wm.open_mainfile(filepath=str(FORMAT_1_DIRECTORY / "settings.blend"))
    assert bpy.context.scene.render.engine == "RENDERFLOW"
    assert {path: to_plain_value(attrgetter(path)(bpy.context.scene)) for path in expected} == expected


@pytest.mark.parametrize(
    ("name", "function"),
    [("reset", lambda engine, depsgraph, data: 0), ("render", lambda engine: 0), ("list_render_passes", None)],
)
def test_changed_cycles_function_is_named_in_the_error(scene, monkeypatch, name, function):
    monkeypatch.setattr(cycles_engine, name, function)
    with pytest.raises(Exception, match=rf"Cycles has changed in Blender .* \({name}\): use Blender 4.5"):
        render_image(scene)

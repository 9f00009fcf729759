"""The key tables of the passes file, and the output paths of `shade`."""

from dataclasses import fields

import pytest

from renderflow.core.common.frame import Camera, GBuffers, Guide, SceneLight
from renderflow.core.render.saved_passes import WarpedSources
from renderflow.errors import RenderFlowError
from renderflow.exporters import passes_file


@pytest.mark.parametrize(
    ("stored_class", "stored_fields"),
    [
        (GBuffers, passes_file.GBUFFER_KEYS),
        (Guide, ["sample_count", *passes_file.GUIDE_IMAGE_KEYS]),
        (Camera, passes_file.CAMERA_KEYS),
        (SceneLight, passes_file.LIGHT_KEYS),
    ],
)
def test_every_field_has_a_stored_key(stored_class, stored_fields):
    assert set(stored_fields) == {field.name for field in fields(stored_class)}


def test_every_warped_field_has_a_stored_key():
    assert {*passes_file.WARPED_IMAGE_KEYS, "frame_distances"} == set(WarpedSources._fields)


@pytest.mark.parametrize(
    ("input_names", "expected_message"),
    [(["0001.exr"], "would overwrite"), (["a/0001.passes.exr", "b/0001.passes.exr"], "would both be written")],
)
def test_conflicting_output_paths_are_rejected(input_names, expected_message, tmp_path):
    with pytest.raises(RenderFlowError, match=expected_message):
        passes_file.plan_output_paths([tmp_path / name for name in input_names], tmp_path)

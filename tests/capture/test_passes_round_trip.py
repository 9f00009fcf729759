"""A captured frame, written to a passes file and read back."""

import numpy as np
import pytest

from renderflow.exporters.passes_file import read_frame, write_frame
from tests.helpers.scenes import capture_scene


@pytest.mark.parametrize("sample_count", [0, 4])
def test_passes_file_preserves_captured_frame(scene, tmp_path, sample_count):
    expected = capture_scene(scene, sample_count, world=True, motion=True)
    write_frame(tmp_path / "frame.exr", expected)
    actual = read_frame(tmp_path / "frame.exr")
    assert actual.camera == expected.camera
    assert actual.lights == expected.lights
    np.testing.assert_equal(actual.world, expected.world)
    np.testing.assert_equal(vars(actual.gbuffers), vars(expected.gbuffers))
    np.testing.assert_equal(actual.guide and vars(actual.guide), expected.guide and vars(expected.guide))

"""Dynamic resolution, with simulated frame times."""

import math

from hypothesis import given, settings
from hypothesis import strategies as st

from renderflow.blender_addon.viewport.dynamic_resolution import DynamicResolutionController

FULL_SIZE = (1920, 1080)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(seconds_per_pixel=st.floats(1e-9, 1.5e-6), target_fps=st.integers(1, 20))
def test_size_converges_to_target_frame_rate(seconds_per_pixel, target_fps):
    controller, sizes = DynamicResolutionController(), []
    for _ in range(60):
        sizes.append(controller.select_size(FULL_SIZE, target_fps))
        controller.record_frame(sizes[-1], seconds_per_pixel * math.prod(sizes[-1]))
    assert len(set(sizes[-20:])) == 1
    assert controller.frame_seconds <= 1.001 / target_fps
    assert sizes[-1] == FULL_SIZE or controller.frame_seconds > 0.3 / target_fps

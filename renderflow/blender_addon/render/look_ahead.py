"""Verify that a frame which was rendered ahead of its turn shows the scene that scripts have set up by its turn.

A script can change anything, so the scene is compared by its image: a probe of one sample with a fixed seed.
"""

from collections.abc import Mapping

import bpy
import numpy as np

from ...capture.materials import add_material_aovs
from ...capture.passes import PASS_CHANNELS, PASS_NAMES, get_user_passes
from ...capture.scene.dependencies import find_dependencies
from ...capture.scene.scripts import iterate_python_drivers
from ...capture.session import NOISY_PASS, CyclesSession
from ...core.common.frame import ChwArray
from .planning import get_guide_request, get_keyframe_request

Probe = Mapping[str, ChwArray]  # (C, H, W) arrays by pass name

RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-3, 1e-4  # for rounding, which differs between two renders
UNREPEATABLE_PASSES = frozenset(("Render Time",))
SAMPLING_KEY = "sampling"  # the entry of a probe for the settings that one sample does not reveal


def has_python_drivers(scene: bpy.types.Scene) -> bool:
    """Return whether the current frame depends on a driver that Python evaluates, and that can therefore keep state."""
    dependencies = find_dependencies(scene, [scene.frame_current], with_sequencer=False)
    return any(any(iterate_python_drivers(struct)) for struct, _ in dependencies)


def uses_adjacent_frames(session: CyclesSession) -> bool:
    """Return whether Cycles alone would also evaluate other times than the current frame, and call their handlers."""
    return bool(session.scene.render.use_motion_blur or session.depsgraph.view_layer.use_pass_vector)


def render_probe(session: CyclesSession) -> Probe:
    """Render the first sample of the session's current frame, and return its image and the user's passes."""
    guide_request, keyframe_request = get_guide_request(session), get_keyframe_request(session)
    if guide_request.denoise:  # the guides add this pass, and it changes which pass holds the image
        session.request_pass(NOISY_PASS, "RGBA")
    # When this pass comes and goes, Cycles uploads all geometry again, and gives a static camera wrong vectors.
    session.request_pass(PASS_NAMES["motion"], PASS_CHANNELS["motion"])
    add_material_aovs(session.depsgraph)  # without the AOV nodes, Cycles would recompile every shader
    session.render_samples(guide_request.sample_count, guide_request.seed, denoise=False, first_sample_only=True)
    pass_names = get_user_passes(session.depsgraph.scene, session.depsgraph.view_layer) - UNREPEATABLE_PASSES
    sample_counts = [guide_request.sample_count, keyframe_request.sample_count]
    return {
        **{name: session.read_pass(name) for name in pass_names if session.has_pass(name)},
        "Combined": session.read_noisy_image(),
        SAMPLING_KEY: np.array(sample_counts, np.float32)[:, None, None],
    }


def are_probes_equal(first: Probe, second: Probe) -> bool:
    return first.keys() == second.keys() and all(
        pixels.shape == second[name].shape
        and np.allclose(pixels, second[name], RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE, equal_nan=True)
        for name, pixels in first.items()
    )

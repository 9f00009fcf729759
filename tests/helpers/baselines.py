"""Render the Cycles images that the engine's output is compared with."""

from renderflow.capture.overrides import override_properties
from renderflow.core.common.render_request import compute_render_seed
from renderflow.training.evaluation.protocol import render_cycles

REFERENCE_SEED = 7
KEYFRAME_SAMPLE_COUNT = 32


def render_baseline(scene, frame_number, sample_count=4, *, denoise=True):
    """Render with Cycles alone, using the seed of the frame's guide. Return (4, H, W) scene-linear RGBA."""
    seed = compute_render_seed(0, frame_number, "guide")
    return render_cycles(scene, frame_number, sample_count, seed, denoise=denoise)


def render_sequence_baseline(scene, frame_number, sample_count=4):
    """Like `render_baseline`, with the samples of a guide between keyframes: the first of the scene's 32."""
    subset = {"use_sample_subset": True, "sample_subset_length": sample_count}
    with override_properties(lambda: scene.cycles, **subset):
        return render_baseline(scene, frame_number, KEYFRAME_SAMPLE_COUNT)


def render_converged_frame(scene, frame_number, sample_count):
    """Render a denoised reference whose noise is independent of the guide's. Return (4, H, W) scene-linear RGBA."""
    return render_cycles(scene, frame_number, sample_count, REFERENCE_SEED)

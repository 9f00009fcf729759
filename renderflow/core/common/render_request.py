"""The sample count, seed and denoising of each Cycles render that a frame needs."""

import hashlib
from dataclasses import dataclass
from typing import Literal

# These values are hashed into seeds, so renaming one changes the rendered images.
RenderPurpose = Literal["guide", "keyframe", "gbuffers", "reference", "survey"]

MIN_GUIDE_SAMPLES = 4
GUIDE_SAMPLE_DIVISOR = 8  # the default ratio of a keyframe's samples to a guide's
GBUFFER_SAMPLE_COUNT = 8  # in paper mode; enough to antialias edges


@dataclass(frozen=True)
class RenderRequest:
    """The parameters of one Cycles render."""

    purpose: RenderPurpose
    sample_count: int
    seed: int
    denoise: bool
    sample_budget_scale: float = 1.0  # the fraction of the samples that the noise threshold and time limit allow


@dataclass(frozen=True)
class AdaptiveSampling:
    """The settings by which Cycles decides how many samples a pixel gets."""

    threshold: float  # the scene's noise threshold
    min_sample_count: int
    max_sample_count: int
    is_enabled: bool  # otherwise, each pixel gets `max_sample_count` samples


def get_default_guide_samples(keyframe_sample_count: int, divisor: int = GUIDE_SAMPLE_DIVISOR) -> int:
    """Return the automatic sample count of a guide that has 1 / `divisor` of a keyframe's samples."""
    return keyframe_sample_count if divisor == 1 else max(MIN_GUIDE_SAMPLES, keyframe_sample_count // divisor)


def compute_render_seed(user_seed: int, frame_number: int, purpose: RenderPurpose) -> int:
    """Derive an independent Cycles seed for each frame and purpose.

    With a shared seed and a static camera, neighbor frames would have identical noise and add no information.
    """
    digest = hashlib.sha256(f"{user_seed} {frame_number} {purpose}".encode()).digest()
    return int.from_bytes(digest[:4], "big") >> 1  # Cycles' seed is a signed 32-bit integer


def build_guide_request(sample_count: int, user_seed: int, frame_number: int, *, denoise: bool) -> RenderRequest:
    """Return the request for a frame's guide. If `sample_count` is 0 (paper mode), request only its G-buffers."""
    if sample_count == 0:
        seed = compute_render_seed(user_seed, frame_number, "gbuffers")
        return RenderRequest("gbuffers", GBUFFER_SAMPLE_COUNT, seed, denoise=False)
    return RenderRequest("guide", sample_count, compute_render_seed(user_seed, frame_number, "guide"), denoise)


def build_keyframe_request(sample_count: int, user_seed: int, frame_number: int) -> RenderRequest:
    """Return the request for a denoised keyframe."""
    seed = compute_render_seed(user_seed, frame_number, "keyframe")
    return RenderRequest("keyframe", sample_count, seed, denoise=True)

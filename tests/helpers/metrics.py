"""Image comparison for tests, without bpy."""

import numpy as np

from renderflow.core.common.color import error_to_psnr, to_finite_tensor
from renderflow.training.common.metrics import to_display_srgb


def compute_psnr(image, reference):
    """Return the display-referred PSNR in dB of a scene-linear (C, H, W) `image`, exposed for `reference`."""
    image, reference = (to_finite_tensor(np.asarray(pixels)) for pixels in (image, reference))
    return error_to_psnr(to_display_srgb(image, reference) - to_display_srgb(reference, reference))

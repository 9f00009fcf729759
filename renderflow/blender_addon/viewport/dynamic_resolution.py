"""Select the network's resolution so that it holds a target frame rate. Sizes are (width, height), in pixels."""

RESOLUTION_DIVISORS = (1, 1.5, 2, 3, 4, 6, 8)
MIN_DIMENSION = 48  # stop dividing below this: a frame of under about 32 pixels a side takes no less time
HYSTERESIS = 0.8  # a higher resolution must fit in this fraction of the frame time, or the resolution would oscillate
INITIAL_SECONDS_PER_PIXEL = 5e-7
SMOOTHING_FACTOR = 0.25  # of the exponential moving averages
MAX_SLOWDOWN = 3  # limits the effect of one slow frame, such as the first at a new size


class DynamicResolutionController:
    """Estimate the inference time per pixel, and select the largest size that fits in a frame."""

    def __init__(self) -> None:
        self.frame_seconds = 0.0  # the moving average of the recorded frames; 0 before the first
        self._seconds_per_pixel = INITIAL_SECONDS_PER_PIXEL
        self._divisor = 1.0

    def estimate_seconds(self, size: tuple[int, int]) -> float:
        return self._seconds_per_pixel * size[0] * size[1]

    def select_size(self, full_size: tuple[int, int], target_fps: float) -> tuple[int, int]:
        """Return `full_size` over the smallest divisor that reaches `target_fps`, or over the largest useful one."""
        for divisor in RESOLUTION_DIVISORS:
            size = round(full_size[0] / divisor), round(full_size[1] / divisor)
            budget_seconds = (HYSTERESIS if divisor < self._divisor else 1) / target_fps
            if self.estimate_seconds(size) <= budget_seconds or min(size) < MIN_DIMENSION:
                break
        self._divisor = divisor
        return size

    def record_frame(self, size: tuple[int, int], seconds: float) -> None:
        """Update the estimates with a frame of `size` that took `seconds`."""
        seconds_per_pixel = min(seconds / (size[0] * size[1]), MAX_SLOWDOWN * self._seconds_per_pixel)
        self._seconds_per_pixel += SMOOTHING_FACTOR * (seconds_per_pixel - self._seconds_per_pixel)
        self.frame_seconds += (SMOOTHING_FACTOR if self.frame_seconds else 1) * (seconds - self.frame_seconds)

"""Validation of a group of photos, and their registration to the first one."""

from collections.abc import Iterable, Sequence

from torch import Tensor

from ....errors import RenderFlowError
from ....limits import MAX_LIGHT_PHOTO_COUNT, MAX_LIGHT_PHOTO_PIXELS, MIN_LIGHT_PHOTO_COUNT
from ..photo import Photo, make_thumbnail
from ..rectification import Point, rectify_perspective
from .alignment import MAX_COARSEST_DIMENSION, estimate_transforms, warp_image

MIN_EXTENT = 32  # pixels
MIN_MATCHED_SHARE = 0.15  # of a photo's patches
CERTAIN_MATCHED_SHARE = 0.6
MIN_ROTATION_GAIN = 0.4


def validate_photo_count(photo_count: int) -> None:
    if not MIN_LIGHT_PHOTO_COUNT <= photo_count <= MAX_LIGHT_PHOTO_COUNT:
        raise RenderFlowError(
            f"multi-light needs {MIN_LIGHT_PHOTO_COUNT} to {MAX_LIGHT_PHOTO_COUNT} different photos, got {photo_count}"
        )


def validate_photo_sizes(names: Sequence[str], sizes: Sequence[tuple[int, int]]) -> None:
    """Raise RenderFlowError unless photos with `sizes`, each a width and a height, can form a group."""
    validate_photo_count(len(sizes))
    first_width, first_height = sizes[0]
    for name, (width, height) in zip(names, sizes, strict=True):
        if sorted((width, height)) != sorted(sizes[0]):
            raise RenderFlowError(
                f"{name} is {width}x{height}, but {names[0]} is {first_width}x{first_height}: "
                "multi-light needs photos of one size"
            )
    if first_width * first_height * len(sizes) > MAX_LIGHT_PHOTO_PIXELS:
        raise RenderFlowError(
            f"{len(sizes)} photos of {first_width}x{first_height} are over the multi-light limit of "
            f"{MAX_LIGHT_PHOTO_PIXELS // 10**6} megapixels in total"
        )
    _validate_extent(first_width, first_height)


def register_photos(photos: Iterable[Photo], corners: Sequence[Point] | None) -> tuple[list[Tensor], Tensor | None]:
    """Return the exposed (3, H, W) color of each of `photos` in the first one's view, and the first one's alpha.

    `corners` are in the first photo. `photos` may be a generator, so that only one copy of each is in memory.
    """
    colors: list[Tensor] = []
    alpha = None
    for photo in photos:
        alpha = alpha if colors else photo.alpha
        colors.append(photo.normalize_exposure())
    names = [f"photo {index + 1}" for index in range(len(colors))]
    validate_photo_sizes(names, [(color.shape[2], color.shape[1]) for color in colors])
    reference = make_thumbnail(colors[0], MAX_COARSEST_DIMENSION)
    for index in range(1, len(colors)):
        colors[index] = _match_orientation(colors[index], reference)
    transforms, matched_shares = estimate_transforms(colors)
    # Two photos may share no feature, such as ridges that are lit along and across, so a chain of matches suffices.
    path_counts = (matched_shares >= MIN_MATCHED_SHARE).float().matrix_power(len(colors))[0]
    for name, path_count in zip(names, path_counts, strict=True):
        if not path_count:
            raise RenderFlowError(f"{name} does not line up with {names[0]}: keep the camera still, and move the light")
    for index, transform in enumerate(transforms):
        photo = Photo(warp_image(colors[index], transform), None if index else alpha)
        photo = rectify_perspective(photo, corners) if corners else photo
        colors[index], alpha = photo.color, alpha if index else photo.alpha
    _validate_extent(colors[0].shape[2], colors[0].shape[1])
    return colors, alpha


def _validate_extent(width: int, height: int) -> None:
    if min(width, height) < MIN_EXTENT:
        raise RenderFlowError(f"multi-light needs at least {MIN_EXTENT}x{MIN_EXTENT} pixels, got {width}x{height}")


def _match_orientation(color: Tensor, reference: Tensor) -> Tensor:
    """Rotate `color` by right angles to match the thumbnail `reference`.

    A camera that points straight down cannot sense which side is up, so its EXIF orientation changes between photos.
    """
    thumbnail, matched_shares = make_thumbnail(color, MAX_COARSEST_DIMENSION), {}
    for turn_count in range(4):
        if (rotated_thumbnail := thumbnail.rot90(turn_count, (1, 2))).shape == reference.shape:
            matched_shares[turn_count] = float(estimate_transforms([reference, rotated_thumbnail])[1][0, 1])
            if matched_shares[turn_count] >= CERTAIN_MATCHED_SHARE:
                break
    turn_count = max(matched_shares, key=matched_shares.__getitem__)
    # Without a clear winner, the orientation is kept: a symmetric pattern also matches when it is rotated.
    if matched_shares[turn_count] < matched_shares[min(matched_shares)] + MIN_ROTATION_GAIN:
        turn_count = min(matched_shares)
    return color.rot90(turn_count, (1, 2)).contiguous() if turn_count else color

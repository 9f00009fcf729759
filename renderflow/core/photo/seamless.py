"""Making texture maps tile seamlessly without changing their size."""

from collections.abc import Sequence
from itertools import chain, pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...models.modules.image_ops import RGB, apply_box_blur
from ..common.geometry import resize_image
from .smooth_fields import apply_gaussian_blur

MARGIN_FRACTION = 1 / 8  # of the width or height: the margin that may be replaced at each border
MIN_EXTENT = 8  # pixels; a smaller width or height is not blended
MAX_SEARCH_SIZE = 512  # pixels
HIGH_PASS_RADIUS_DIVISOR = 8  # of the search image's width
MIN_KEPT_FRACTION = 0.6  # of the width or height, when it is cropped to a whole number of periods
# Costs are relative to that of matching unrelated strips, which is 1.
CROPPING_COST = 0.12
CROPPED_FRACTION_COST = 0.4
EDGE_COST = 0.1
FEATHER_WIDTH = 0.12  # margins
TONE_BLUR_SIGMA = 0.5  # margins
MAX_BORDER_RATIO = 0.6  # well below 1, since integrating the gradients restores part of their discontinuity


def make_seamless(maps: Sequence[Tensor], height_map: Tensor) -> None:
    """Make (C, H, W) `maps` tileable in place. The first starts with linear RGB. The `height_map` changes too.

    Along each axis, a periodic pattern is cropped to a whole number of periods, and stretched back to the full size.
    The border is then covered with the interior strip that matches both margins best. The strip is cut out along the
    paths of least difference (Efros and Freeman 2001), so joints and outlines are not faded by blending.
    """
    for images in ([*maps, height_map], [image.mT for image in (*maps, height_map)]):
        width = images[0].shape[2]
        if width < MIN_EXTENT:
            continue
        margin = max(int(width * MARGIN_FRACTION), 2)
        tile_width, cut_column = _find_tile(images[0], images[-1], margin)
        _cover_border([image[..., :tile_width] for image in images], cut_column, margin)
        if tile_width < width:
            for channel in chain(*images):
                channel.copy_(_stretch_tile(channel[:, :tile_width], width))
    for image in maps:  # the step across a border now comes from the interior, but it may be a large one
        limit_border_discontinuity(image, MAX_BORDER_RATIO)


def limit_border_discontinuity(maps: Tensor, max_ratio: float) -> None:
    """Limit the mean step between opposite borders of (C, H, W) `maps` to `max_ratio` of the interior's, in place."""
    for channel in (*maps, *maps.mT):
        if channel.shape[1] > 1:
            border_step = channel[:, 0] - channel[:, -1]
            max_step = max_ratio * _compute_column_steps(channel).mean()
            excess_fraction = (1 - max_step / (border_step.abs().mean() + 1e-12)).clamp(min=0)
            channel[:, 0] -= excess_fraction / 2 * border_step
            channel[:, -1] += excess_fraction / 2 * border_step


def _compute_column_steps(channel: Tensor) -> Tensor:
    """Return the (W - 1,) mean absolute differences of adjacent columns of an (H, W) `channel`, on a subset of rows."""
    return channel[:: max(len(channel) // MAX_SEARCH_SIZE, 1)].diff(dim=1).abs().mean(0)


def _compute_matching_features(maps: Tensor, height_map: Tensor) -> Tensor:
    """Return (2, h, w) brightness and height: downscaled, high-pass filtered along x, and with unit variance."""
    size = min(maps.shape[1], MAX_SEARCH_SIZE), min(maps.shape[2], MAX_SEARCH_SIZE)
    brightness = resize_image(maps[RGB], size).clamp(min=0).sqrt().mean(0, keepdim=True)
    features = torch.cat([brightness, resize_image(height_map, size)])
    radius = size[1] // HIGH_PASS_RADIUS_DIVISOR
    features = features - F.avg_pool2d(features, (1, 2 * radius + 1), 1, (0, radius), count_include_pad=False)
    return features / (features.std((1, 2), keepdim=True) + 1e-6)


def _find_tile(maps: Tensor, height_map: Tensor, margin: int) -> tuple[int, int]:
    """Return the width to crop to, and the center of the interior strip that best matches the margins of that crop.

    That column becomes the left border, and the one before it the right border. Both halves of a strip match only if
    the width is a whole number of periods, so this search finds the period, or a repeat of irregular courses.
    """
    columns = _compute_matching_features(maps, height_map).flatten(0, 1)
    width, search_width = maps.shape[2], columns.shape[1]
    search_margin = max(margin * search_width // width, 1)

    # strip_costs[i, j] compares the strips of `search_margin` columns that start at i and at j.
    start_count = search_width - search_margin + 1
    gram_matrix = columns.T @ columns
    correlations = gram_matrix.as_strided(
        (start_count, start_count, search_margin), (search_width, 1, search_width + 1)
    ).sum(2)
    energies = correlations.diagonal()
    strip_costs = 1 - 2 * correlations / (energies[:, None] + energies + 1e-3 * energies.mean() + 1e-9)

    widths = torch.arange(search_width, int(MIN_KEPT_FRACTION * search_width), -1)[:, None]
    cuts = torch.arange(search_margin, start_count)
    costs = (strip_costs[0, cuts] + strip_costs[widths - search_margin, cuts - search_margin]) / 2
    costs += CROPPING_COST * (widths < search_width) + CROPPED_FRACTION_COST * (1 - widths / search_width)
    full_widths, full_cuts = ((positions * width / search_width).round().long() for positions in (widths, cuts))

    # Penalize a cut through an edge that is stronger than average in any channel.
    column_steps = torch.stack([_compute_column_steps(channel) for channel in maps])
    edge_strength = (column_steps / (column_steps.mean(1, keepdim=True) + 1e-9)).amax(0)
    costs += EDGE_COST * (edge_strength[full_cuts - 1] - 1).clamp(0, 3)
    is_interior = (full_cuts >= margin) & (full_cuts <= full_widths - margin)
    width_index, cut_index = divmod(int(costs.where(is_interior, torch.inf).argmin()), len(cuts))
    return int(full_widths[width_index]), int(full_cuts[cut_index])


def _cover_border(images: Sequence[Tensor], cut_column: int, margin: int) -> None:
    """Paste the strip around `cut_column` over the right and left margins of `images`, in place.

    Only the first and the last of them select the cut.
    """
    _, height, width = images[0].shape
    margin_columns, strip_columns = (
        torch.arange(-margin, margin) % width,
        slice(cut_column - margin, cut_column + margin),
    )
    search_margin = max(min(margin, round(MAX_SEARCH_SIZE * MARGIN_FRACTION)), 1)
    search_size = min(height, MAX_SEARCH_SIZE), 2 * search_margin
    strips = torch.cat([image[..., strip_columns] for image in images])
    margins = torch.cat([image[..., margin_columns] for image in images])
    differences = resize_image(strips - margins, search_size)

    # Each margin gradually takes the strip's tone, so that only detail differs along the cut.
    border_proximity = 1 - (torch.arange(-margin, margin) + 0.5).abs() / margin
    tone_differences = [apply_gaussian_blur(half, TONE_BLUR_SIGMA * search_margin) for half in differences.chunk(2, 2)]
    tone_difference = torch.cat(tone_differences, 2)
    scales = resize_image(strips, search_size).std((1, 2), keepdim=True) + 1e-2
    channel_costs = ((differences - tone_difference) / scales).square()
    costs = apply_box_blur(channel_costs[: len(images[0])].sum(0, keepdim=True) + channel_costs[-1])[0]
    right_costs, left_costs = costs.chunk(2, 1)
    cut_proximities = torch.stack([_find_cheapest_path(right_costs), _find_cheapest_path(left_costs.flip(1))], 1)
    cut_proximities = resize_image(cut_proximities[None], (height, 2))[0].repeat_interleave(margin, 1)
    strip_weight = ((border_proximity - cut_proximities) / FEATHER_WIDTH + 0.5).clamp_(0, 1)
    for channel, strip, old_margins, tone in zip(chain(*images), strips, margins, tone_difference, strict=True):
        tone_offset = torch.cat([resize_image(half[None], (height, margin))[0] for half in tone.chunk(2, 1)], 1)
        strip = strip - tone_offset * (1 - border_proximity)
        blend = old_margins.addcmul(tone_offset, border_proximity).lerp_(strip, strip_weight)
        channel[:, margin_columns] = blend.clamp_(*torch.aminmax(channel))


def _find_cheapest_path(costs: Tensor) -> Tensor:
    """Return the (H,) positions in (0, 1) of the cheapest connected path down (H, W) `costs`.

    It ends in its first column, so an image that already tiles vertically still does.
    """
    row_count, column_count = costs.shape
    inset = int(FEATHER_WIDTH * column_count)  # leaves room for the feather
    totals = np.pad(costs[:, inset : column_count - inset].numpy(), ((0, 0), (1, 1)), constant_values=np.inf)
    column = int((totals[0] + totals[-1]).argmin())
    totals[0] = np.where(np.arange(totals.shape[1]) == column, 0, np.inf)
    for previous_row, row in pairwise(totals):
        row[1:-1] += np.minimum(np.minimum(previous_row[:-2], previous_row[2:]), previous_row[1:-1])
    path = [column]
    for row_index in reversed(range(row_count - 1)):
        column += int(totals[row_index, column - 1 : column + 2].argmin()) - 1
        path.append(column)
    return (torch.tensor(path[::-1]) + inset - 0.5) / column_count


def _stretch_tile(channel: Tensor, width: int) -> Tensor:
    """Resample an (H, w) `channel` that tiles horizontally to `width` columns, with a Catmull-Rom filter."""
    tile_width = channel.shape[1]
    positions = (torch.arange(width) + 0.5) * tile_width / width - 0.5
    columns, stretched_columns = channel.T.contiguous(), torch.zeros(width, len(channel))
    for tap in range(-1, 3):
        indices = positions.floor().long() + tap
        distances = (indices - positions).abs()
        inner_weights = (1.5 * distances - 2.5) * distances.square() + 1
        outer_weights = -0.5 * (distances - 1) * (distances - 2).square()
        weights = torch.where(distances < 1, inner_weights, outer_weights)
        stretched_columns.addcmul_(columns[indices % tile_width], weights[:, None])
    return stretched_columns.clamp_(*torch.aminmax(columns)).T

"""Procedural height maps of masonry, stones, debris, cloth, rock and embossed metal. Lengths are in texels."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..scenes.builder import SceneBuilder

CELL_ID_STRIDE = 97  # combines two grid coordinates into one cell ID
HASH_TABLE_SIZE = 4099  # prime
MAX_DEBRIS_COUNT = 1200


class Pattern(NamedTuple):
    """Three (N, N) maps."""

    height: Tensor
    cell_id: Tensor  # integer-valued: identifies the brick, stone or thread
    gap_mask: Tensor  # from 0 to 1: mortar, soil or a hole


class PatternGenerator:
    """Draws (N, N) patterns, where N is `resolution`. It also uses torch's global generator, which the caller seeds."""

    def __init__(self, builder: SceneBuilder, resolution: int) -> None:
        self.builder = builder
        self.resolution = resolution

    def sample_noise(self, wavelength: float, falloff: float = 2.0, anisotropy: float = 1.0) -> Tensor:
        """Draw (N, N) Gaussian noise with unit variance, stretched along x by `anisotropy`.

        Below `wavelength`, amplitude decreases with frequency to the power `falloff`.
        """
        frequency_y = torch.fft.fftfreq(self.resolution)[:, None]
        frequency_x = torch.fft.rfftfreq(self.resolution) * anisotropy
        amplitude = (1 + (frequency_y**2 + frequency_x**2) * wavelength**2) ** (-falloff / 2)
        noise = torch.fft.irfft2(torch.fft.rfft2(torch.randn(self.resolution, self.resolution)) * amplitude)
        return (noise - noise.mean()) / noise.std()

    def sample_masonry(self) -> Pattern:
        """Draw rows of bricks, tiles, planks or shingles."""
        builder, rng = self.builder, self.builder.rng
        row_height = builder.sample_log_uniform(7, 80)
        cell_length = row_height * rng.choice((1, 1, 2, 3, 3, 12))
        x, y = self._sample_coordinates(row_height, warp_amplitude=row_height * rng.choice((0, 0.005, 0.02, 0.06)))
        row = (y / row_height).floor()
        row_offset = rng.choice((0, row / 2, row / 2, sample_per_cell(row)))
        column = x / cell_length + row_offset
        length_variation = rng.choice((0, 0, 0.25))
        column = column + length_variation * torch.sin(column * 2.3 + 9 * sample_per_cell(row))
        cell_id = row * CELL_ID_STRIDE + column.floor()
        u, v = column % 1 - 0.5, y / row_height % 1 - 0.5
        edge_distance = -torch.logaddexp((u.abs() - 0.5) * cell_length, (v.abs() - 0.5) * row_height)
        slope_u = sample_per_cell(cell_id) - 0.5
        slope_v = sample_per_cell(cell_id) - rng.choice((0.5, 0.5, 2))  # 2 tilts all cells one way, like shingles
        tilt = slope_u * u * row_height + slope_v * v * row_height
        return self._extrude_cells(edge_distance, cell_id, tilt * rng.choice((0, 0.05, 0.15)), row_height)

    def sample_stones(self) -> Pattern:
        """Draw Voronoi cells: cobblestones, cracked mud, leather or rock facets."""
        builder, rng = self.builder, self.builder.rng
        cell_size, anisotropy = builder.sample_log_uniform(7, 70), rng.choice((1, 1, 1.5, 3))
        x, y = self._sample_coordinates(cell_size, warp_amplitude=cell_size * rng.choice((0, 0.04, 0.1)))
        position = torch.stack([x / anisotropy, y]) / cell_size
        neighbor_steps = torch.cartesian_prod(torch.arange(-1, 2), torch.arange(-1, 2))[..., None, None]
        neighbor_cells = position.floor() + neighbor_steps  # (9, 2, N, N)
        neighbor_x, neighbor_y = neighbor_cells.unbind(1)
        neighbor_ids = neighbor_x + CELL_ID_STRIDE * neighbor_y
        site_jitter = torch.stack([sample_per_cell(neighbor_ids), sample_per_cell(neighbor_ids)], 1)
        site_offsets = (position - neighbor_cells - site_jitter) * cell_size
        distances, site_indices = torch.hypot(*site_offsets.unbind(1)).topk(3, 0, largest=False)
        nearest_index = site_indices[:1]
        cell_id = neighbor_ids.gather(0, nearest_index)[0]
        offset_x, offset_y = site_offsets.gather(0, nearest_index[:, None].expand(1, 2, -1, -1))[0]
        corner_radius = cell_size * builder.sample_log_uniform(0.01, 0.15)
        edge_distance = -((distances[0] - distances[1:]) / (2 * corner_radius)).logsumexp(0) * corner_radius
        tilt = (sample_per_cell(cell_id) - 0.5) * offset_x + (sample_per_cell(cell_id) - 0.5) * offset_y
        return self._extrude_cells(edge_distance, cell_id, tilt * rng.choice((0.1, 0.3, 0.8)), cell_size)

    def sample_debris(self) -> Pattern:
        """Draw overlapping particles: pebbles, gravel, leaves, straw or grass."""
        builder, rng = self.builder, self.builder.rng
        aspect_ratio = rng.choice((1.3, 1.3, 1.6, 2.5, 8, 16))
        base_radius = builder.sample_log_uniform(2.2, 18) / aspect_ratio**0.4
        height_scale = builder.sample_log_uniform(0.25, 0.9)
        height = self.sample_noise(wavelength=20) * 0.3
        cell_id = torch.zeros_like(height)
        x, y = self._sample_coordinates(3 * base_radius * aspect_ratio, base_radius * rng.uniform(0, 0.3))
        angle_deviation, is_faceted = rng.choice((0.4, 3, 3)), builder.sample_bool(0.4)
        density = builder.sample_log_uniform(0.06, 1)
        particle_count = 1 + min(int(self.resolution**2 / (base_radius**2 * aspect_ratio) * density), MAX_DEBRIS_COUNT)
        for particle_id in range(1, particle_count + 1):
            radius, angle = base_radius * builder.sample_log_uniform(0.5, 1.4), rng.gauss(1.5, angle_deviation)
            row, column = rng.randrange(self.resolution), rng.randrange(self.resolution)
            extent = int(radius * aspect_ratio + base_radius) + 1
            window = slice(max(row - extent, 0), row + extent), slice(max(column - extent, 0), column + extent)
            offset_x, offset_y = (x[window] - x[row, column]) / radius, (y[window] - y[row, column]) / radius
            u = (offset_x * math.cos(angle) + offset_y * math.sin(angle)) / aspect_ratio
            v = offset_y * math.cos(angle) - offset_x * math.sin(angle)
            interior = 1 - (u.abs().maximum((v + u / 3).abs()) if is_faceted else u**2 + v**2)  # positive inside
            profile = (2 * interior).clamp(max=1) if is_faceted else interior.clamp(min=0).sqrt()
            tilted_profile = profile + rng.gauss(0, 0.3) * u + rng.gauss(0, 0.3) * v
            stacking_offset = 1.5 * particle_id / particle_count
            particle_height = radius * height_scale * (tilted_profile + stacking_offset)
            is_visible = (interior > 0) & (particle_height > height[window])
            height[window] = particle_height.where(is_visible, height[window])
            cell_id[window] = cell_id[window].masked_fill(is_visible, particle_id)
        return Pattern(height, cell_id, (cell_id == 0).float())

    def sample_cloth(self) -> Pattern:
        """Draw a plain, twill or basket weave, whose cell IDs form stripes."""
        builder, rng = self.builder, self.builder.rng
        thread_width = builder.sample_log_uniform(2.2, 16)
        x, y = self._sample_coordinates(4 * thread_width, warp_amplitude=thread_width * rng.uniform(0, 0.2))
        x, y = x / thread_width, y / thread_width
        float_length = rng.choice((1, 1, 2, 3))  # the number of threads that a thread passes over
        profile_exponent = rng.uniform(0.3, 1)
        stripe_width = rng.choice((1, 4, 9, 999))
        warp = (math.pi * x).sin().abs() ** profile_exponent + 0.6 * (math.pi * (y + x.floor()) / float_length).sin()
        weft = (math.pi * y).sin().abs() ** profile_exponent - 0.6 * (math.pi * (x + y.floor()) / float_length).sin()
        height = warp.maximum(weft)
        warp_id, weft_id = (x / stripe_width).floor() % 3, (y / stripe_width).floor() % 3 + rng.choice((0, 3))
        return Pattern(
            height=height * thread_width * builder.sample_log_uniform(0.08, 0.35),
            cell_id=torch.where(warp > weft, warp_id, weft_id),
            gap_mask=(0.3 - height).clamp(0, 1),
        )

    def sample_rock(self) -> Pattern:
        """Draw shaped noise: rock, plaster, sand, bark or strata."""
        builder, rng = self.builder, self.builder.rng
        wavelength, anisotropy = builder.sample_log_uniform(8, 150), rng.choice((1, 1, 1, 3, 8))
        noise = self.sample_noise(wavelength, falloff=rng.uniform(1.9, 3.5), anisotropy=anisotropy)
        stratum = (1.5 * noise).floor()
        terraces = stratum + ((1.5 * noise - stratum) * 4).clamp(max=1)
        height = rng.choice((noise, noise, noise.abs(), -noise.abs(), terraces, noise.clamp(max=-0.8), noise.tanh()))
        height = scale_to_slope(height, rms_slope=builder.sample_log_uniform(0.08, 0.7))
        gap_level = height.quantile(rng.uniform(0, 0.3))
        gap_mask = ((gap_level - height) / height.std() * 3).clamp(0, 1)
        return Pattern(height, stratum * builder.sample_bool(0.3), gap_mask)

    def sample_embossed_metal(self) -> Pattern:
        """Draw a regular grid of ribs, studs, holes or treads."""
        builder, rng = self.builder, self.builder.rng
        pitch = builder.sample_log_uniform(6, 50)
        x, y = self._sample_coordinates(pitch, warp_amplitude=0)
        x, y = x / pitch, y / pitch
        checker_sign = 1 - 2 * ((x.floor() + y.floor()) % 2)
        u, v = x % 1 - 0.5, (y % 1 - 0.5) * checker_sign
        rib_distance, stud_distance, tread_distance = v.abs(), u.hypot(v), (2 * (u + v)).hypot((u - v) / 2)
        distance = rng.choice((rib_distance, stud_distance, tread_distance))
        radius, edge_width = rng.uniform(0.2, 0.5), builder.sample_log_uniform(0.06, 0.5)
        feature_mask = ((radius - distance) / edge_width).clamp(0, 1)
        sign, relative_height = rng.choice((-1, -1, 1)), builder.sample_log_uniform(0.015, 0.1)
        height = (feature_mask * math.pi).cos() * sign * pitch * relative_height
        return Pattern(height, torch.zeros_like(x), feature_mask * builder.sample_bool(0.3))

    def _sample_coordinates(self, feature_size: float, warp_amplitude: float) -> tuple[Tensor, Tensor]:
        """Return (N, N) x and y coordinates with a random origin, warped by noise at twice `feature_size`."""
        rows, columns = (torch.arange(self.resolution) + self.builder.rng.uniform(0, 300) for _ in range(2))
        y, x = torch.meshgrid(rows, columns, indexing="ij")
        warp_x, warp_y = (self.sample_noise(2 * feature_size, falloff=3) for _ in range(2))
        return x + warp_amplitude * warp_x, y + warp_amplitude * warp_y

    def _extrude_cells(self, edge_distance: Tensor, cell_id: Tensor, tilt: Tensor, cell_size: float) -> Pattern:
        """Raise beveled cells, separated by gaps, from the (N, N) distance to each cell's edge."""
        builder = self.builder
        gap_half_width = cell_size * builder.sample_log_uniform(0.005, 0.1)
        edge_noise = self.sample_noise(wavelength=8) * cell_size * builder.sample_log_uniform(0.001, 0.02)
        edge_distance = edge_distance - gap_half_width + edge_noise
        bevel_width = max(cell_size * builder.sample_log_uniform(0.02, 0.4), 1)
        mean_height = bevel_width * builder.sample_log_uniform(0.25, 1.3)
        height_variation = (sample_per_cell(cell_id) - 0.5) * builder.rng.choice((0.1, 0.5, 1))
        top_height = mean_height * (1 + height_variation) + tilt
        bevel_profile = 1 - (1 - (edge_distance / bevel_width).clamp(0, 1)) ** 2
        return Pattern(top_height * bevel_profile, cell_id, (0.5 - edge_distance).clamp(0, 1))


def sample_per_cell(cell_id: Tensor) -> Tensor:
    """Draw a new value in [0, 1) for each distinct ID, and return them in the shape of `cell_id`."""
    return torch.rand(HASH_TABLE_SIZE)[cell_id.long() % HASH_TABLE_SIZE]


def scale_to_slope(height: Tensor, rms_slope: float) -> Tensor:
    """Scale an (N, N) height map so that the root mean square of its gradient is `rms_slope`."""
    return height * rms_slope / (height.diff(dim=0).std().hypot(height.diff(dim=1).std()) + 1e-6)


def blur_plane(plane: Tensor, radius: int) -> Tensor:
    """Apply a box blur to an (H, W) map."""
    return F.avg_pool2d(plane[None], 2 * radius + 1, stride=1, padding=radius, count_include_pad=False)[0]

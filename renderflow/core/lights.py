"""Light rigs for relighting: weighted sums of the basis lights, and their fit to a light setup or an HDRI."""

import math
from functools import lru_cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import RenderFlowError
from ..models.devices import CPU
from ..models.relight.light_basis import (
    AMBIENT_INDEX,
    AMBIENT_RADIANCE,
    BASIS_DIAMETERS,
    BASIS_DIRECTIONS,
    BASIS_LIGHTS,
    IS_AMBIENT,
    IS_HARD,
    DiskLight,
)
from ..models.relight.light_setup import MAX_ANGULAR_DIAMETER, LightSetup
from ..models.relight.shading import compute_basis_shading, compute_disk_shading, compute_rec709_luminance
from .shading.environment import compute_texel_directions, extract_suns

MIN_CHANNEL_FRACTION = 1e-3  # of a rig's total weight; avoids dividing by zero for a saturated color

# The rotation of a camera that faces the center of an HDRI: the columns are its axes in world space.
CENTERED_CAMERA_TO_WORLD = ((0.0, 0.0, -1.0), (-1.0, 0.0, 0.0), (0.0, 1.0, 0.0))
FIT_WORLD_SIZE = (64, 128)
FIT_NORMAL_GRID_SIZE = (12, 24)
MIN_FIT_NORMAL_Z = -0.3  # normals that face further away from the camera have no weight in the fit
WORLD_FIT_ITERATION_COUNT = 400
LIGHT_FIT_ITERATION_COUNT = 30
FIT_DIRECTION_SHARPNESS = 8  # per unit of the cosine
FIT_DIAMETER_SCALE = 20  # degrees
# Many weights fit about equally well, and the solver converges near its initial value.
# So the sky starts from the ambient light, and the suns from the hard lights.
INITIAL_SKY_WEIGHTS = IS_AMBIENT + 0.02 * ~IS_HARD
INITIAL_SUN_WEIGHTS = IS_HARD + 0.1 * ~IS_AMBIENT


class LightRig(NamedTuple):
    """The target light of relighting. If all `weights` are zero, the photo keeps its shading."""

    weights: Tensor  # (L, 3): linear RGB per basis light; only the proportions matter
    brightness: Tensor  # (3,): linear RGB of the result, relative to the photo
    has_blinds: bool = False  # the hard lights shine through window blinds
    has_haze: bool = False  # the hard lights form visible shafts
    prompt_embedding: Tensor | None = None  # for a relighter that was trained on a user's prompts
    exact_lights: tuple[tuple[DiskLight, Tensor], ...] = ()  # those that `weights` approximate, each with (3,) RGB
    is_unlit: bool = False  # the photo's shading is removed; `weights` are zero

    @property
    def is_uniform(self) -> bool:
        """Whether the rig only tints or dims a photo, which needs no network."""
        return not (self.weights.any() or self.is_unlit or self.prompt_embedding is not None)

    @property
    def ambient_weight(self) -> Tensor:
        """The (3,) RGB weight of the ambient light."""
        return self.weights[AMBIENT_INDEX]

    @property
    def key_to_fill_ratio(self) -> float:
        """The irradiance of all directional lights, over that of the ambient light."""
        ambient_weight = float(self.ambient_weight.mean())
        return (1 - ambient_weight) / (AMBIENT_RADIANCE * ambient_weight + 1e-6)

    def list_disk_lights(self) -> list[tuple[DiskLight, Tensor]]:
        """Return each directional light with its (3,) RGB weight: `exact_lights`, or else the basis lights."""
        basis_lights = zip(BASIS_LIGHTS.values(), self.weights * ~IS_AMBIENT[:, None], strict=True)
        return [(light, weight) for light, weight in self.exact_lights or basis_lights if weight.any()]


def normalize_light_rig(
    weights: Tensor, intensity: float = 1, *, has_blinds: bool = False, has_haze: bool = False
) -> LightRig:
    """Build a rig from (L, 3) `weights`, scaled to sum to 1 in each channel.

    Their overall color goes into `brightness`, whose luminance is `intensity`, so the network need not learn it.
    """
    total_color = _compute_total_color(weights)
    brightness = intensity * total_color / compute_rec709_luminance(total_color[:, None, None]).squeeze()
    return LightRig(weights / total_color, brightness, has_blinds, has_haze)


def build_neutral_rig() -> LightRig:
    """Return the rig that leaves a photo unchanged."""
    return LightRig(torch.zeros(len(BASIS_LIGHTS), 3), torch.ones(3))


def build_light_rig(setup: LightSetup) -> LightRig:
    """Convert `setup` to a rig: its exact lights, and the basis weights that approximate them for the flow."""
    fill_weight = torch.tensor(setup.fill_color) / (AMBIENT_RADIANCE * setup.ratio)
    lights = [] if setup.is_unlit else setup.lights
    disk_lights = [DiskLight(light.azimuth, light.elevation, MAX_ANGULAR_DIAMETER * light.softness) for light in lights]
    colors = torch.tensor([[light.power * value for value in light.color] for light in lights]).view(-1, 3)
    weights = IS_AMBIENT[:, None] * fill_weight
    for disk_light, color in zip(disk_lights, colors, strict=True):
        weights += _fit_basis_weights(disk_light) * color
    if not weights.any():
        raise RenderFlowError("the lights and the fill are all black: no color has a channel above 0")
    rig = normalize_light_rig(weights, setup.intensity, has_blinds=setup.has_blinds, has_haze=setup.has_haze)
    if not lights:
        return build_neutral_rig()._replace(brightness=rig.brightness, is_unlit=setup.is_unlit)
    return rig._replace(exact_lights=tuple(zip(disk_lights, colors / _compute_total_color(weights), strict=True)))


def world_light(world: Tensor, to_world: Tensor) -> LightRig:
    """Fit the rig whose Lambertian shading best matches that of `world`, a linear (3, H, W) equirectangular HDRI.

    `to_world` is the camera's 3x3 rotation, from camera space to the HDRI's; see `turned_camera`.
    """
    world = F.adaptive_avg_pool2d(world.clamp(min=0), FIT_WORLD_SIZE)
    if not world.any():
        raise RenderFlowError("the world is black: no pixel has a radiance above 0")
    world /= world.mean()
    sky, _ = extract_suns(world, to_world)

    directions, solid_angles = (grid.flatten(1) for grid in compute_texel_directions(*FIT_WORLD_SIZE, world.device))
    normals, sample_weights = _build_fit_normals()
    transport_matrix = (directions.T @ to_world @ normals).clamp(min=0) * solid_angles.T / math.pi
    basis_shading = compute_basis_shading(normals[None, :, None])[0, :, 0]
    sky_weights, sun_weights = (
        solve_nnls(basis_shading, radiance.flatten(1) @ transport_matrix, sample_weights, initial_weights)
        for radiance, initial_weights in ((sky, INITIAL_SKY_WEIGHTS), (world - sky, INITIAL_SUN_WEIGHTS))
    )
    return normalize_light_rig(sky_weights + sun_weights)


def turned_camera(degrees: float) -> Tensor:
    """Return the 3x3 `to_world` of a level camera that faces `degrees` to the right of an HDRI's center."""
    sine, cosine = math.sin(math.radians(degrees)), math.cos(math.radians(degrees))
    return torch.tensor([[cosine, sine, 0], [-sine, cosine, 0], [0, 0, 1]]) @ torch.tensor(CENTERED_CAMERA_TO_WORLD)


def solve_nnls(
    basis: Tensor,
    targets: Tensor,
    sample_weights: Tensor,
    initial_solution: Tensor,
    iteration_count: int = WORLD_FIT_ITERATION_COUNT,
) -> Tensor:
    """Solve weighted non-negative least squares by multiplicative updates, and return the (L, C) coefficients.

    `basis` is (L, N), `targets` are (C, N), `sample_weights` are (1, N) and `initial_solution` is (L,), all
    non-negative. A coefficient that starts at zero stays there.
    """
    weighted_basis = basis * sample_weights
    gram_matrix, correlations = weighted_basis @ basis.T, weighted_basis @ targets.T
    solution = initial_solution[:, None].expand(-1, len(targets))
    for _ in range(iteration_count):
        solution = solution * correlations / (gram_matrix @ solution + 1e-12)
    return solution


@lru_cache(maxsize=256)
def _fit_basis_weights(light: DiskLight) -> Tensor:
    """Return the (L, 1) weights of the directional basis lights whose shading best matches that of `light`.

    The fit starts from the lights of similar direction and size.
    """
    normals, sample_weights = _build_fit_normals()
    size_difference = (BASIS_DIAMETERS - light.angular_diameter) / FIT_DIAMETER_SCALE
    similarity = FIT_DIRECTION_SHARPNESS * BASIS_DIRECTIONS @ torch.tensor(light.direction) - size_difference.abs()
    initial_weights = similarity.masked_fill(IS_AMBIENT, -math.inf).softmax(0)
    basis_shading, shading = (
        compute_disk_shading(normals[None, :, None], lights)[0, :, 0] for lights in (BASIS_LIGHTS.values(), [light])
    )
    return solve_nnls(basis_shading, shading, sample_weights, initial_weights, LIGHT_FIT_ITERATION_COUNT)


def _build_fit_normals() -> tuple[Tensor, Tensor]:
    """Return the (3, N) normals on which shading is fitted, and their (1, N) weights."""
    normals, normal_areas = (grid.flatten(1) for grid in compute_texel_directions(*FIT_NORMAL_GRID_SIZE, CPU))
    _, _, normal_z = normals
    return normals, normal_areas * (normal_z - MIN_FIT_NORMAL_Z).clamp(min=0)  # frontal surfaces fill most of a photo


def _compute_total_color(weights: Tensor) -> Tensor:
    return weights.sum(0).clamp(min=MIN_CHANNEL_FRACTION * float(weights.sum()))

"""Capture any world as an HDRI, with an extra render through a fisheye camera that points at the zenith.

Every render has the size of the render border. Of Cycles' panoramic cameras, only the polynomial fisheye can be
scaled and shifted so that the full sphere fits inside any border.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import bpy
import numpy as np

from mathutils import Matrix

from ..core.common.frame import RGB, WORLD_CAPTURE_SIZE, ChwArray
from .overrides import override_properties
from .session import CyclesSession

RAY_COUNT = 2**20  # stratified; about six of them hit the sun's disk
MAX_WORLD_SAMPLE_COUNT = 1024  # per pixel
MAX_FISHEYE_DIAMETER = 512  # pixels
FISHEYE_FOV = 2.2 * math.pi  # extends past the nadir, so that the pixels on the rim are fully covered
SENSOR_WIDTH = 36.0  # millimeters
CLIP_START, CLIP_END = 1e9, 2e9  # clips all geometry
PIXEL_FILTER_WIDTH = 1.5  # pixels
SUPERSAMPLING_FACTOR = 4  # per axis of the equirectangular map
# Light Path output -> the output that has, for a camera ray, the value that the key has for a diffuse ray.
DIFFUSE_RAY_SUBSTITUTES = {"Is Camera Ray": "Is Shadow Ray", "Is Diffuse Ray": "Is Camera Ray"}


def capture_world(session: CyclesSession) -> ChwArray:
    """Return the world as a (3, 128, 256) equirectangular map of scene-linear radiance, in world space."""
    pixel_height = session.render_settings.pixel_aspect_y / session.render_settings.pixel_aspect_x  # in pixel widths
    radius = min(session.width, session.height * pixel_height, MAX_FISHEYE_DIAMETER) / 2
    sample_count = min(math.ceil(RAY_COUNT / (math.pi * radius**2)), MAX_WORLD_SAMPLE_COUNT)
    fisheye_settings = _compute_fisheye_settings(session, radius)
    camera, scene = session.camera, session.scene
    original_pose = camera.matrix_world.copy()
    with (
        _treat_camera_rays_as_diffuse(session),
        override_properties(lambda: camera.data, **fisheye_settings),
        override_properties(lambda: camera.data.dof, use_dof=False),
        override_properties(lambda: scene.render, film_transparent=False, use_motion_blur=False),
        override_properties(
            lambda: scene.cycles, use_adaptive_sampling=False, time_limit=0.0, filter_width=PIXEL_FILTER_WIDTH
        ),
    ):
        camera.matrix_world = Matrix.Rotation(math.pi, 4, "X")  # points at the zenith
        try:
            session.render_samples(sample_count, seed=0, denoise=False)
        finally:
            camera.matrix_world = original_pose
    return _fisheye_to_equirectangular(session.read_noisy_image()[RGB], radius, radius / pixel_height)


def _compute_fisheye_settings(session: CyclesSession, radius: float) -> dict[str, Any]:
    """Return the settings of an equidistant fisheye camera that is centered in the render border.

    It maps the full sphere to a disk whose `radius` is given in pixel widths.
    """
    left, right, bottom, top = session.border
    millimeters_per_pixel = SENSOR_WIDTH * (right - left) / session.width
    return {
        "type": "PANO",
        "panorama_type": "FISHEYE_LENS_POLYNOMIAL",
        "fisheye_fov": FISHEYE_FOV,
        **{f"fisheye_polynomial_k{degree}": 0.0 for degree in (0, 2, 3, 4)},
        "fisheye_polynomial_k1": -math.pi / (radius * millimeters_per_pixel),
        "sensor_fit": "HORIZONTAL",
        "sensor_width": SENSOR_WIDTH,
        "shift_x": 0.5 - (left + right) / 2,
        "shift_y": 0.5 - (bottom + top) / 2,
        "clip_end": CLIP_END,
        "clip_start": CLIP_START,
    }


@contextmanager
def _treat_camera_rays_as_diffuse(session: CyclesSession) -> Iterator[None]:
    """Make camera rays sample the world that lights the scene, even if it is hidden or has a camera-only backdrop."""
    world = session.depsgraph.view_layer_eval.world_override or session.scene.world
    links = [(link.from_socket, link.to_socket) for link in _find_ray_type_links(world.node_tree)] if world else []
    if not world or (world.cycles_visibility.camera and not links):
        yield
        return
    session.restart()
    try:
        for source, target in links:
            source.id_data.links.new(source.node.outputs[DIFFUSE_RAY_SUBSTITUTES[source.name]], target)
        with override_properties(lambda: world.cycles_visibility, camera=True):
            yield
    finally:
        for source, target in links:
            source.id_data.links.new(source, target)
        session.restart()


def _find_ray_type_links(tree: bpy.types.NodeTree | None) -> set[bpy.types.NodeLink]:
    """Return the links in `tree` and its node groups that start at a key of `DIFFUSE_RAY_SUBSTITUTES`."""
    if tree is None:
        return set()
    links = {
        link
        for link in tree.links
        if link.from_node.type == "LIGHT_PATH"
        and not link.is_muted
        and link.from_socket.name in DIFFUSE_RAY_SUBSTITUTES
    }
    return links.union(*(_find_ray_type_links(node.node_tree) for node in tree.nodes if node.type == "GROUP"))


def _fisheye_to_equirectangular(fisheye: ChwArray, radius_x: float, radius_y: float) -> ChwArray:
    """Resample the centered disk of the (3, H, W) `fisheye` image to `WORLD_CAPTURE_SIZE`. The radii are in pixels."""
    map_height, map_width = WORLD_CAPTURE_SIZE
    _, fisheye_height, fisheye_width = fisheye.shape
    row_count, column_count = map_height * SUPERSAMPLING_FACTOR, map_width * SUPERSAMPLING_FACTOR
    polar_fraction = (np.arange(row_count)[:, None] + 0.5) / row_count  # 0 at the zenith, 1 at the nadir
    azimuth = math.pi * (1 - 2 * (np.arange(column_count) + 0.5) / column_count)
    x = (fisheye_width / 2 + radius_x * polar_fraction * np.cos(azimuth)).astype(int)
    y = (fisheye_height / 2 + radius_y * polar_fraction * np.sin(azimuth)).astype(int)
    supersampled = fisheye[:, y.clip(0, fisheye_height - 1), x.clip(0, fisheye_width - 1)]
    return supersampled.reshape(3, map_height, SUPERSAMPLING_FACTOR, map_width, SUPERSAMPLING_FACTOR).mean((2, 4))

"""Capture one Cycles render as a `Frame`. Dataset generation and final renders share this code path."""

from contextlib import ExitStack

import bpy  # noqa: F401 - makes mathutils importable
import numpy as np

from mathutils import Matrix

from ..core.common.frame import (
    ALPHA,
    DEFAULT_MATERIAL,
    RGB,
    VECTOR_PASS_SIGNS,
    Camera,
    ChwArray,
    Frame,
    GBuffers,
    Guide,
)
from ..core.common.render_request import RenderRequest
from .camera import build_camera, crop_projection
from .color_management import get_working_space
from .lights import capture_lights
from .materials import add_material_aovs
from .overrides import override_properties
from .passes import PASS_CHANNELS, PASS_NAMES
from .scene.scripts import FRAME_CHANGE_EVENTS, suspend_user_handlers
from .session import HAS_DENOISER, NOISY_PASS, CyclesSession
from .world import capture_world

# Paper mode has no guide to show a semi-transparent surface, so it must not drop out of the normal pass.
PAPER_MODE_ALPHA_THRESHOLD = 0.01
MIN_AOV_WEIGHT = 1e-6
CAMERA_RAY_TIME_FRACTION = 0.25  # of the scene's time limit
MAX_RETAINED_DENOISER_PIXELS = 2**20  # the denoiser holds about 0.75 GB per megapixel


def capture_frame(
    session: CyclesSession, request: RenderRequest, *, with_world: bool, with_motion: bool, with_noisy_pass: bool = True
) -> Frame:
    """Render `request` at the session's current frame, and return its G-buffers, camera, lights and guide.

    `with_world` adds the world as an HDRI, and `with_motion` adds motion vectors. Either may need an extra
    render. `request` is rendered last, so the session's result holds its passes afterward.

    If `with_noisy_pass` is false and the result has no noisy pass yet, `Guide.raw` of a denoised render is the
    denoised image. Once added, that pass corrupts the shadow catcher passes of later renders that do not denoise.
    """
    denoise = request.denoise and HAS_DENOISER
    _request_passes(session, request, with_motion=with_motion)
    pose = session.camera.matrix_world.normalized()
    camera = capture_camera(session)
    lights = capture_lights(session.depsgraph, pose.inverted())
    world = capture_world(session) if with_world else None
    has_motion_blur = session.scene.render.use_motion_blur
    motion = _render_motion_without_blur(session, request) if with_motion and has_motion_blur else None

    if denoise and with_noisy_pass:
        session.request_pass(NOISY_PASS, "RGBA")
    _render_passes(session, request, denoise=denoise)

    if with_motion and motion is None:
        motion = _read_motion(session)
    noisy_image = session.read_noisy_image()
    image = session.read_pass("Combined") if denoise else noisy_image
    guide = None
    if request.purpose != "gbuffers":
        guide = Guide(
            sample_count=request.sample_count,
            raw=noisy_image[RGB],
            diffuse_direct=_read_pass(session, "diffuse_direct"),
            diffuse_indirect=_read_pass(session, "diffuse_indirect"),
            denoised=image[RGB] if denoise else None,
        )
    return Frame(_read_gbuffers(session, pose, image[ALPHA], motion), camera, lights, world, guide, get_working_space())


def capture_image(session: CyclesSession, request: RenderRequest) -> ChwArray:
    """Render `request`, and return only its denoised image: (4, H, W) scene-linear RGBA."""
    add_material_aovs(session.depsgraph)  # without the AOV nodes, Cycles would recompile every shader
    with override_properties(lambda: session.engine, is_rendering_image=True):
        session.render_samples(
            request.sample_count, request.seed, denoise=True, sample_budget_scale=request.sample_budget_scale
        )
    return session.read_pass("Combined")


def capture_camera(session: CyclesSession) -> Camera:
    """Return the camera at the session's current frame."""
    return build_camera(session.camera.matrix_world.normalized(), _compute_projection(session))


def render_camera_rays(session: CyclesSession, sample_count: int, seed: int) -> None:
    """Render without bounces. The session's result then holds the alpha and the passes of the first surfaces."""
    cycles_settings = session.scene.cycles
    bounce_limits = {"max_bounces": 0}
    if session.scene.render.film_transparent and cycles_settings.film_transparent_glass:  # the alpha follows refraction
        bounce_limits = {"diffuse_bounces": 0, "glossy_bounces": 0, "volume_bounces": 0}
    # With other passes than those of the guides, Cycles would compile its shaders and upload its geometry again.
    request = RenderRequest("guide", sample_count, seed, denoise=False)
    _request_passes(session, request, with_motion=session.engine.has_vector_pass)
    time_limit = cycles_settings.time_limit * CAMERA_RAY_TIME_FRACTION
    add_material_aovs(session.depsgraph)
    with override_properties(lambda: session.scene.cycles, time_limit=time_limit, **bounce_limits):
        session.render_samples(sample_count, seed, denoise=False)


def release_denoiser(session: CyclesSession) -> None:
    """Free the denoiser's memory for the network, if the frame is large. This overwrites the session's passes.

    Cycles keeps its denoiser until a render does not use it.
    """
    if session.engine.holds_cpu_denoiser and session.width * session.height > MAX_RETAINED_DENOISER_PIXELS:
        with (
            suspend_user_handlers(FRAME_CHANGE_EVENTS),
            override_properties(lambda: session.scene.cycles, max_bounces=0),
        ):
            session.render_samples(1, seed=0, denoise=False, allow_stale_sample_pattern=True)


def _request_passes(session: CyclesSession, request: RenderRequest, *, with_motion: bool) -> None:
    """Add the passes that the frame needs to the session's result."""
    unused_keys = {"diffuse_direct", "diffuse_indirect"} if request.purpose == "gbuffers" else set()
    if not with_motion:  # the Vector pass makes Cycles evaluate two more frames
        unused_keys.add("motion")
    if session.scene.render.film_transparent:  # this pass would put the hidden world into OIDN's albedo
        unused_keys.add("background")
    for key, pass_name in PASS_NAMES.items():
        if key not in unused_keys:
            session.request_pass(pass_name, PASS_CHANNELS[key])


def _render_passes(session: CyclesSession, request: RenderRequest, *, denoise: bool) -> None:
    """Render `request` with the material AOVs. Paper mode traces no bounces."""
    is_paper_mode = request.purpose == "gbuffers"
    add_material_aovs(session.depsgraph)
    with ExitStack() as overrides:
        overrides.enter_context(override_properties(lambda: session.engine, is_rendering_image=True))
        if is_paper_mode:
            overrides.enter_context(override_properties(lambda: session.scene.cycles, max_bounces=0))
            overrides.enter_context(
                override_properties(
                    lambda: session.depsgraph.view_layer_eval, pass_alpha_threshold=PAPER_MODE_ALPHA_THRESHOLD
                )
            )
        session.render_samples(
            request.sample_count,
            request.seed,
            denoise=denoise,
            sample_budget_scale=request.sample_budget_scale,
            allow_stale_sample_pattern=is_paper_mode,
        )


def _read_pass(session: CyclesSession, key: str) -> ChwArray:
    return session.read_pass(PASS_NAMES[key])


def _read_gbuffers(session: CyclesSession, pose: Matrix, alpha: ChwArray, motion: ChwArray | None) -> GBuffers:
    """Read the G-buffers of the latest render, in the camera space of the camera-to-world `pose`."""
    world_to_camera = np.array(pose.to_3x3().transposed(), np.float32)
    camera_offset = _read_pass(session, "position")
    camera_position = np.array(pose.translation, np.float32)[:, None, None]
    np.subtract(camera_offset, camera_position, camera_offset, where=camera_offset.any(0))
    lobe_colors = {key: _read_pass(session, key) for key in ("diffuse_color", "glossy_color", "transmission_color")}

    # An AOV's alpha counts the surfaces that wrote it: 0 for an unknown shader, more than 1 through transparency.
    base_color_aov, material_aov = _read_pass(session, "base_color"), _read_pass(session, "material")
    lacks_aov = ~(material_aov[ALPHA] > 0)
    base_color, material = base_color_aov[RGB], material_aov[RGB]
    base_color /= np.maximum(base_color_aov[ALPHA], 1)
    material /= np.maximum(material_aov[ALPHA], MIN_AOV_WEIGHT)
    np.copyto(base_color, sum(lobe_colors.values()), where=lacks_aov)
    np.copyto(material, np.array(DEFAULT_MATERIAL, np.float32)[:, None, None], where=lacks_aov)

    is_transparent = session.scene.render.film_transparent
    return GBuffers(
        base_color=base_color,
        material=material,
        **lobe_colors,
        normal=np.einsum("ij,jhw->ihw", world_to_camera, _read_pass(session, "normal")),
        position=np.einsum("ij,jhw->ihw", world_to_camera, camera_offset),
        emission=_read_pass(session, "emission"),
        background=np.zeros_like(camera_offset) if is_transparent else _read_pass(session, "background"),
        alpha=alpha,
        motion=motion,
    )


def _render_motion_without_blur(session: CyclesSession, request: RenderRequest) -> ChwArray:
    """Render the motion vectors separately, because Cycles zeroes the Vector pass under motion blur."""
    with override_properties(lambda: session.scene.render, use_motion_blur=False):
        session.render_samples(request.sample_count, request.seed, denoise=False, first_sample_only=True)
    return _read_motion(session)


def _read_motion(session: CyclesSession) -> ChwArray:
    """Return (4, H, W) motion vectors in pixels, x right and y down: to the previous frame, then to the next."""
    motion = _read_pass(session, "motion")
    motion *= VECTOR_PASS_SIGNS
    return motion


def _compute_projection(session: CyclesSession) -> Matrix | None:
    """Return the camera's projection for the render border, or None for a panoramic camera."""
    if session.camera.data.type not in ("PERSP", "ORTHO"):
        return None
    settings = session.render_settings
    full_frame_projection = session.camera.calc_matrix_camera(
        session.depsgraph,
        x=settings.resolution_x,
        y=settings.resolution_y,
        scale_x=settings.pixel_aspect_x,
        scale_y=settings.pixel_aspect_y,
    )
    return crop_projection(full_frame_projection, *session.border)

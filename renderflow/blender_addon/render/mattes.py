"""Render mattes, alpha and sparks with the scene's full sample count, by tracing camera rays without bounces.

The extra render is taken at a frame's own turn, and only if a pass or the scene needs it.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

from ...capture.frame import render_camera_rays
from ...capture.passes import PASS_NAMES, get_user_passes, has_cryptomatte, has_shadow_catcher
from ...capture.scene.motion import SceneMotion, has_small_moving_emitter
from ...capture.scene.scripts import FRAME_CHANGE_EVENTS, suspend_user_handlers
from ...capture.session import CyclesSession
from ...core.common.frame import ALPHA, ChwArray
from .planning import get_keyframe_request

ANTIALIASED_DATA_PASSES = frozenset(("Normal", "UV"))  # taken from the extra render, but no reason for one
SHADING_PASSES = frozenset(
    PASS_NAMES[key] for key in ("diffuse_color", "glossy_color", "transmission_color", "emission", "background")
)


@dataclass(frozen=True)
class Mattes:
    """The result of a render of camera rays. Without that render, every field has its default."""

    sample_count: int = 0
    passes: dict[str, ChwArray] = field(default_factory=dict)  # these replace the guide's passes, by name
    shading_passes: dict[str, ChwArray] = field(default_factory=dict)  # those of `SHADING_PASSES` that are enabled
    alpha: ChwArray | None = None  # (1, H, W); None if the image is opaque, or if its alpha depends on the lighting
    emission: ChwArray | None = None  # (3, H, W)
    has_sparks: bool = False

    def refine_image(self, image: ChwArray) -> ChwArray:
        """Return the (4, H, W) scene-linear RGBA `image` with this alpha and these sparks."""
        if self.emission is None or (self.alpha is None and not self.has_sparks):
            return image
        # Imported lazily, so that the add-on can be enabled without torch.
        from ...core.common.color import to_finite_tensor
        from ...core.common.refinement import replace_alpha, restore_sparks

        refined, emission = to_finite_tensor(image), to_finite_tensor(self.emission).clamp_(min=0)
        if self.alpha is not None:
            refined = replace_alpha(refined, to_finite_tensor(self.alpha), emission)
        return (restore_sparks(refined, emission) if self.has_sparks else refined).numpy()


def needs_camera_rays(session: CyclesSession, motion: SceneMotion) -> bool:
    """Return whether the current frame would take the extra render, if its guide had fewer than all samples."""
    return bool(_get_matte_names(session)) or _has_geometric_alpha(session) or _has_sparks(session, motion)


def capture_mattes(session: CyclesSession, guide_sample_count: int, motion: SceneMotion) -> Mattes:
    """Render the camera rays of the session's current frame, if a guide of `guide_sample_count` is not enough.

    Sparks need that render at any `guide_sample_count`, as the keyframe adapter can lose one that the guide has. It
    overwrites the session's passes.
    """
    depsgraph, request = session.depsgraph, get_keyframe_request(session)
    is_undersampled = guide_sample_count < request.sample_count
    user_passes = get_user_passes(depsgraph.scene, depsgraph.view_layer)
    matte_names, needs_alpha = _get_matte_names(session), _has_geometric_alpha(session)
    has_sparks = _has_sparks(session, motion)
    with suspend_user_handlers(FRAME_CHANGE_EVENTS):
        if not (has_sparks or (is_undersampled and (matte_names or needs_alpha))):
            if has_cryptomatte(depsgraph.view_layer):  # Cycles writes the manifest only during a render
                session.render_samples(1, seed=0, denoise=False, allow_stale_sample_pattern=True)
            return Mattes()
        cycles_settings = session.scene.cycles
        # With the scene's own seed, the edges of a static shot do not flicker.
        seed = request.seed if cycles_settings.use_animated_seed else cycles_settings.seed
        render_camera_rays(session, request.sample_count, seed)

    def read_passes(names: Collection[str]) -> dict[str, ChwArray]:
        return {name: session.read_pass(name) for name in names if name in user_passes and session.has_pass(name)}

    return Mattes(
        sample_count=request.sample_count,
        passes=read_passes(matte_names | ANTIALIASED_DATA_PASSES),
        shading_passes=read_passes(SHADING_PASSES),
        alpha=session.read_noisy_image()[ALPHA].copy() if needs_alpha else None,
        emission=session.read_pass(PASS_NAMES["emission"]),
        has_sparks=has_sparks,
    )


def record_sample_counts(session: CyclesSession, frame_sample_count: int, mattes: Mattes, **other_counts: int) -> None:
    """Write the view layer's sample counts into the frame's metadata, in place of that of Cycles' latest render.

    `frame_sample_count` is that of the frame's own image. Each of `other_counts` is written as `renderflow.LAYER.KEY`.
    """
    session.add_metadata(f"cycles.{session.layer_name}.samples", str(frame_sample_count))
    for key, count in {**other_counts, "matte_samples": mattes.sample_count or frame_sample_count}.items():
        session.add_metadata(f"renderflow.{session.layer_name}.{key}", str(count))


def _get_matte_names(session: CyclesSession) -> set[str]:
    """Return the names of the enabled Cryptomatte, Mist and AOV passes."""
    view_layer = session.depsgraph.view_layer
    names = {"Mist", *(aov.name for aov in view_layer.aovs)}
    user_passes = get_user_passes(session.depsgraph.scene, view_layer)
    return {name for name in user_passes if name in names or name.startswith("Crypto")}


def _has_sparks(session: CyclesSession, motion: SceneMotion) -> bool:
    left, right, *_ = session.border
    return has_small_moving_emitter(session.depsgraph, motion, session.camera, session.width / (right - left))


def _has_geometric_alpha(session: CyclesSession) -> bool:
    """Return whether the image can be transparent, and camera rays alone determine its alpha.

    Without the Shadow Catcher pass, a catcher's shadows are part of the alpha.
    """
    depsgraph = session.depsgraph
    if has_shadow_catcher(depsgraph) and not depsgraph.view_layer.cycles.use_pass_shadow_catcher:
        return False
    return bool(session.scene.render.film_transparent) or any(
        scene_object.holdout_get(view_layer=depsgraph.view_layer) or scene_object.is_holdout
        for scene_object in depsgraph.view_layer.objects
    )

"""Define `scene.renderflow`. Its property names are stored in .blend files, and must not change."""

# mypy: disable-error-code="valid-type"
# Blender declares properties by calls in annotations.

from pathlib import Path

import bpy
from bpy.props import BoolProperty, EnumProperty, IntProperty, PointerProperty, StringProperty

from ..limits import MAX_KEYFRAME_INTERVAL, MAX_SAMPLE_COUNT
from .photo.settings import PhotoSettings
from .preferences import DEVICE_ITEMS, get_addon_preferences
from .relight.settings import RelightSettings

ENGINE_ID = "RENDERFLOW"


class RenderFlowSettings(bpy.types.PropertyGroup):
    """Per-scene settings for final renders and the viewport, and the parent of the photo and relight settings."""

    preset: EnumProperty(
        name="Preset",
        description="How speed is traded for quality",
        items=(
            ("MATCH_CYCLES", "Match Cycles", "For final renders: save as many samples as the measured error allows", 0),
            ("DRAFT", "Draft", "For previews: take about 1/8 of the samples, and accept more error than Cycles", 1),
            ("BEST", "Best", "For the least flicker: take all samples, and blend nearby frames. Slower than Cycles", 2),
        ),
        options=set(),
    )
    auto_guide_samples: BoolProperty(
        name="Automatic",
        description="Let the preset choose the samples of each frame. Disable it to set a fixed count",
        default=True,
    )
    guide_samples: IntProperty(
        name="Guide Samples",
        description="Cycles samples of each frame. Raise it if edges shimmer. 0 is paper mode, which traces no light",
        default=16,
        min=0,
        soft_max=256,
        max=MAX_SAMPLE_COUNT,
    )
    use_denoiser: BoolProperty(
        name="Denoise Guide",
        description="Denoise the guide with OpenImageDenoise, if available. Disabling it is faster, but noisier",
        default=True,
    )
    auto_keyframe_interval: BoolProperty(
        name="Automatic",
        description="Let the preset choose which frames get all samples. Disable it to set a fixed interval",
        options=set(),
        # Not stored: an interval is the user's own exactly if the file holds one.
        get=lambda settings: not settings.is_property_set("keyframe_interval"),
        set=lambda settings, is_automatic: _set_auto_keyframe_interval(settings, is_automatic),
    )
    keyframe_interval: IntProperty(
        name="Full Frame Interval",
        description="Give multiples of this frame number all samples. Lower it for fast motion. 0 turns them off",
        default=8,
        min=0,
        max=MAX_KEYFRAME_INTERVAL,
        options=set(),
    )
    use_scene_samples: BoolProperty(
        name="From Cycles",
        description="Give full frames the scene's render samples. Disable it to aim at another quality than Cycles'",
        options=set(),
        get=lambda settings: not settings.keyframe_samples,
        set=lambda settings, uses_scene_samples: _set_use_scene_samples(settings, uses_scene_samples),
    )
    keyframe_samples: IntProperty(
        name="Full Frame Samples",
        description="Cycles samples of a full frame. Raise it for less noise in all frames",
        soft_min=1,
        min=0,
        soft_max=4096,
        max=MAX_SAMPLE_COUNT,
        options=set(),
    )
    keyframe_folder: StringProperty(
        name="Cache Directory",
        description="On a render farm, set a directory that all machines reach, so that tasks share full frames",
        subtype="DIR_PATH",
        options={"PATH_SUPPORTS_BLEND_RELATIVE"},
    )
    has_baked_simulations: BoolProperty(
        name="Simulations Are Baked",
        description="Enable it if the bake is packed into the .blend file, where RenderFlow cannot detect it",
        options=set(),
    )
    ignore_scene_errors: BoolProperty(
        name="Ignore Scene Errors",
        description="Render even if the image depends on a missing file or library, or on a blocked driver or script",
        options=set(),
    )
    use_compositor_passes: BoolProperty(
        name="Guide and G-Buffers",
        description="Add the guide and the G-buffers as passes, for the compositor and for multilayer EXR files",
        options=set(),
        update=lambda settings, _: _update_render_passes(settings.id_data),
    )
    viewport_fps: IntProperty(
        name="Viewport Frame Rate",
        description="Target frames per second during navigation. Raise it for faster response, lower it for detail",
        default=15,
        min=1,
        max=240,
        options=set(),
    )
    device: EnumProperty(
        name="Network Device",
        description="Device for the network. Choose CPU if Cycles needs all of the GPU's memory",
        items=(("AUTO", "Automatic", "Use the device from the add-on preferences", 0), *DEVICE_ITEMS),
    )
    model: StringProperty(
        name="Model",
        description="The checkpoint or Hugging Face repository of this scene. Clear it to use the preferences' model",
        subtype="FILE_PATH",
        options={"PATH_SUPPORTS_BLEND_RELATIVE"},
    )
    photo: PointerProperty(type=PhotoSettings)
    relight: PointerProperty(type=RelightSettings)


def _set_auto_keyframe_interval(settings: RenderFlowSettings, is_automatic: bool) -> None:
    if is_automatic:
        settings.property_unset("keyframe_interval")
    else:
        settings.keyframe_interval = settings.keyframe_interval


def _set_use_scene_samples(settings: RenderFlowSettings, uses_scene_samples: bool) -> None:
    own_sample_count = settings.keyframe_samples or settings.id_data.cycles.samples
    settings.keyframe_samples = 0 if uses_scene_samples else own_sample_count


def _update_render_passes(scene: bpy.types.Scene) -> None:
    for view_layer in scene.view_layers:
        view_layer.update_render_passes()


def get_model_and_device(scene: bpy.types.Scene) -> tuple[str, str]:
    """Return the scene's model and lowercase device name. Each defaults to the value in the add-on preferences."""
    settings = scene.renderflow
    defaults = get_addon_preferences() or settings
    device = defaults.device if settings.device == "AUTO" else settings.device
    return bpy.path.abspath(settings.model or defaults.model), device.lower()


def get_network_settings(scene: bpy.types.Scene, file_name: str) -> tuple[str, str]:
    """Return the model and device for the network whose checkpoint is named `file_name`.

    If the model is not a directory that contains that file, it is returned as "", which selects the default weights.
    """
    model, device = get_model_and_device(scene)
    has_checkpoint = model and Path(model, file_name).is_file()
    return model if has_checkpoint else "", device

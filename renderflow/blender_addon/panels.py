"""Define RenderFlow's panels in the Properties editor, and enable Cycles' panels for the engine."""

from collections.abc import Iterator

import bpy

from ..capture.devices import list_render_gpus
from ..capture.scene.sequencer import is_sequencer_active
from ..capture.session import HAS_DENOISER
from ..capture.timeline import find_unbaked_simulations, get_marked_keyframes
from .device_status import draw_device_status
from .render.compositor import AddNodeGroup, ShadePasses
from .render.final import get_current_job
from .render.markers import ToggleKeyframe
from .render.measure import MeasureSpeed
from .render.planning import get_fixed_level, get_guide_samples, get_keyframe_samples
from .render.speed_report import get_speed_report
from .settings import ENGINE_ID
from .wrapped_labels import draw_wrapped_label

# Class name prefixes. RenderFlow controls denoising itself, and does not support baking.
HIDDEN_CYCLES_PANELS = (
    "CYCLES_RENDER_PT_bake",
    "CYCLES_RENDER_PT_sampling_viewport_denoise",
    "CYCLES_RENDER_PT_sampling_render_denoise",
)
# Panorama type -> the name prefixes of its camera properties.
PANORAMA_PROPERTY_PREFIXES = {
    "EQUIRECTANGULAR": ("latitude_", "longitude_"),
    "FISHEYE_EQUIDISTANT": ("fisheye_fov",),
    "FISHEYE_EQUISOLID": ("fisheye_fov", "fisheye_lens"),
    "FISHEYE_LENS_POLYNOMIAL": ("fisheye_fov", "fisheye_polynomial_"),
    "CENTRAL_CYLINDRICAL": ("central_cylindrical_",),
}


class RenderFlowPanel(bpy.types.Panel):
    """The preset, the time saved, and whatever needs the user's attention."""

    bl_idname = "RENDERFLOW_PT_render"
    bl_label = "RenderFlow"
    bl_space_type = "PROPERTIES"
    bl_region_type = "WINDOW"
    bl_context = "render"
    bl_parent_id = "RENDER_PT_context"  # directly below the engine selector

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        return context.engine == ENGINE_ID and hasattr(context.scene, "cycles")

    def draw(self, context: bpy.types.Context) -> None:
        layout, scene, settings = self.layout, context.scene, context.scene.renderflow
        layout.use_property_split, layout.use_property_decorate = True, False
        layout.prop(settings, "preset")
        layout.prop(scene.cycles, "samples", text="Samples")
        layout.operator(MeasureSpeed.bl_idname, icon="TIME")
        if speed_report := get_speed_report(scene):
            column = layout.box().column(align=True)
            for line in speed_report:
                draw_wrapped_label(column, line)
        if unbaked_names := find_unbaked_simulations(scene):
            if not settings.has_baked_simulations:
                draw_wrapped_label(layout, f"Bake for a faster render: {', '.join(unbaked_names)}", "ERROR")
            _draw_checkbox(layout, settings, "has_baked_simulations")
        if is_sequencer_active(scene):
            draw_wrapped_label(layout, "The sequencer's strips replace the render", "INFO")
            _draw_checkbox(layout, scene.render, "use_sequencer")
        draw_device_status(layout, scene)


def _draw_checkbox(layout: bpy.types.UILayout, owner: bpy.types.bpy_struct, name: str, **options: str) -> None:
    """Give the checkbox the panel's whole width. In the right column alone, a long label is cut off."""
    row = layout.row()
    row.use_property_split = False
    row.prop(owner, name, **options)


class SubPanel(bpy.types.Panel):
    """Base class for the children of `RenderFlowPanel`."""

    bl_space_type = RenderFlowPanel.bl_space_type
    bl_region_type = RenderFlowPanel.bl_region_type
    bl_parent_id = RenderFlowPanel.bl_idname
    bl_options = {"DEFAULT_CLOSED"}  # noqa: RUF012 - Blender requires a set


class KeyframesPanel(SubPanel):
    """Keyframe settings. On screen they are "full frames", to tell them from Blender's own keyframes."""

    bl_idname = "RENDERFLOW_PT_animation"
    bl_label = "Full Frames"

    def draw(self, context: bpy.types.Context) -> None:
        layout, scene, settings = self.layout, context.scene, context.scene.renderflow
        layout.use_property_split, layout.use_property_decorate = True, False
        column = layout.column(heading="Interval")
        column.prop(settings, "auto_keyframe_interval")
        if not settings.auto_keyframe_interval:
            column.prop(settings, "keyframe_interval", text="Frames")
        column = layout.column(heading="Samples")
        column.prop(settings, "use_scene_samples")
        if not settings.use_scene_samples:
            column.prop(settings, "keyframe_samples", text="Count")
        layout.prop(settings, "keyframe_folder", text="Cache")
        is_marked = scene.frame_current in get_marked_keyframes(scene)
        label = "Unmark Full Frame" if is_marked else ToggleKeyframe.bl_label
        layout.operator(ToggleKeyframe.bl_idname, text=label, icon="MARKER_HLT")
        if level := get_fixed_level(scene, context.view_layer):
            keyframe_samples, interval = get_keyframe_samples(scene, context.view_layer), level.keyframe_interval
            mean_samples = get_guide_samples(scene, context.view_layer) + (interval and keyframe_samples // interval)
            draw_wrapped_label(layout, f"{mean_samples} samples per frame on average, whatever the error")


class GuidesPanel(SubPanel):
    """The samples and the denoising of the guides."""

    bl_idname = "RENDERFLOW_PT_guides"
    bl_label = "Guides"

    def draw(self, context: bpy.types.Context) -> None:
        layout, scene, settings = self.layout, context.scene, context.scene.renderflow
        layout.use_property_split, layout.use_property_decorate = True, False
        guide_samples = get_guide_samples(scene, context.view_layer)
        column = layout.column(heading="Samples")
        column.prop(settings, "auto_guide_samples")
        if not settings.auto_guide_samples:
            column.prop(settings, "guide_samples", text="Count")
        column = layout.column()
        column.active = HAS_DENOISER and guide_samples > 0
        column.prop(settings, "use_denoiser", text="Denoise")
        if guide_samples == 0:
            draw_wrapped_label(layout, "Paper mode: off-screen objects cast no shadows or light", "INFO")


class AdvancedPanel(SubPanel):
    """Devices, the viewport's frame rate, and overrides."""

    bl_idname = "RENDERFLOW_PT_advanced"
    bl_label = "Advanced"

    def draw(self, context: bpy.types.Context) -> None:
        layout, scene, settings = self.layout, context.scene, context.scene.renderflow
        layout.use_property_split, layout.use_property_decorate = True, False
        layout.prop(scene.cycles, "device", text="Cycles")
        layout.prop(settings, "device", text="Network")
        layout.prop(settings, "viewport_fps", text="Viewport FPS")
        if settings.model:  # a new one is chosen in the preferences
            layout.prop(settings, "model")
        if HAS_DENOISER and not list_render_gpus(scene):  # otherwise the denoiser follows Cycles to the GPU
            _draw_checkbox(layout, scene.cycles, "denoising_use_gpu", text="Denoise on GPU")
        _draw_checkbox(layout, settings, "ignore_scene_errors")


class CompositorPanel(SubPanel):
    """Compositor passes and operators."""

    bl_idname = "RENDERFLOW_PT_compositor"
    bl_label = "Compositor"

    def draw(self, context: bpy.types.Context) -> None:
        self.layout.prop(context.scene.renderflow, "use_compositor_passes")
        self.layout.operator(AddNodeGroup.bl_idname, icon="NODETREE")
        self.layout.operator(ShadePasses.bl_idname, icon="FILE_IMAGE")


class PanoramaPanel(bpy.types.Panel):
    """Panoramic camera settings, which Blender's Lens panel shows only for the CYCLES engine."""

    bl_idname = "RENDERFLOW_PT_panorama"
    bl_label = "Panorama"
    bl_space_type = "PROPERTIES"
    bl_region_type = "WINDOW"
    bl_context = "data"

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        return bool(context.engine == ENGINE_ID and context.camera and context.camera.type == "PANO")

    def draw(self, context: bpy.types.Context) -> None:
        self.layout.use_property_split = True
        self.layout.prop(context.camera, "panorama_type")
        prefixes = PANORAMA_PROPERTY_PREFIXES.get(context.camera.panorama_type, ())
        for rna_property in context.camera.bl_rna.properties:
            if rna_property.identifier.startswith(prefixes):
                self.layout.prop(context.camera, rna_property.identifier)


CLASSES = (MeasureSpeed, RenderFlowPanel, KeyframesPanel, GuidesPanel, CompositorPanel, AdvancedPanel, PanoramaPanel)


def _draw_time_left(header: bpy.types.Header, context: bpy.types.Context) -> None:
    """Draw the time left or saved in the Image Editor's header, as Cycles overwrites the render status line."""
    image = context.space_data.image
    speed_report = get_speed_report(context.scene) if image and image.type == "RENDER_RESULT" else []
    if text := get_current_job().format_time_left() or next(iter(speed_report), ""):
        header.layout.label(text=f"RenderFlow: {text}")


def extend_builtin_ui() -> None:
    """Add the remaining time to the Image Editor, and add the engine to `COMPAT_ENGINES` of Cycles' panels."""
    bpy.types.IMAGE_HT_header.append(_draw_time_left)
    for panel in _find_compatible_panels("CYCLES"):
        if not panel.__name__.startswith(HIDDEN_CYCLES_PANELS):
            panel.COMPAT_ENGINES = {*panel.COMPAT_ENGINES, ENGINE_ID}  # a copy, as many panels share an inherited set


def restore_builtin_ui() -> None:
    """Undo `extend_builtin_ui`."""
    bpy.types.IMAGE_HT_header.remove(_draw_time_left)
    for panel in _find_compatible_panels(ENGINE_ID):
        panel.COMPAT_ENGINES.discard(ENGINE_ID)


def _find_compatible_panels(engine_id: str) -> Iterator[type[bpy.types.Panel]]:
    return (panel for panel in bpy.types.Panel.__subclasses__() if engine_id in getattr(panel, "COMPAT_ENGINES", ()))

"""The add-on's controls in the 3D view's header: the engine toggle and the pass menu."""

import bpy

from ..settings import ENGINE_ID

# The items of `View3DShading.renderflow_pass`. Their numbers are stored in .blend files.
PASSES = (
    ("COMBINED", "Result", "The network's output", 0),
    ("ALBEDO", "Albedo", "Rasterized surface color", 1),
    ("NORMAL", "Normal", "Surface normal in view space", 2),
    ("DEPTH", "Depth", "From white for the nearest surface to black for the farthest", 3),
    ("ROUGHNESS", "Roughness", "Surface roughness, constant per material", 4),
    ("EMISSION", "Emission", "Emissive surfaces and the world", 5),
    ("SHADING", "Shading", "Deferred shading from the lights and the world, without shadows", 6),
    ("GUIDE", "Guide", "Cycles' latest samples, reprojected to this view. Black where invalid", 7),
    ("KEYFRAME", "Keyframe", "The last converged image, reprojected to this view. Black where invalid", 8),
)

_previous_engines: dict[int, str] = {}  # by the scene's session_uid


class ToggleEngine(bpy.types.Operator):
    """Switch between RenderFlow and the previous render engine"""

    bl_idname = "renderflow.toggle_engine"
    bl_label = "Toggle RenderFlow"
    bl_options = {"UNDO"}  # noqa: RUF012 - Blender requires a set

    def execute(self, context: bpy.types.Context) -> set[str]:
        scene = context.scene
        if scene.render.engine != ENGINE_ID:
            _previous_engines[scene.session_uid] = scene.render.engine
            scene.render.engine = ENGINE_ID
            return {"FINISHED"}
        try:
            scene.render.engine = _previous_engines.get(scene.session_uid, "CYCLES")
        except TypeError:  # the identifier is no longer in the enum
            self.report({"ERROR"}, "The previous engine's add-on is disabled: choose another in Render properties")
            return {"CANCELLED"}
        return {"FINISHED"}


def _draw_header(header: bpy.types.Header, context: bpy.types.Context) -> None:
    shading, is_active = context.space_data.shading, context.engine == ENGINE_ID
    row = header.layout.row(align=True)
    row.operator(ToggleEngine.bl_idname, text="RenderFlow", depress=is_active)
    if is_active and shading.type == "RENDERED":
        row.prop(shading, "renderflow_pass", text="")


def register() -> None:
    bpy.utils.register_class(ToggleEngine)
    bpy.types.View3DShading.renderflow_pass = bpy.props.EnumProperty(
        name="RenderFlow Pass", description="Show the result, or one of the network's inputs", items=PASSES
    )
    bpy.types.VIEW3D_HT_header.append(_draw_header)


def unregister() -> None:
    bpy.types.VIEW3D_HT_header.remove(_draw_header)
    del bpy.types.View3DShading.renderflow_pass
    bpy.utils.unregister_class(ToggleEngine)

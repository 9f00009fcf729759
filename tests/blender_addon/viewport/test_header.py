"""The controls in the 3D view's header."""

import bpy


def test_second_toggle_restores_previous_engine(scene):
    scene.render.engine = "BLENDER_WORKBENCH"
    bpy.ops.renderflow.toggle_engine()
    assert scene.render.engine == "RENDERFLOW"
    bpy.ops.renderflow.toggle_engine()
    assert scene.render.engine == "BLENDER_WORKBENCH"

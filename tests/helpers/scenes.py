"""Build small test scenes, render them, and compare the images."""

import random

import bpy

from renderflow.blender_addon.render.planning import set_guide_samples
from renderflow.capture.blend_files import (
    create_with_node_tree,
    load_empty_scene,
    render_still,
    set_output_format,
    set_resolution,
)
from renderflow.capture.frame import capture_frame
from renderflow.capture.headless import run_in_session
from renderflow.core.common.render_request import build_guide_request
from renderflow.exporters.exr import read_combined
from renderflow.training.evaluation.protocol import render_cycles
from renderflow.training.scenes.assets import Assets
from renderflow.training.scenes.builder import SceneBuilder, aim_object
from renderflow.training.scenes.materials import create_principled_material, set_inputs
from renderflow.training.scenes.props import add_mesh_object, make_primitive

CUBE_PIXEL = (slice(None), 24, 32)  # indexes all channels of a (C, H, W) image
CUBE_CENTER = (0, 0, 0.5)


def build_scene():
    """Return a new 64x48 scene: a red cube on a gray floor, under a sun and a dim sky."""
    scene = load_empty_scene()
    set_resolution(scene, 64, 48)
    scene.render.engine, scene.cycles.samples = "RENDERFLOW", 32
    if hasattr(scene, "renderflow"):  # with so few samples, an automatic interval would select plain Cycles frames
        scene.renderflow.keyframe_interval = 8
    builder = SceneBuilder(scene, random.Random(0), Assets())
    for name, center, size, color in (
        ("Floor", (0, 0, -0.05), (6, 6, 0.1), (0.5, 0.5, 0.5)),
        ("Cube", CUBE_CENTER, (1, 1, 1), (0.8, 0.1, 0.1)),
    ):
        material, _ = create_principled_material(color, {})
        add_mesh_object(builder, [make_primitive("box", center, size)], material).name = name
    scene.world = create_with_node_tree(bpy.data.worlds, "World")
    set_inputs(scene.world.node_tree.nodes["Background"], {"Color": (0.2, 0.3, 0.4, 1)})
    sun = builder.add_object(bpy.data.lights.new("Sun", "SUN"), (-3, -2, 4))
    sun.name, sun.data.energy = "Sun", 3
    aim_object(sun, (0, 0, 0))
    scene.camera = builder.add_object(bpy.data.cameras.new("Camera"), (1, -5, 1.8))
    aim_object(scene.camera, CUBE_CENTER)
    return scene


def animate_property(owner, name, values_by_frame):
    """Insert linear keyframes for the property `name` of `owner`."""
    bpy.context.preferences.edit.keyframe_new_interpolation_type = "LINEAR"
    for frame_number, value in values_by_frame.items():
        setattr(owner, name, value)
        owner.keyframe_insert(name, frame=frame_number)


def add_motion(scene):
    """Animate the camera and the cube, and widen the sun, so that the shadows are noisy."""
    animate_property(scene.camera, "location", {-8: (0.6, -5, 1.8), 32: (1.8, -5, 1.8)})
    animate_property(bpy.data.objects["Cube"], "location", {-8: (-0.6, 0, 0), 32: (1, 0, 0)})
    bpy.data.lights["Sun"].angle = 0.8


def get_scene_state(scene):
    """Return every scalar setting that a render overrides, and the size of each collection that it might add to."""
    layer, camera = scene.view_layers[0], scene.camera
    layer.update()
    owners = (scene.render, scene.cycles, layer, layer.cycles, camera.data, camera.data.dof)
    settings = {
        (index, rna_property.identifier): str(getattr(owner, rna_property.identifier))
        for index, owner in enumerate(owners)
        for rna_property in owner.bl_rna.properties
        if rna_property.type not in ("POINTER", "COLLECTION") and not getattr(rna_property, "is_array", False)
    }
    node_trees = [datablock.node_tree for datablock in (*bpy.data.materials, scene.world)]
    tree_sizes = [(len(tree.nodes), len(tree.links)) for tree in node_trees]
    return settings, tree_sizes, len(layer.aovs), len(bpy.data.objects), scene.frame_current, camera.matrix_world.copy()


def add_camera_cut(scene, frame_number):
    """Cut to a second camera at `frame_number`, and return that camera."""
    builder = SceneBuilder(scene, random.Random(0), Assets())
    second_camera = builder.add_object(bpy.data.cameras.new("Second"), (2.5, -4, 2))
    aim_object(second_camera, CUBE_CENTER)
    for first_frame, camera in ((1, scene.camera), (frame_number, second_camera)):
        scene.timeline_markers.new("Cut", frame=first_frame).camera = camera
    return second_camera


def render_animation(scene, first_frame, last_frame, output_directory):
    """Run Render Animation with the add-on's engine, and return the (4, H, W) images by frame number."""
    scene.render.engine, scene.frame_start, scene.frame_end = "RENDERFLOW", first_frame, last_frame
    scene.render.filepath = f"{output_directory}/"
    set_output_format(scene, "exr")
    bpy.ops.render.render(animation=True)
    return {int(path.stem): read_combined(path) for path in sorted(output_directory.glob("*.exr"))}


def get_cube_shader():
    return bpy.data.objects["Cube"].active_material.node_tree.nodes["Principled BSDF"]


def capture_scene(scene, samples=4, *, world=False, motion=False):
    """Return the `Frame` of a denoised guide at the current frame."""
    request = build_guide_request(samples, 0, scene.frame_current, denoise=True)
    return run_in_session(scene, lambda session: capture_frame(session, request, with_world=world, with_motion=motion))


def render_image(scene, samples=4, *, denoise=True):
    """Render the current frame with the add-on's engine and a fixed guide sample count, as F12 does."""
    set_guide_samples(scene, samples)
    scene.render.engine, scene.renderflow.use_denoiser = "RENDERFLOW", denoise
    return render_still(scene, scene.frame_current)


def render_reference(scene):
    """Render the current frame with Cycles + OIDN at 128 samples."""
    return render_cycles(scene, scene.frame_current, 128, seed=7)

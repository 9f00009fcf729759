"""Test production scene features. Against a converged reference, each must match or beat its OIDN-denoised guide."""

import random

import bpy
import numpy as np
import pytest

from renderflow.blender_addon.render.planning import set_guide_samples
from renderflow.capture.blend_files import create_with_node_tree
from renderflow.core.common.frame import ALPHA
from renderflow.training.scenes.materials import add_node, set_inputs
from tests.helpers.baselines import render_baseline, render_converged_frame, render_sequence_baseline
from tests.helpers.metrics import compute_psnr
from tests.helpers.scenes import add_camera_cut, animate_property, get_cube_shader, render_animation

REFERENCE_SAMPLE_COUNT = 512


def keep_defaults(scene):
    pass


def add_cut_at_next_frame(scene):
    add_camera_cut(scene, 4)


def enable_motion_blur(scene):
    scene.render.use_motion_blur, scene.render.motion_blur_shutter = True, 1
    animate_property(bpy.data.objects["Cube"], "rotation_euler", {-8: (0, 0, 0), 32: (0, 0, 10)})


def enable_depth_of_field(scene):
    dof = scene.camera.data.dof
    dof.use_dof, dof.focus_distance, dof.aperture_fstop = True, 3, 0.25


def make_cube_glass(scene):
    set_inputs(get_cube_shader(), {"Base Color": (1, 1, 1, 1), "Transmission Weight": 1, "Roughness": 0})


def make_floor_mirror(scene):
    floor_shader = bpy.data.objects["Floor"].active_material.node_tree.nodes["Principled BSDF"]
    set_inputs(floor_shader, {"Metallic": 1, "Roughness": 0.05})


def make_cube_volume(scene):
    material = bpy.data.objects["Cube"].active_material = create_with_node_tree(bpy.data.materials, "Smoke")
    nodes = material.node_tree.nodes
    nodes.remove(nodes["Principled BSDF"])
    scatter = add_node(material.node_tree, "ShaderNodeVolumeScatter", {"Density": 2})
    set_inputs(nodes["Material Output"], {"Volume": scatter.outputs[0]})


def add_hair(scene):
    rng, hair_curves = random.Random(0), bpy.data.hair_curves.new("Hair")
    hair_curves.add_curves([2] * 300)
    for curve in hair_curves.curves:
        x, y = rng.uniform(-0.5, 0.5), rng.uniform(-0.5, 0.5)
        curve.points[0].position, curve.points[1].position = (x, y, 1), (2 * x, 2 * y, 1.6)
    hair_object = bpy.data.objects.new("Hair", hair_curves)
    scene.collection.objects.link(hair_object)
    hair_object.parent = bpy.data.objects["Cube"]


def make_cube_holdout(scene):
    scene.render.film_transparent = bpy.data.objects["Cube"].is_holdout = True


def make_floor_shadow_catcher(scene):
    scene.render.film_transparent = bpy.data.objects["Floor"].is_shadow_catcher = True


def animate_light_direction(scene):
    bpy.data.lights["Sun"].angle = 0.05
    animate_property(bpy.data.objects["Sun"], "rotation_euler", {0: (0.9, 0, -1.2), 8: (0.9, 0, 0)})


def add_light_flash(scene):
    animate_property(bpy.data.lights["Sun"], "energy", {2: 3, 3: 9, 4: 3})


def animate_base_color(scene):
    animate_property(get_cube_shader().inputs["Base Color"], "default_value", {2: (1, 0, 0, 1), 4: (0, 0, 1, 1)})


def show_cube_for_one_frame(scene):
    animate_property(bpy.data.objects["Cube"], "hide_render", {2: True, 3: False, 4: True})


def enable_render_border(scene):
    scene.render.use_border, scene.render.border_min_x, scene.render.border_max_y = True, 0.3, 0.8


def use_panoramic_camera(scene):
    scene.camera.data.type, scene.camera.data.panorama_type = "PANO", "FISHEYE_EQUISOLID"


SCENE_SETUPS = (
    keep_defaults,
    add_cut_at_next_frame,
    enable_motion_blur,
    enable_depth_of_field,
    make_cube_glass,
    make_floor_mirror,
    make_cube_volume,
    add_hair,
    make_cube_holdout,
    make_floor_shadow_catcher,
    animate_light_direction,
    add_light_flash,
    animate_base_color,
    show_cube_for_one_frame,
    enable_render_border,
    use_panoramic_camera,
)


@pytest.mark.parametrize("set_up_scene", SCENE_SETUPS)
def test_result_is_at_least_as_accurate_as_guide(animated_scene, tmp_path, set_up_scene):
    set_up_scene(animated_scene)
    image = render_animation(animated_scene, 3, 3, tmp_path)[3]
    baseline = render_sequence_baseline(animated_scene, 3)
    reference = render_converged_frame(animated_scene, 3, REFERENCE_SAMPLE_COUNT)
    min_gain_db = 2 if set_up_scene is keep_defaults else 0
    assert compute_psnr(image, reference) >= compute_psnr(baseline, reference) + min_gain_db
    assert np.square(image - reference)[ALPHA].mean() <= np.square(baseline - reference)[ALPHA].mean() + 1e-7


def test_keyframe_is_blended_with_neighbors_unless_marked(animated_scene, tmp_path):
    animate_property(bpy.data.objects["Cube"], "rotation_euler", {-8: (0, 0, 0), 32: (0, 0, 12)})
    animate_property(bpy.data.objects["Sun"], "rotation_euler", {0: (0.9, 0, -3), 16: (0.9, 0, 1)})
    animated_scene.renderflow.keyframe_samples = 128
    set_guide_samples(animated_scene, 4)
    images = render_animation(animated_scene, 7, 9, tmp_path / "unmarked")
    animated_scene.timeline_markers.new("Keyframe", frame=8)
    marked_image = render_animation(animated_scene, 8, 8, tmp_path / "marked")[8]
    references = {
        frame_number: render_converged_frame(animated_scene, frame_number, REFERENCE_SAMPLE_COUNT)
        for frame_number in images
    }
    previous_psnr, keyframe_psnr, next_psnr = map(compute_psnr, images.values(), references.values())
    assert abs(keyframe_psnr - (previous_psnr + next_psnr) / 2) < 2
    assert compute_psnr(marked_image, references[8]) > keyframe_psnr + 2


@pytest.mark.parametrize(("guide_samples", "tolerance_db"), [(4, 0), (0, 1)], ids=["raw guide", "paper mode"])
def test_keyframes_compensate_for_missing_denoised_guide(animated_scene, tmp_path, guide_samples, tolerance_db):
    set_guide_samples(animated_scene, guide_samples)
    animated_scene.renderflow.use_denoiser = False
    image = render_animation(animated_scene, 3, 3, tmp_path)[3]
    baseline = render_baseline(animated_scene, 3)
    reference = render_converged_frame(animated_scene, 3, REFERENCE_SAMPLE_COUNT)
    assert compute_psnr(image, reference) > compute_psnr(baseline, reference) - tolerance_db


def test_transparent_background_stays_transparent(animated_scene, tmp_path):
    animated_scene.render.film_transparent = True
    bpy.data.objects.remove(bpy.data.objects["Floor"])
    image = render_animation(animated_scene, 3, 3, tmp_path)[3]
    reference = render_converged_frame(animated_scene, 3, REFERENCE_SAMPLE_COUNT)
    assert image[:, :8].max() < 1e-3
    assert image[ALPHA][reference[ALPHA] == 0].max() < 0.1

"""Test the outputs of a render other than its image: passes, saved files and compositor nodes."""

import json

import bpy
import numpy as np
import OpenEXR
import pytest

import renderflow
from renderflow.capture.blend_files import render_still, set_output_format
from renderflow.exporters.exr import read_combined, read_header, read_parts, read_passes
from tests.helpers.baselines import render_sequence_baseline
from tests.helpers.blend_files import save_blend_file
from tests.helpers.commands import list_file_names, run_cli
from tests.helpers.metrics import compute_psnr
from tests.helpers.scenes import render_animation

IS_BLENDER_4 = bpy.app.version < (5, 0)


def get_compositor_tree(scene):
    return scene.node_tree if IS_BLENDER_4 else scene.compositing_node_group


def read_pass_names(path):
    """Return the "layer.pass" names in the EXR at `path`."""
    return {name.rpartition(".")[0] for part in read_parts(path) for name in part.channels}


def test_depth_and_cryptomatte_manifest_are_those_of_the_same_frame(animated_scene, tmp_path):
    layer = animated_scene.view_layers[0]
    layer.use_pass_z = layer.use_pass_normal = layer.use_pass_cryptomatte_object = True
    layer.pass_cryptomatte_depth = 2
    render_animation(animated_scene, 7, 7, tmp_path)
    render_sequence_baseline(animated_scene, 7)
    set_output_format(animated_scene, "exr")
    bpy.data.images["Render Result"].save_render(str(tmp_path / "cycles"), scene=animated_scene)
    passes, header = read_passes(tmp_path / "0007.exr")
    expected_passes, expected_header = read_passes(tmp_path / "cycles")
    assert set(passes) == {"Combined", "Depth", "Normal", "CryptoObject00"}
    np.testing.assert_allclose(passes["Depth"], expected_passes["Depth"], rtol=1e-5, atol=1e-6)
    cryptomatte = {key: value for key, value in expected_header.items() if key.startswith("cryptomatte/")}
    assert {key: header[key] for key in cryptomatte} == cryptomatte
    assert "Cube" in json.loads(next(value for key, value in cryptomatte.items() if key.endswith("manifest")))


@pytest.mark.parametrize("file_name", ["frame_", "frame_##.exr", "frame.exr"])
@pytest.mark.parametrize("animation", [False, True])
def test_saved_exr_keeps_its_format_without_internal_passes(scene, tmp_path, animation, file_name):
    set_output_format(scene, "exr")
    image_settings = scene.render.image_settings
    image_settings.exr_codec, image_settings.color_depth = "PIZ", "16"
    if not IS_BLENDER_4:
        image_settings.use_exr_interleave = animation
    scene.view_layers[0].use_pass_z, scene.renderflow.keyframe_interval = True, 0
    scene.frame_end, scene.render.filepath = 1, str(tmp_path / file_name)
    bpy.ops.render.render(animation=animation, write_still=True)
    [path] = tmp_path.iterdir()
    assert read_pass_names(path) == {"ViewLayer.Combined", "ViewLayer.Depth"}
    assert read_header(path)["compression"] == OpenEXR.PIZ_COMPRESSION
    assert read_parts(path)[0].channels["ViewLayer.Combined.R"].pixels.dtype == np.float16
    image_node = bpy.data.node_groups.new("Reader", "CompositorNodeTree").nodes.new("CompositorNodeImage")
    image_node.image = bpy.data.images.load(str(path))
    assert {"Combined", "Depth"} <= {socket.name for socket in image_node.outputs}


def test_view_layers_render_independently(animated_scene, tmp_path):
    collection = bpy.data.collections.new("Props")
    animated_scene.collection.children.link(collection)
    animated_scene.collection.objects.unlink(bpy.data.objects["Cube"])
    collection.objects.link(bpy.data.objects["Cube"])
    empty_layer = animated_scene.view_layers.new("Empty")
    empty_layer.layer_collection.children["Props"].exclude = True
    render_animation(animated_scene, 7, 9, tmp_path / "both")
    channels = read_parts(tmp_path / "both" / "0009.exr")[0].channels
    for enabled_layer in animated_scene.view_layers:
        for layer in animated_scene.view_layers:
            layer.use = layer == enabled_layer
        expected_red, *_ = render_animation(animated_scene, 9, 9, tmp_path / enabled_layer.name)[9]
        np.testing.assert_allclose(channels[f"{enabled_layer.name}.Combined.R"].pixels, expected_red, atol=1e-3)
    assert np.abs(channels["Empty.Combined.G"].pixels - channels["ViewLayer.Combined.G"].pixels).max() > 0.1


def test_review_group_mixes_between_guide_and_result(animated_scene, tmp_path, capfd):
    result_red, *_ = render_animation(animated_scene, 3, 3, tmp_path)[3]
    assert bpy.ops.renderflow.add_node_group() == {"FINISHED"}
    [group_node] = [node for node in get_compositor_tree(animated_scene).nodes if node.type == "GROUP"]
    for strength in (1, 0):
        group_node.inputs["Strength"].default_value = strength
        render_animation(animated_scene, 3, 3, tmp_path)
        channels = read_parts(tmp_path / "0003.exr")[0].channels
        expected = result_red if strength else channels["ViewLayer.RenderFlow Guide.R"].pixels
        np.testing.assert_allclose(channels["Composite.Combined.R"].pixels, expected, atol=1e-4)
    passes, _ = read_passes(tmp_path / "0003.exr")
    animated_scene.render.use_compositing = False
    assert compute_psnr(passes["RenderFlow Guide"], render_sequence_baseline(animated_scene, 3)) > 60
    assert passes["RenderFlow Albedo"][:, 24, 28] == pytest.approx([0.8, 0.1, 0.1], abs=1e-3)
    assert passes["RenderFlow Depth"][0, 24, 28] == pytest.approx(4.8, abs=0.3)
    assert "Unknown pass" not in "".join(capfd.readouterr())


def test_shade_passes_adds_image_sequence_node(animated_scene, blend_file, tmp_path):
    run_cli("render", blend_file, "-o", tmp_path, "--frames", "3-4", "--save-passes")
    renderflow.register()
    bpy.ops.wm.open_mainfile(filepath=str(blend_file))
    scene = bpy.context.scene
    with pytest.raises(RuntimeError, match="no RenderFlow passes"):
        bpy.ops.renderflow.shade_passes(directory=str(tmp_path), files=[{"name": "0003.exr"}])
    assert bpy.ops.renderflow.shade_passes(directory=str(tmp_path)) == {"FINISHED"}
    tree = get_compositor_tree(scene)
    [image_node] = [node for node in tree.nodes if node.type == "IMAGE"]
    tree.links.new(image_node.outputs[0], tree.nodes["Composite" if IS_BLENDER_4 else "Group Output"].inputs[0])
    for frame_number in (3, 4):
        assert compute_psnr(render_still(scene, frame_number), read_combined(tmp_path / f"{frame_number:04}.exr")) > 70


@pytest.mark.parametrize(("media_type", "prefix"), [("MULTI_LAYER_IMAGE", "take"), ("IMAGE", "takeImage")])
def test_file_output_node_numbers_frames_in_cli_render(scene, blend_file, tmp_path, media_type, prefix):
    bpy.ops.renderflow.add_node_group()
    tree = get_compositor_tree(scene)
    node = tree.nodes.new("CompositorNodeOutputFile")
    if IS_BLENDER_4:
        node.format.file_format = "PNG" if media_type == "IMAGE" else "OPEN_EXR_MULTILAYER"
        node.base_path = f"{tmp_path}/node/{'' if media_type == 'IMAGE' else prefix}"
        node.file_slots[0].path = prefix
    else:
        node.directory, node.file_name, node.format.media_type = str(tmp_path / "node"), "take", media_type
        node.file_output_items.new("RGBA", "Image")
    tree.links.new(tree.nodes["Render Layers"].outputs["Image"], node.inputs[0])
    save_blend_file(blend_file)
    run_cli("render", blend_file, "-o", tmp_path / "output", "--frames", "1-2", "--keyframe-interval", 0)
    stems = [file_name.rpartition(".")[0] for file_name in list_file_names(tmp_path / "node")]
    assert stems == [f"{prefix}0001", f"{prefix}0002"]

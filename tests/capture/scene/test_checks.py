"""Test that a missing or blocked input is reported if the render depends on it, and only then."""

from importlib import import_module
from pathlib import Path

import bpy
import pytest
from PIL import Image

from renderflow.capture.scene.checks import check_scene
from renderflow.errors import RenderFlowError
from renderflow.training.scenes.materials import add_node, set_inputs
from tests.helpers.blend_files import save_blend_file
from tests.helpers.scenes import animate_property, get_cube_shader


def get_errors(scene, frame_numbers=(1,), *, are_scripts_blocked=False):
    return check_scene(scene, frame_numbers, are_scripts_blocked=are_scripts_blocked, ignore_errors=True)


def create_image(path, source="FILE"):
    """Return an image data-block for `path`, which need not exist."""
    image = bpy.data.images.new(path.name, 1, 1, tiled=source == "TILED")
    image.source, image.filepath = source, str(path)
    return image


def write_png(path):
    Image.new("RGB", (2, 2), "green").save(path)


def add_cube_texture(path, source="FILE"):
    node = add_node(get_cube_shader().id_data, "ShaderNodeTexImage", {})
    node.image = create_image(path, source)
    set_inputs(get_cube_shader(), {"Base Color": node.outputs[0]})
    return node


def link_object(scene, data):
    scene_object = bpy.data.objects.new(data.name, data)
    scene.collection.objects.link(scene_object)
    return scene_object


def add_texture(scene, path):
    add_cube_texture(path)


def add_texture_in_group(scene, path):
    group = bpy.data.node_groups.new("Group", "ShaderNodeTree")
    group.interface.new_socket("Color", in_out="OUTPUT", socket_type="NodeSocketColor")
    texture = group.nodes.new("ShaderNodeTexImage")
    texture.image = create_image(path)
    group.links.new(texture.outputs[0], group.nodes.new("NodeGroupOutput").inputs[0])
    group_node = get_cube_shader().id_data.nodes.new("ShaderNodeGroup")
    group_node.node_tree = group
    set_inputs(get_cube_shader(), {"Roughness": group_node.outputs[0]})


def add_environment(scene, path):
    node = add_node(scene.world.node_tree, "ShaderNodeTexEnvironment", {})
    node.image = create_image(path)
    set_inputs(scene.world.node_tree.nodes["Background"], {"Color": node.outputs[0]})


def add_ies_profile(scene, path):
    light = bpy.data.lights["Sun"]
    if not light.node_tree:  # before Blender 5.1
        light.use_nodes = True
    tree = light.node_tree
    node = tree.nodes.new("ShaderNodeTexIES")
    node.mode, node.filepath = "EXTERNAL", str(path)
    set_inputs(tree.nodes["Emission"], {"Strength": node.outputs[0]})


def add_volume(scene, path):
    link_object(scene, bpy.data.volumes.new("Smoke")).data.filepath = str(path)


def add_font(scene, path):
    text = link_object(scene, bpy.data.curves.new("Title", "FONT")).data
    text.font = bpy.data.fonts.load(str(next(Path(bpy.utils.system_resource("DATAFILES"), "fonts").iterdir())))
    text.body, text.font.filepath = "Title", str(path)


def add_mesh_cache(scene, path):
    bpy.data.objects["Cube"].modifiers.new("Cache", "MESH_CACHE").filepath = str(path)


def add_alembic_cache(scene, path):
    bpy.ops.cachefile.open(filepath=str(path))
    bpy.data.objects["Cube"].modifiers.new("Cache", "MESH_SEQUENCE_CACHE").cache_file = bpy.data.cache_files[0]


def add_displacement(scene, path):
    texture = bpy.data.textures.new("Height", "IMAGE")
    texture.image = create_image(path)
    bpy.data.objects["Cube"].modifiers.new("Displace", "DISPLACE").texture = texture


def add_imported_geometry(scene, path):
    tree = bpy.data.node_groups.new("Import", "GeometryNodeTree")
    tree.interface.new_socket("Geometry", in_out="OUTPUT", socket_type="NodeSocketGeometry")
    node = tree.nodes.new("GeometryNodeImportOBJ")
    node.inputs["Path"].default_value = str(path)
    tree.links.new(node.outputs[0], tree.nodes.new("NodeGroupOutput").inputs[0])
    bpy.data.objects["Cube"].modifiers.new("Import", "NODES").node_group = tree


def add_compositor_image(scene, path):
    bpy.ops.renderflow.add_node_group()
    tree = scene.node_tree if bpy.app.version < (5, 0) else scene.compositing_node_group
    node = tree.nodes.new("CompositorNodeImage")
    node.image = create_image(path)
    tree.links.new(node.outputs[0], tree.nodes["Group"].inputs["Guide"])


def add_image_strip(scene, path):
    scene.sequence_editor_create().strips.new_image("Title", str(path), 1, 1)


def add_instanced_texture(scene, path):
    add_cube_texture(path)
    cube, collection = bpy.data.objects["Cube"], bpy.data.collections.new("Asset")
    scene.collection.objects.unlink(cube)
    collection.objects.link(cube)
    instancer = bpy.data.objects.new("Instancer", None)
    instancer.instance_type, instancer.instance_collection = "COLLECTION", collection
    scene.collection.objects.link(instancer)


def add_texture_that_appears_later(scene, path):
    add_cube_texture(path)
    animate_property(bpy.data.objects["Cube"], "hide_render", {2: False, 1: True})


@pytest.mark.parametrize(
    "add_input",
    [
        add_texture,
        add_texture_in_group,
        add_environment,
        add_ies_profile,
        add_volume,
        add_font,
        add_mesh_cache,
        add_alembic_cache,
        add_displacement,
        add_imported_geometry,
        add_compositor_image,
        add_image_strip,
        add_instanced_texture,
        add_texture_that_appears_later,
    ],
)
def test_missing_file_is_reported_until_restored(scene, tmp_path, add_input):
    path = tmp_path / "input {é}.png"
    add_input(scene, path)
    assert str(path) in get_errors(scene, [1, 2])
    if add_input is add_imported_geometry:  # the OBJ importer would print the bytes of a PNG
        path.write_text("v 0 0 0\n")
    else:
        write_png(path)
    assert get_errors(scene, [1, 2]) == ""


def unlink_node(scene, node):
    node.id_data.links.remove(node.outputs[0].links[0])


def mute_node(scene, node):
    node.mute = True


def hide_object(scene, node):
    bpy.data.objects["Cube"].hide_render = True


def hide_parent(scene, node):
    hide_object(scene, node)
    bpy.data.objects["Floor"].parent = bpy.data.objects["Cube"]


def exclude_collection(scene, node):
    cube, collection = bpy.data.objects["Cube"], bpy.data.collections.new("Excluded")
    scene.collection.children.link(collection)
    scene.collection.objects.unlink(cube)
    collection.objects.link(cube)
    scene.view_layers[0].layer_collection.children["Excluded"].exclude = True


def move_to_unused_slot(scene, node):
    materials = bpy.data.objects["Cube"].data.materials
    materials.append(materials[0])
    materials[0] = bpy.data.objects["Floor"].active_material


def override_material(scene, node):
    scene.view_layers[0].material_override = bpy.data.objects["Floor"].active_material


def use_as_reference_image(scene, node):
    unlink_node(scene, node)
    scene.camera.data.background_images.new().image = node.image


def move_to_disabled_modifier(scene, node):
    unlink_node(scene, node)
    modifier = bpy.data.objects["Cube"].modifiers.new("Displace", "DISPLACE")
    modifier.texture, modifier.show_render = bpy.data.textures.new("Height", "IMAGE"), False
    modifier.texture.image = node.image


@pytest.mark.parametrize(
    "remove_dependency",
    [
        unlink_node,
        mute_node,
        hide_object,
        hide_parent,
        exclude_collection,
        move_to_unused_slot,
        override_material,
        use_as_reference_image,
        move_to_disabled_modifier,
    ],
)
def test_missing_file_that_is_not_rendered_is_ignored(scene, tmp_path, remove_dependency):
    remove_dependency(scene, add_cube_texture(tmp_path / "missing.png"))
    assert get_errors(scene) == ""


def test_packed_image_needs_no_file(scene, tmp_path):
    path = tmp_path / "wood.png"
    write_png(path)
    add_cube_texture(path).image.pack()
    path.unlink()
    assert get_errors(scene) == ""


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1\n"])
def test_file_that_is_no_image_is_reported(scene, tmp_path, content):
    if content and not hasattr(import_module("imbuf"), "file_type_from_buffer"):
        pytest.skip("this Blender cannot recognize an image by its header")
    path = tmp_path / "wood.png"
    path.write_bytes(content)
    add_cube_texture(path)
    assert str(path) in get_errors(scene)


def test_sequence_needs_only_files_of_rendered_frames(scene, tmp_path):
    for file_number in (11, 12, 14):
        write_png(tmp_path / f"shot2_{file_number:04}_color.png")
    user = add_cube_texture(tmp_path / "shot2_0011_color.png", "SEQUENCE").image_user
    user.frame_start, user.frame_duration, user.frame_offset = 5, 4, 10
    assert get_errors(scene, [5, 6, 8, 20]) == ""
    assert "shot2_0013_color.png" in get_errors(scene, [6, 7])


def test_each_udim_tile_needs_its_file(scene, tmp_path):
    write_png(tmp_path / "skin.1001.png")
    image = add_cube_texture(tmp_path / "skin.<UDIM>.png", "TILED").image
    image.reload()
    assert get_errors(scene) == ""
    image.tiles.new(1012)
    assert "skin.1012.png" in get_errors(scene)


@pytest.mark.parametrize("data_type", ["objects", "materials", "collections"])
def test_missing_library_is_reported_if_its_data_is_rendered(scene, tmp_path, data_type):
    library_path, shot_path = tmp_path / "library.blend", tmp_path / "shot.blend"
    collection = bpy.data.collections.new("Asset")
    sources = {"objects": bpy.data.objects["Cube"], "materials": bpy.data.materials[0], "collections": collection}
    bpy.data.libraries.write(str(library_path), {sources[data_type]}, fake_user=True)
    with bpy.data.libraries.load(str(library_path), link=True) as (_, linked):
        setattr(linked, data_type, [sources[data_type].name])
    holder = bpy.data.collections.new("Holder")
    scene.collection.children.link(holder)
    if data_type == "materials":
        holder.objects.link(bpy.data.objects.new("Prop", bpy.data.meshes.new("Prop")))
        holder.objects[0].data.materials.append(linked.materials[0])
    else:
        (holder.objects if data_type == "objects" else holder.children).link(getattr(linked, data_type)[0])
    save_blend_file(shot_path)
    library_path.unlink()
    bpy.ops.wm.open_mainfile(filepath=str(shot_path))
    assert str(library_path) in get_errors(bpy.context.scene)
    bpy.data.collections["Holder"].hide_render = True
    assert get_errors(bpy.context.scene) == ""


@pytest.mark.parametrize(
    "expression",
    ["frame / 3", "frame**2 % 3 - sum([1, 2])", "noise.random()", "max(x for x in (1, 2))", "len(str(frame))"],
)
def test_driver_is_reported_if_blender_blocks_it(scene, tmp_path, expression):
    bpy.data.objects["Cube"].driver_add("location", 0).driver.expression = expression
    save_blend_file(tmp_path / "driver.blend")
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "driver.blend"), use_scripts=False)
    assert ("--run-scripts" in get_errors(bpy.context.scene, are_scripts_blocked=True)) == bpy.app.autoexec_fail
    assert get_errors(bpy.context.scene) == ""


def test_driver_with_undefined_function_is_reported(scene):
    get_cube_shader().inputs["Roughness"].driver_add("default_value").driver.expression = "slide(frame)"
    assert "undefined name 'slide'" in get_errors(scene)


def test_blocked_script_is_reported_if_it_has_a_scene_handler(scene):
    script = bpy.data.texts.new("rig.py")
    script.use_module = True
    script.write("import bpy\nclass RigPanel(bpy.types.Panel): ...\n")
    assert get_errors(scene, are_scripts_blocked=True) == ""
    script.write("bpy.app.handlers.frame_change_pre.append(print)\n")
    assert "script 'rig.py'" in get_errors(scene, are_scripts_blocked=True)


@pytest.mark.parametrize("is_animation", [False, True])
def test_engine_names_each_cause_and_saves_no_frame(scene, tmp_path, is_animation):
    def render():
        bpy.ops.render.render(animation=is_animation, write_still=True)

    add_texture(scene, tmp_path / "wood.png")
    add_volume(scene, tmp_path / "smoke.vdb")
    scene.frame_end, scene.render.filepath, scene.renderflow.keyframe_interval = 1, str(tmp_path / "frame"), 0
    scene.renderflow.use_denoiser = False
    with pytest.raises(RenderFlowError, match=r"^(?=.*wood\.png)(?=.*smoke\.vdb).*Find Missing Files.*$"):
        check_scene(scene, [1], are_scripts_blocked=False, ignore_errors=False)
    with pytest.raises(RuntimeError, match=r"wood\.png.*Ignore Scene Errors"):
        render()
    assert not list(tmp_path.iterdir())
    scene.renderflow.ignore_scene_errors = True
    render()
    assert list(tmp_path.iterdir())

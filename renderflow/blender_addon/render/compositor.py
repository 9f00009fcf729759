"""Integrate RenderFlow with the compositor. Python cannot define an executable node, so results arrive as passes."""

# mypy: disable-error-code="valid-type"
# Blender declares properties by calls in annotations.

from pathlib import Path

import bpy
from bpy.props import BoolProperty, CollectionProperty, StringProperty
from bpy.types import Node, NodeTree

from ...capture.blend_files import OUTPUT_FORMATS, set_output_format
from ...core.common.frame import GUIDE_PASS
from ...errors import RenderFlowError, translate_import_errors
from ..compositor_tree import NODE_SPACING, get_or_create_compositor_tree
from ..settings import ENGINE_ID
from .final import load_pipeline

REVIEW_GROUP_NAME = "RenderFlow Review"
SHADED_DIRECTORY_NAME = "shaded"
OVERWRITE_REMEDY = "move it, or enable Overwrite in the file browser"
NODE_ROW_SPACING = NODE_SPACING * 0.7
# The suffixes of the view layer's `use_pass_` properties.
DENOISE_PASS_PROPERTIES = (
    *("vector", "normal", "z", "position", "emit", "environment"),
    *("diffuse_direct", "diffuse_indirect", "diffuse_color", "glossy_color", "transmission_color"),
)


class AddNodeGroup(bpy.types.Operator):
    """Enable the guide and G-buffer passes, and add a node group that mixes the result with its guide"""

    bl_idname = "renderflow.add_node_group"
    bl_label = "Add Compositor Nodes"
    bl_options = {"REGISTER", "UNDO"}  # noqa: RUF012 - Blender requires a set

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        return bool(context.scene.render.engine == ENGINE_ID)

    def execute(self, context: bpy.types.Context) -> set[str]:
        scene = context.scene
        scene.renderflow.use_compositor_passes = True
        tree = get_or_create_compositor_tree(scene)
        layers_nodes = (node for node in tree.nodes if node.type == "R_LAYERS" and node.scene == scene)
        layers_node = next(layers_nodes, None) or _add_node(tree, "CompositorNodeRLayers")
        layers_node.scene = scene
        group_node = _add_node(tree, "CompositorNodeGroup")
        group_node.node_tree = bpy.data.node_groups.get(REVIEW_GROUP_NAME) or _build_review_group()
        # Insert the group between the render and the consumers of its image. By default, it passes the image through.
        for target in [link.to_socket for link in layers_node.outputs["Image"].links]:
            tree.links.new(group_node.outputs["Image"], target)
        tree.links.new(layers_node.outputs["Image"], group_node.inputs["Result"])
        tree.links.new(layers_node.outputs[GUIDE_PASS], group_node.inputs["Guide"])
        return {"FINISHED"}


class ShadePasses(bpy.types.Operator):
    """Run the network on files from `renderflow render --save-passes`, and add the result as an Image node"""

    bl_idname = "renderflow.shade_passes"
    bl_label = "Shade Saved Passes"
    bl_options = {"REGISTER", "UNDO"}  # noqa: RUF012 - Blender requires a set

    directory: StringProperty(subtype="DIR_PATH")
    files: CollectionProperty(type=bpy.types.OperatorFileListElement)
    filter_glob: StringProperty(default="*.exr", options={"HIDDEN"})
    overwrite: BoolProperty(
        name="Overwrite",
        description="Also replace images of other passes or another size, and files that RenderFlow did not write",
        options={"SKIP_SAVE"},
    )

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> set[str]:
        context.window_manager.fileselect_add(self)
        return {"RUNNING_MODAL"}

    def execute(self, context: bpy.types.Context) -> set[str]:
        try:
            output_paths = self._shade_files(context)
        except (RenderFlowError, OSError) as error:
            self.report({"ERROR"}, str(error))
            return {"CANCELLED"}
        _add_image_node(get_or_create_compositor_tree(context.scene), output_paths)
        return {"FINISHED"}

    def _shade_files(self, context: bpy.types.Context) -> list[Path]:
        """Render the selected passes files, or all of them if none is selected, and return the output paths."""
        pipeline = load_pipeline(context.scene)
        with translate_import_errors():
            from ...exporters.exr import write_combined
            from ...exporters.passes_file import PASSES_SUFFIX, plan_output_paths, read_frame
            from ...exporters.shaded_files import claim_shaded_images
        directory = Path(bpy.path.abspath(self.directory))
        selected_paths = [directory / file.name for file in self.files if file.name]
        input_paths = selected_paths or list(directory.glob(f"*{PASSES_SUFFIX}"))
        if not input_paths:
            raise RenderFlowError(f"directory {directory} contains no {PASSES_SUFFIX} files")
        inputs_by_output = plan_output_paths(sorted(input_paths), directory / SHADED_DIRECTORY_NAME)
        window_manager = context.window_manager
        window_manager.progress_begin(0, len(inputs_by_output))
        try:
            with claim_shaded_images(inputs_by_output, overwrite=self.overwrite, remedy=OVERWRITE_REMEDY) as writer:
                for index, (output_path, input_path) in enumerate(inputs_by_output.items()):
                    window_manager.progress_update(index)
                    frame = read_frame(input_path)
                    image = pipeline.render(frame)
                    with writer.write(output_path) as staging_path:
                        write_combined(staging_path, image, frame.color_space)
        finally:
            window_manager.progress_end()
        return list(inputs_by_output)


class EnableDenoisePasses(bpy.types.Operator):
    """Turn on passes, Animated Seed and multilayer EXR, before Cycles renders frames for `renderflow denoise`"""

    bl_idname = "renderflow.enable_denoise_passes"
    bl_label = "Enable Denoise Passes"
    bl_options = {"REGISTER", "UNDO"}  # noqa: RUF012 - Blender requires a set

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        return hasattr(context.scene, "cycles")

    def execute(self, context: bpy.types.Context) -> set[str]:
        scene = context.scene
        for view_layer in (view_layer for view_layer in scene.view_layers if view_layer.use):
            for pass_name in DENOISE_PASS_PROPERTIES:
                setattr(view_layer, f"use_pass_{pass_name}", True)
        scene.cycles.use_animated_seed = True  # frames with the same noise have nothing to add to each other
        image_settings = scene.render.image_settings
        if image_settings.file_format != OUTPUT_FORMATS["exr"][1]:
            set_output_format(scene, "exr")
            image_settings.exr_codec = "ZIP"
        if scene.render.use_motion_blur:
            self.report({"WARNING"}, "Cycles writes no motion vectors under motion blur, so moving areas gain less")
        return {"FINISHED"}


class DenoisePassesPanel(bpy.types.Panel):
    """The button for `renderflow denoise`, beside Cycles' own passes."""

    bl_idname = "RENDERFLOW_PT_denoise_passes"
    bl_label = "RenderFlow Denoise"
    bl_space_type = "PROPERTIES"
    bl_region_type = "WINDOW"
    bl_context = "view_layer"

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        return bool(context.engine == "CYCLES")

    def draw(self, context: bpy.types.Context) -> None:
        self.layout.operator(EnableDenoisePasses.bl_idname, icon="RENDERLAYERS")


CLASSES = (AddNodeGroup, ShadePasses, EnableDenoisePasses, DenoisePassesPanel)


def _add_node(tree: NodeTree, node_type: str) -> Node:
    """Add a node of `node_type` above the existing nodes."""
    max_y = max((node.location.y for node in tree.nodes), default=0)
    node = tree.nodes.new(node_type)
    node.location = NODE_SPACING, max_y + NODE_ROW_SPACING
    return node


def _add_image_node(tree: NodeTree, image_paths: list[Path]) -> None:
    """Add an Image node for the first of `image_paths`, or an image sequence if they are named by frame number."""
    node = _add_node(tree, "CompositorNodeImage")
    numbered_paths = [path for path in image_paths if path.stem.isdecimal()]
    node.image = bpy.data.images.load(str((numbered_paths or image_paths)[0]))
    frame_numbers = [int(path.stem) for path in numbered_paths]
    if len(frame_numbers) > 1:  # an image sequence cannot have negative frame numbers
        first_frame, last_frame = min(frame_numbers), max(frame_numbers)
        node.image.source = "SEQUENCE"
        node.frame_start, node.frame_offset = first_frame, first_frame - 1
        node.frame_duration = last_frame - first_frame + 1


def _build_review_group() -> NodeTree:
    """Build the node group whose Image is mix(Guide, Result, Strength), and whose Change is |Result - Guide|."""
    tree = bpy.data.node_groups.new(REVIEW_GROUP_NAME, "CompositorNodeTree")
    for name, in_out in (("Image", "OUTPUT"), ("Change", "OUTPUT"), ("Result", "INPUT"), ("Guide", "INPUT")):
        tree.interface.new_socket(name, in_out=in_out, socket_type="NodeSocketColor")
    strength = tree.interface.new_socket("Strength", in_out="INPUT", socket_type="NodeSocketFloat")
    strength.default_value, strength.min_value, strength.max_value = 1, 0, 1
    strength.description = "Mix factor or mask: 0 outputs the guide, and 1 outputs the result"
    input_node, output_node = tree.nodes.new("NodeGroupInput"), tree.nodes.new("NodeGroupOutput")
    input_node.location.x, output_node.location.x = -NODE_SPACING, NODE_SPACING
    for row_index, (output_name, blend_type) in enumerate((("Image", "MIX"), ("Change", "DIFFERENCE"))):
        mix_node = tree.nodes.new("ShaderNodeMix")
        mix_node.data_type, mix_node.blend_type = "RGBA", blend_type
        mix_node.location.y = -row_index * NODE_SPACING
        factor_input, first_input, second_input = (socket for socket in mix_node.inputs if socket.enabled)
        factor_input.default_value = 1
        if blend_type == "MIX":
            tree.links.new(input_node.outputs["Strength"], factor_input)
        tree.links.new(input_node.outputs["Guide"], first_input)
        tree.links.new(input_node.outputs["Result"], second_input)
        tree.links.new(next(socket for socket in mix_node.outputs if socket.enabled), output_node.inputs[output_name])
    return tree

"""Apply the overwrite policy to the compositor's File Output nodes, by redirecting them to a staging directory."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import bpy
import imbuf
from bpy.types import Node, NodeTree

from ...capture.blend_files import escape_path_template, get_output_size
from ...capture.overrides import override_properties
from ...errors import RenderFlowError
from ...files import INCOMPLETE_FILE_REASON, WriteError, create_staging_directory, translate_write_errors
from ...outputs.policy import OutputWriter

HAS_NAMED_ITEMS = bpy.app.version >= (5, 0)  # Blender 4.5 has `base_path` and `file_slots` instead
FRAME_NUMBER_PLACEHOLDER = "####"
PROBE_BYTES_PER_PIXEL = 8  # 16-bit RGBA
MULTILAYER_FORMAT = "OPEN_EXR_MULTILAYER"
SUFFIXES_BY_FORMAT = {  # the suffix of any other format is its lowercase name
    "CINEON": ".cin",
    "IRIS": ".rgb",
    "JPEG": ".jpg",
    "JPEG2000": ".jp2",
    "OPEN_EXR": ".exr",
    MULTILAYER_FORMAT: ".exr",
    "TARGA": ".tga",
    "TARGA_RAW": ".tga",
    "TIFF": ".tif",
}
DECODED_SUFFIXES = (".cin", ".dpx", ".hdr", ".jp2", ".j2c", ".rgb", ".tga", ".tif")  # `is_complete_file` lacks them


@dataclass(frozen=True)
class FileOutput:
    """A File Output node. Its paths are templates, which may contain `//`, `#` and variables in braces."""

    node: Node
    directory: str
    name_prefix: str

    def list_name_templates(self) -> list[str]:
        """Return the name of each file that the node writes, relative to `directory`."""
        node = self.node
        if node.format.file_format == MULTILAYER_FORMAT:
            is_linked = any(socket.is_linked for socket in node.inputs)
            return [self._complete_name(self.name_prefix, node.format)] if is_linked else []
        return [
            self._complete_name(self.name_prefix + name, image_format)
            for (name, image_format), socket in zip(_list_items(node), node.inputs, strict=False)
            if socket.is_linked
        ]

    def redirect(self, staging_directory: Path) -> Path:
        """Make the node write below `staging_directory`, and return the directory that replaces its own."""
        parent_count = max((name.count("..") for name in self.list_name_templates()), default=0)
        directory = staging_directory.joinpath(*["_"] * parent_count)  # a name may start with "../"
        directory_template = escape_path_template(directory) + os.sep
        if HAS_NAMED_ITEMS:
            self.node.directory = directory_template
        else:
            self.node.base_path = directory_template + self.name_prefix
        return directory

    def expand(self, scene: bpy.types.Scene, name_template: str, frame_numbers: list[int]) -> list[Path]:
        """Return the path of `name_template` at each frame. The scene's output format must not be a video."""
        template = os.path.join(self.directory, name_template).replace("{node_name}", self.node.name)
        with override_properties(lambda: scene.render, filepath=template, use_file_extension=False):
            try:
                return [Path(os.path.abspath(scene.render.frame_path(frame=number))) for number in frame_numbers]
            except RuntimeError as error:
                raise RenderFlowError(f"File Output node {self.node.name!r} has an invalid path ({error})") from error

    def _complete_name(self, name: str, image_format: bpy.types.ImageFormatSettings) -> str:
        suffix = SUFFIXES_BY_FORMAT.get(image_format.file_format, f".{image_format.file_format.lower()}")
        if "#" not in name:
            name += FRAME_NUMBER_PLACEHOLDER
        return name.removesuffix(suffix) + suffix if getattr(self.node, "use_file_extension", True) else name


class FileOutputs:
    """The File Output nodes of the open file. Creating this modifies them, and they are not restored."""

    def __init__(self, scene: bpy.types.Scene) -> None:
        self._scene = scene
        trees = [*bpy.data.node_groups, *(getattr(other, "node_tree", None) for other in bpy.data.scenes)]
        nodes = [node for tree in trees if tree for node in tree.nodes if node.type == "OUTPUT_FILE"]
        self._outputs = list(map(_prepare_node, nodes))
        self._active_nodes = [node for tree in _list_compositor_trees(scene) for node in _walk_active_nodes(tree)]
        self._staging_directory = Path()  # set by `redirect`
        self._redirected_directories: list[Path] = []

    def predict_paths(self, frame_numbers: list[int]) -> dict[int, list[Path]]:
        """Return the files that the scene's compositor writes at each frame. `publish` checks any others."""
        paths_by_template = [
            output.expand(self._scene, name_template, frame_numbers)
            for output in self._outputs
            for name_template in self._list_active_templates(output)
        ]
        return {number: [paths[index] for paths in paths_by_template] for index, number in enumerate(frame_numbers)}

    @contextmanager
    def redirect(self, image_path: Path) -> Iterator[None]:
        """Make all nodes write to a staging directory, which is named after `image_path` and is beside it."""
        with create_staging_directory(image_path.parent.resolve(), image_path.name) as staging_directory:
            self._staging_directory = staging_directory
            self._redirected_directories = [
                output.redirect(staging_directory / str(index)) for index, output in enumerate(self._outputs)
            ]
            yield

    def publish(self, writer: OutputWriter) -> None:
        """Move the files of the frame that has just been rendered to the directories of their nodes."""
        for index, output in enumerate(self._outputs):
            staged_paths = [path for path in (self._staging_directory / str(index)).rglob("*") if path.is_file()]
            if len(staged_paths) < len(self._list_active_templates(output)):
                self._require_free_space(output)
            if not staged_paths:
                continue
            [example_path] = output.expand(self._scene, FRAME_NUMBER_PLACEHOLDER, [self._scene.frame_current])
            for staged_path in sorted(staged_paths):
                relative_path = os.path.relpath(staged_path, self._redirected_directories[index])
                path = Path(os.path.normpath(example_path.parent / relative_path))
                if path.suffix in DECODED_SUFFIXES and not _is_decodable(staged_path):
                    raise WriteError(path, INCOMPLETE_FILE_REASON)
                with writer.write(path) as staging_path:
                    shutil.copyfile(staged_path, staging_path)  # the node's directory may be on another file system
                staged_path.unlink()

    def _list_active_templates(self, output: FileOutput) -> list[str]:
        return output.list_name_templates() if output.node in self._active_nodes else []

    def _require_free_space(self, output: FileOutput) -> None:
        """Raise `WriteError` unless an image fits on the disk.

        A file may be missing because its input has no image, or because Blender deleted it after a failed write.
        """
        width, height = get_output_size(self._scene)
        probe_path = self._staging_directory / "probe"
        with translate_write_errors(Path(bpy.path.abspath(output.directory))):
            probe_path.write_bytes(os.urandom(width * height * PROBE_BYTES_PER_PIXEL))  # not compressible
            probe_path.unlink()


def _prepare_node(node: Node) -> FileOutput:
    """Split the node's path, and number its files: from Blender 5.0, only Render Animation appends the frame."""
    is_multilayer = node.format.file_format == MULTILAYER_FORMAT
    if not HAS_NAMED_ITEMS:
        directory, name_prefix = os.path.split(node.base_path) if is_multilayer else (node.base_path, "")
        return FileOutput(node, directory, name_prefix)
    if "#" not in node.file_name:
        if is_multilayer:
            node.file_name += FRAME_NUMBER_PLACEHOLDER
        else:
            for item in node.file_output_items:
                if "#" not in item.name:
                    item.name += FRAME_NUMBER_PLACEHOLDER
    return FileOutput(node, node.directory, node.file_name)


def _list_items(node: Node) -> list[tuple[str, bpy.types.ImageFormatSettings]]:
    """Return the name and the image format of each input of a node that writes one file per input."""
    if HAS_NAMED_ITEMS:
        return [(item.name, (item if item.override_node_format else node).format) for item in node.file_output_items]
    return [(slot.path, (node if slot.use_node_format else slot).format) for slot in node.file_slots]


def _list_compositor_trees(scene: bpy.types.Scene) -> list[NodeTree | None]:
    if not scene.render.use_compositing:
        return []
    if hasattr(scene, "compositor_effects"):
        return [effect.node_group for effect in scene.compositor_effects if effect.enable_for_render]
    if HAS_NAMED_ITEMS:
        return [scene.compositing_node_group]
    return [scene.node_tree] if scene.use_nodes else []


def _walk_active_nodes(tree: NodeTree | None) -> Iterator[Node]:
    """Yield the unmuted nodes of `tree` and of its groups."""
    for node in tree.nodes if tree else ():
        if not node.mute:
            yield node
            yield from _walk_active_nodes(getattr(node, "node_tree", None))


def _is_decodable(path: Path) -> bool:
    try:
        imbuf.load(str(path)).free()
    except (OSError, ValueError):
        return False
    return True

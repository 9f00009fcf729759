"""Check that a scene can be rendered as its author sees it. Blender itself renders on without the missing parts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from os.path import normpath
from typing import Any

import bpy

from ...errors import RenderFlowError
from .dependencies import Dependency, find_dependencies
from .external_files import find_missing_files
from .scripts import find_handler_scripts, find_undefined_names, iterate_python_drivers, requires_trust
from .sequencer import format_sequencer_notice, is_sequencer_active

# The message template of each type of error. Its causes replace the braces.
MISSING_FILES = "missing or unreadable files: {} (restore them, or use File > External Data > Find Missing Files)"
MISSING_LIBRARIES = "missing linked data: {} (restore the library, or relocate it in the Outliner)"
BLOCKED_SCRIPTS = "blocked Python: {} (if you trust the file, pass --run-scripts, or allow its scripts in Blender)"
UNDEFINED_NAMES = "failing drivers: {} (run the script or enable the add-on that defines the name)"


def check_scene(
    scene: bpy.types.Scene,
    frame_numbers: Iterable[int],
    *,
    are_scripts_blocked: bool,
    ignore_errors: bool,
    with_audio: bool = False,
) -> str:
    """Raise `RenderFlowError` if the render of `frame_numbers` depends on anything that is missing or blocked.

    With `ignore_errors`, return a warning instead. Return an empty string if there is no error.
    """
    causes_by_template: dict[str, dict[str, None]] = defaultdict(dict)  # the values are ordered sets
    for dependency in find_dependencies(scene, frame_numbers, with_audio=with_audio):
        for template, cause in _iterate_errors(dependency, are_scripts_blocked=are_scripts_blocked):
            causes_by_template[template][cause] = None
    for text in find_handler_scripts() if are_scripts_blocked else ():
        causes_by_template[BLOCKED_SCRIPTS][f"script {text.name!r}"] = None
    description = "; ".join(template.format(", ".join(causes)) for template, causes in causes_by_template.items())
    if description and not ignore_errors:
        if is_sequencer_active(scene):
            description += f"; {format_sequencer_notice(scene)}"
        raise RenderFlowError(
            f"scene {scene.name!r} has {description}. To render anyway, pass --ignore-scene-errors, or enable"
            " Ignore Scene Errors in the Render properties"
        )
    return description and f"rendering despite {description}"


def _iterate_errors(dependency: Dependency, *, are_scripts_blocked: bool) -> Iterator[tuple[str, str]]:
    """Yield the message template and the cause of each error of `dependency`."""
    struct = dependency.struct
    if isinstance(struct, bpy.types.ID) and struct.is_missing:
        library = struct.library or struct.override_library.reference.library
        yield MISSING_LIBRARIES, f"{_describe(struct)} from {normpath(bpy.path.abspath(library.filepath))!r}"
        return
    if paths := find_missing_files(dependency):
        remainder = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
        yield MISSING_FILES, f"{normpath(paths[0])!r}{remainder} of {_describe(getattr(struct, 'image', struct))}"
    for fcurve in iterate_python_drivers(struct):
        driver_description = f"driver {fcurve.driver.expression!r} on {fcurve.data_path} of {_describe(struct)}"
        if are_scripts_blocked and requires_trust(fcurve.driver):
            yield BLOCKED_SCRIPTS, driver_description
        elif names := find_undefined_names(fcurve.driver):
            yield UNDEFINED_NAMES, f"{driver_description} uses the undefined name {names[0]!r}"


def _describe(struct: Any) -> str:
    """Return the type and the name of `struct`, and those of its data-block if it is not one itself."""
    description = f"{struct.bl_rna.name} {struct.name!r}"
    if isinstance(struct, bpy.types.ID) or struct.id_data.is_embedded_data:
        return description
    return f"{description} in {_describe(struct.id_data)}"

"""Find the Python handlers and drivers that can change a scene during a render, and suspend handlers."""

import ast
import builtins
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import bpy

ROOT_PACKAGE = __name__.rsplit(".", 3)[0]
FRAME_CHANGE_EVENTS = ("frame_change_pre", "frame_change_post")
# The lists of `bpy.app.handlers` that Blender calls between one frame of an animation and the next.
PER_FRAME_EVENTS = (*FRAME_CHANGE_EVENTS, "render_pre", "render_post", "render_write", "render_stats")
SCENE_HANDLER_PATTERN = re.compile(r"\b(frame_change_(pre|post)|render_(init|pre))\b")
# The built-in names that Blender permits in a driver of an untrusted file.
SAFE_BUILTINS = frozenset(("all", "any", "bool", "float", "int", "len", "max", "min", "pow", "round", "sum"))
VIEWPORT_PROPERTIES = ("hide_viewport", "show_viewport", "hide_select")


def has_user_handlers(events: Iterable[str]) -> bool:
    """Return whether a script or another add-on has a handler for any of `events`, which name handler lists."""
    return any(_is_user_handler(handler) for event in events for handler in getattr(bpy.app.handlers, event))


@contextmanager
def suspend_user_handlers(events: Iterable[str]) -> Iterator[None]:
    """Remove the handlers of scripts and other add-ons for `events`, and restore them in their order on exit."""
    handler_lists = [getattr(bpy.app.handlers, event) for event in events]
    original_lists = [list(handlers) for handlers in handler_lists]
    for handlers in handler_lists:
        handlers[:] = [handler for handler in handlers if not _is_user_handler(handler)]
    try:
        yield
    finally:
        for handlers, original_handlers in zip(handler_lists, original_lists, strict=True):
            handlers[:] = [*original_handlers, *(handler for handler in handlers if handler not in original_handlers)]


def find_handler_scripts() -> list[bpy.types.Text]:
    """Return the texts that run when the file opens and mention a handler. Others, such as rig panels, are UI."""
    return [text for text in bpy.data.texts if text.use_module and SCENE_HANDLER_PATTERN.search(text.as_string())]


def iterate_python_drivers(struct: Any) -> Iterator[bpy.types.FCurve]:
    """Yield the drivers of `struct` that Python evaluates, except those of viewport settings or removed properties."""
    animation_data = getattr(struct, "animation_data", None)
    for fcurve in animation_data.drivers if animation_data else ():
        driver = fcurve.driver
        if fcurve.mute or driver.type != "SCRIPTED" or driver.is_simple_expression:
            continue
        try:
            struct.path_resolve(fcurve.data_path)
        except ValueError:
            continue
        if not fcurve.data_path.endswith(VIEWPORT_PROPERTIES):
            yield fcurve


def requires_trust(driver: bpy.types.Driver) -> bool:
    """Return whether Blender refuses to evaluate `driver` unless the file's scripts are allowed."""
    nodes = _parse_expression(driver)
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    names |= {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    has_scope = any(isinstance(node, ast.comprehension | ast.Lambda) for node in nodes)
    return has_scope or bool(names - _get_defined_names(driver) - SAFE_BUILTINS)


def find_undefined_names(driver: bpy.types.Driver) -> list[str]:
    """Return the names that the expression of `driver` reads, and that no script has defined."""
    nodes = _parse_expression(driver)
    names = [node for node in nodes if isinstance(node, ast.Name)]
    local_names = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    local_names |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    return sorted({node.id for node in names} - local_names - _get_defined_names(driver) - set(dir(builtins)))


def _parse_expression(driver: bpy.types.Driver) -> list[ast.AST]:
    """Return the syntax nodes of the expression of `driver`: none if it is invalid, and so fails everywhere."""
    try:
        return list(ast.walk(ast.parse(driver.expression.strip(), mode="eval")))
    except SyntaxError:
        return []


def _get_defined_names(driver: bpy.types.Driver) -> set[str]:
    # Blender adds the literal names to the namespace only when it evaluates a driver.
    return {"frame", "self", "depsgraph", *bpy.app.driver_namespace, *(variable.name for variable in driver.variables)}


def _is_user_handler(handler: Callable[..., object]) -> bool:
    return not f"{getattr(handler, '__module__', '')}.".startswith(f"{ROOT_PACKAGE}.")

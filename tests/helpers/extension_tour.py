"""Install the extension zip in a clean profile, use each feature, and uninstall it.

Usage: extension_tour.py ZIP PROFILE_DIRECTORY. `test_extension` runs it, and checks the images that it writes.
"""

import sys
import threading
from pathlib import Path

import bpy

MODULE = "bl_ext.user_default.renderflow"
zip_path, profile_directory = sys.argv[1], Path(sys.argv[2])
timers, register_timer = [], bpy.app.timers.register
bpy.app.timers.register = lambda timer, **options: timers.append(timer) or register_timer(timer, **options)


def get_global_state():
    """Return all that an add-on could leave behind: handlers, timers, threads, types and properties."""
    handler_lists = (getattr(bpy.app.handlers, name) for name in dir(bpy.app.handlers))
    return (
        [list(handlers) for handlers in handler_lists if isinstance(handlers, list)],
        list(filter(bpy.app.timers.is_registered, timers)),
        threading.enumerate(),
        [name for name in dir(bpy.types) if "renderflow" in name.lower()],
        hasattr(bpy.types.Scene, "renderflow"),
    )


initial_state = get_global_state()
bpy.ops.extensions.package_install_files(filepath=zip_path, repo="user_default", enable_on_install=True)
assert not {"torch", "renderflow"} & set(sys.modules)
assert any(profile_directory.glob("extensions/.local/lib/*/site-packages/einops"))
assert not sys.modules["addon_utils"]._extensions_warnings_get()

scene, still_path = bpy.context.scene, profile_directory / "still.png"
scene.render.engine, scene.cycles.samples, scene.render.resolution_percentage = "RENDERFLOW", 16, 4
scene.render.filepath = str(still_path)
bpy.ops.render.render(write_still=True)
scene.render.filepath, scene.frame_start, scene.frame_end = str(profile_directory / "frame"), 8, 9
bpy.ops.render.render(animation=True)
scene.renderflow.photo.path, scene.renderflow.photo.dino_folder = str(still_path), str(profile_directory)
assert bpy.ops.renderflow.make_maps() == bpy.ops.renderflow.create_material() == {"FINISHED"}
assert bpy.data.objects["Cube"].active_material.name == "still"
scene.renderflow.relight.text = "from the left"
with bpy.context.temp_override(edit_image=bpy.data.images.load(str(still_path))):
    bpy.ops.renderflow.relight()
(profile_directory / "relit.png").write_bytes(bpy.data.images["still_relit.png"].packed_file.data)

bpy.ops.preferences.addon_disable(module=MODULE)
assert get_global_state() == initial_state, (get_global_state(), initial_state)
bpy.ops.preferences.addon_enable(module=MODULE)
assert scene.renderflow.relight.text == "from the left"
[repository] = [repo for repo in bpy.context.preferences.extensions.repos if repo.module == "user_default"]
bpy.ops.extensions.package_uninstall(repo_directory=repository.directory, pkg_id="renderflow")
assert get_global_state() == initial_state, (get_global_state(), initial_state)
assert not any(profile_directory.glob("extensions/user_default/renderflow/*"))

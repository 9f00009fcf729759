"""RenderFlow, a neural render engine for Blender. Importing it needs neither torch nor bpy."""

import os

__version__ = "0.2.0"

# torch reads this at its first allocation, and then uses transparent huge pages on Linux. Mapping 4 KB pages takes a
# fifth of the network's CPU time. It is set here because every interface imports this module first.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def register() -> None:
    """Register the add-on's classes, properties and handlers with Blender."""
    from . import blender_addon  # bpy exists only inside Blender

    blender_addon.register()


def unregister() -> None:
    """Undo `register`."""
    from . import blender_addon

    blender_addon.unregister()

"""Make the installed packages importable, without shadowing those of Blender or of other add-ons."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

TORCH_PACKAGES = ("torch", "torchgen", "functorch")  # the top-level packages of torch's wheel

_cleanup = ExitStack()  # undoes `set_search_paths`


class _TorchFinder:
    """Imports torch from `directory` if it is there. Otherwise an unsuitable build that is earlier would be used."""

    def __init__(self, directory: str) -> None:
        self._directory = directory

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, [self._directory]) if name in TORCH_PACKAGES else None
        return spec if spec and spec.origin else None


def set_search_paths(install_directory: str, extra_directory: str) -> None:
    """Append both directories to `sys.path`, in place of the previous ones. An empty string is skipped."""
    clear_search_paths()
    for directory in (install_directory, extra_directory):
        if directory and directory not in sys.path:
            sys.path.append(directory)
            _cleanup.callback(_remove_search_path, directory)
    if install_directory:
        finder = _TorchFinder(install_directory)
        sys.meta_path.insert(0, finder)
        _cleanup.callback(sys.meta_path.remove, finder)


def clear_search_paths() -> None:
    """Undo `set_search_paths`."""
    _cleanup.close()


def _remove_search_path(directory: str) -> None:
    with suppress(ValueError):  # another script may have removed it
        sys.path.remove(directory)

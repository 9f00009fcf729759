"""Find the HDRIs, models, texture sets and body meshes that the scene generators use."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...errors import RenderFlowError

BASE_COLOR_MAP_NAME = "basecolor"


@dataclass(frozen=True)
class Assets:
    """Paths of asset files by type. The generators fall back to procedural content for an empty type."""

    hdris: tuple[Path, ...] = ()
    models: tuple[Path, ...] = ()  # glTF
    base_color_textures: tuple[Path, ...] = ()  # one per texture set; see `get_texture_map_path`
    body_meshes: tuple[Path, ...] = ()  # MakeHuman's `3dobjs/base.obj`, inside its data directory

    def list_names(self) -> list[str]:
        """Return `DIRECTORY/FILE` for each asset, which identifies it independently of the machine."""
        paths = (*self.hdris, *self.models, *self.base_color_textures, *self.body_meshes)
        return [f"{path.parent.name}/{path.name}" for path in paths]


def find_assets(directories: Sequence[Path], excluded_names: Sequence[str] = ()) -> Assets:
    """Search `directories` recursively, skipping files whose stem or parent directory is in `excluded_names`."""
    paths: list[Path] = []
    for directory in directories:
        if not directory.is_dir():
            raise RenderFlowError(f"--assets {directory}: no such directory")
        paths += sorted(path for path in directory.resolve().rglob("*") if path.is_file())
    for name in excluded_names:
        included_paths = [path for path in paths if name not in (path.stem, path.parent.name)]
        if len(included_paths) == len(paths):  # a typo would silently leak a held-out asset into training
            raise RenderFlowError(f"--exclude: no asset is named {name!r}")
        paths = included_paths

    def filter_by_suffix(*suffixes: str) -> tuple[Path, ...]:
        return tuple(path for path in paths if path.suffix.lower() in suffixes)

    images = filter_by_suffix(".png", ".jpg", ".jpeg")
    return Assets(
        hdris=filter_by_suffix(".exr", ".hdr"),
        models=filter_by_suffix(".glb", ".gltf"),
        base_color_textures=tuple(path for path in images if BASE_COLOR_MAP_NAME in path.stem),
        body_meshes=tuple(path for path in paths if path.match("3dobjs/base.obj")),
    )


def get_texture_map_path(base_color_path: Path, map_name: str) -> Path:
    """Return the path of another map, such as "normal", of the same texture set. The file may not exist."""
    return base_color_path.with_name(base_color_path.name.replace(BASE_COLOR_MAP_NAME, map_name))

"""Identify the packages that RenderFlow 0.1.0 installed into Blender's `scripts/modules` directory.

That directory comes first on `sys.path`, so they shadow the packages of Blender and of every other add-on. It also
holds the user's own modules, and 0.1.0 kept no list, so ownership is derived from pip's metadata.
"""

import csv
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import Distribution
from pathlib import Path, PurePosixPath

# The distributions that 0.1.0 requested, one set per call of pip.
REQUESTED_GROUPS = ({"torch"}, {"huggingface_hub", "imagecodecs", "pillow", "pillow_heif", "tokenizers"})
SCRIPTS_DIRECTORY_NAME = "bin"  # 0.1.0 discarded it, whereas a plain `pip install --target` keeps it
# RECORD of a package that was copied from a site-packages directory lists its scripts under one of these.
SITE_PACKAGES_PREFIXES = ("../../../", "../../Scripts/")


@dataclass(frozen=True)
class InstalledDistribution:
    files: list[Path]  # those that exist, relative to the installation directory
    dependencies: set[str]  # including optional ones
    is_requested: bool  # as opposed to installed as a dependency
    is_pip_target: bool  # whether `pip install --target` may have installed it


def list_distribution_names(directory: Path) -> set[str]:
    """Return the normalized names of the distributions in `directory`."""
    return {_normalize_name(path.name.partition("-")[0]) for path in directory.glob("*.dist-info")}


def plan_migration(directory: Path, installed_names: set[str]) -> tuple[set[Path], set[Path]]:
    """Return the files of 0.1.0 in `directory` that are still needed, and those that are obsolete, as relative paths.

    `installed_names` are the distributions that supersede them. A distribution that the user installed, or that one of
    those depends on, is in neither set.
    """
    distributions = _read_distributions(directory)
    root_names = {name for group in REQUESTED_GROUPS if _is_legacy_group(group, distributions) for name in group}
    candidate_names = _find_dependency_closure(root_names, distributions)
    user_names = {
        name
        for name, distribution in distributions.items()
        if name not in candidate_names
        or not distribution.is_pip_target
        or (distribution.is_requested and name not in root_names)
    }
    owned_names = candidate_names - _find_dependency_closure(user_names, distributions)
    # Optional dependencies can lead from a retained root to a superseded one, whose own dependencies are obsolete.
    retained = {name: distribution for name, distribution in distributions.items() if name not in installed_names}
    needed_names = owned_names & _find_dependency_closure(root_names, retained)
    needed_files = {path for name in needed_names for path in distributions[name].files}
    return needed_files, {path for name in owned_names for path in distributions[name].files} - needed_files


def remove_empty_directories(directory: Path, moved_files: Iterable[Path]) -> None:
    """Remove the bytecode of the relative `moved_files` from `directory`, and the subdirectories that become empty."""
    subdirectories: set[Path] = set()
    for path in moved_files:
        subdirectories.update(path.parents[:-1])
        if path.suffix == ".py":
            subdirectories.add(path.parent / "__pycache__")
            for bytecode_path in (directory / path.parent / "__pycache__").glob(f"{path.stem}.*.pyc"):
                with suppress(OSError):
                    bytecode_path.unlink()
    for subdirectory in sorted(subdirectories, reverse=True):  # children before their parents
        with suppress(OSError):
            (directory / subdirectory).rmdir()


def _is_legacy_group(names: set[str], distributions: Mapping[str, InstalledDistribution]) -> bool:
    """Return whether all of `names` are installed, and none has its console scripts."""
    return names <= distributions.keys() and not any(
        path.parts[0] == SCRIPTS_DIRECTORY_NAME for name in names for path in distributions[name].files
    )


def _find_dependency_closure(names: set[str], distributions: Mapping[str, InstalledDistribution]) -> set[str]:
    """Return those of `names`, and of their direct and indirect dependencies, that are in `distributions`."""
    closure: set[str] = set()
    while names := (names & distributions.keys()) - closure:
        closure |= names
        names = {dependency for name in names for dependency in distributions[name].dependencies}
    return closure


def _read_distributions(directory: Path) -> dict[str, InstalledDistribution]:
    """Read the distributions in `directory` by normalized name. Several versions of one are merged."""
    distributions = {}
    for name in list_distribution_names(directory):
        paths = [path for path in directory.glob("*.dist-info") if _normalize_name(path.name.partition("-")[0]) == name]
        versions = [Distribution.at(path) for path in paths]
        lines = [line for version in versions for line in (version.read_text("RECORD") or "").splitlines() if line]
        rows = list(csv.reader(lines))
        # RECORD lists scripts and data as "../../bin/NAME", but `--target` moves them into the directory.
        files = {Path(*(part for part in PurePosixPath(row[0]).parts if part != "..")) for row in rows}
        distributions[name] = InstalledDistribution(
            [path for path in files if not path.anchor and (directory / path).is_file()],
            {_normalize_name(requirement) for version in versions for requirement in version.requires or ()},
            any((path / "REQUESTED").exists() for path in paths),
            all((version.read_text("INSTALLER") or "").strip() == "pip" for version in versions)
            and not any(row[0].startswith(SITE_PACKAGES_PREFIXES) for row in rows),
        )
    return distributions


def _normalize_name(requirement: str) -> str:
    """Return the name in `requirement` in lowercase, with underscores as separators."""
    return re.sub(r"[-_.]+", "_", re.split(r"[^\w.-]", requirement, maxsplit=1)[0]).lower()

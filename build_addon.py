"""Write dist/renderflow-VERSION.zip, a Blender extension whose top level is the package's directory."""

import json
import subprocess
import sys
from itertools import product
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

from renderflow import __version__
from renderflow.files import write_atomically
from scripts.import_graph import PACKAGE_DIRECTORY, find_modules, find_reachable_modules

ROOT_DIRECTORY = Path(__file__).parent
# The preferences install the large packages. Blender has numpy.
BUNDLED_PACKAGES = ("einops==0.8.2", "safetensors==0.8.0", "OpenEXR==3.5.6")
# Blender refuses an extension that has no wheels for its Python. Linux distributions build it with their own.
PYTHON_VERSIONS = ("3.11", "3.12", "3.13", "3.14", "3.15")
WHEEL_TAGS = {
    "linux-x64": ("manylinux_2_28_x86_64", "manylinux_2_17_x86_64"),
    "windows-x64": ("win_amd64",),
    "macos-arm64": ("macosx_11_0_arm64",),
}


def build_extension(output_directory: Path) -> Path:
    """Write the zip to `output_directory`, and return its path."""
    path = output_directory / f"renderflow-{__version__}.zip"
    manifest = (ROOT_DIRECTORY / "blender_manifest.toml").read_text(encoding="utf-8")
    wheels = {f"wheels/{wheel.name}": wheel for wheel in download_wheels()}
    fields = {"version": __version__, "platforms": list(WHEEL_TAGS), "wheels": [f"./{name}" for name in wheels]}
    with write_atomically(path) as staged_path, ZipFile(staged_path, "w", ZIP_DEFLATED) as archive:
        header = "".join(f"{key} = {json.dumps(value)}\n" for key, value in fields.items())
        archive.writestr("blender_manifest.toml", header + manifest)
        archive.write(ROOT_DIRECTORY / "LICENSE", "LICENSE")
        for source in list_addon_files():
            archive.write(source, source.relative_to(PACKAGE_DIRECTORY))
        for name, wheel in wheels.items():
            archive.write(wheel, name, ZIP_STORED)
    return path


def list_addon_files() -> list[Path]:
    """Return the modules that `renderflow.register` can come to import, and the shipped weights."""
    modules = find_modules()
    weights = (PACKAGE_DIRECTORY / "models" / "weights").glob("*.safetensors")
    return sorted([*(modules[name] for name in find_reachable_modules("renderflow")), *weights])


def download_wheels() -> list[Path]:
    """Return the wheels of BUNDLED_PACKAGES for every Python and platform. They are cached in build/."""
    directory = ROOT_DIRECTORY / "build" / "-".join([*BUNDLED_PACKAGES, *PYTHON_VERSIONS, *WHEEL_TAGS])
    if not directory.exists():
        command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
        with write_atomically(directory) as staged_directory:
            for python_version, tags in product(PYTHON_VERSIONS, WHEEL_TAGS.values()):
                options = [f"--dest={staged_directory}", f"--python-version={python_version}"]
                options += [f"--platform={tag}" for tag in tags]
                subprocess.run([*command, *options, *BUNDLED_PACKAGES], check=True)
    return sorted(directory.glob("*.whl"))


if __name__ == "__main__":
    print(build_extension(ROOT_DIRECTORY / "dist"))

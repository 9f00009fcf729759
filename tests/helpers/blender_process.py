"""Run the extension in a Blender executable, inside the Debian chroot that `make test-gui` builds."""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import bpy
from PIL import Image

from build_addon import build_extension

CHROOT_DIRECTORY = Path(os.environ.get("RENDERFLOW_BLENDER_ROOT", "/"))
SCRIPTS_DIRECTORY = Path(__file__).parents[1] / "gui" / "scripts"
SCREEN_SIZE = (1280, 800)
BYTES_PER_PIXEL = 4  # in Xvfb's framebuffer
TIMEOUT_SECONDS = 1200


@contextmanager
def install_extension():
    """Yield a working directory in the chroot, with the extension installed and the open file saved as scene.blend.

    The path is the host's, so it includes `CHROOT_DIRECTORY`.
    """
    with tempfile.TemporaryDirectory(dir=CHROOT_DIRECTORY / "tmp") as directory_name:
        directory = Path(directory_name)
        bpy.ops.wm.save_as_mainfile(filepath=str(directory / "scene.blend"), copy=True)
        zip_name = build_extension(directory).name
        run_blender(directory, "--command", "extension", "install-file", "-r", "user_default", "--enable", zip_name)
        yield directory


def run_blender(directory, *arguments, wrapper=()):
    """Run Blender in `directory`, and assert that it succeeds without a traceback. `wrapper` prefixes the command."""
    guest_path = Path("/", directory.relative_to(CHROOT_DIRECTORY))
    environment = [f"BLENDER_USER_RESOURCES={guest_path}/profile", "TMPDIR=/tmp"]
    command = [
        "chroot",
        CHROOT_DIRECTORY,
        "env",
        "--unset=OCIO",
        "-C",
        guest_path,
        *environment,
        *wrapper,
        "blender",
        *arguments,
    ]
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    output = result.stdout + result.stderr
    assert result.returncode == 0, output
    assert "Traceback" not in output, output


def run_window_script(directory, script_path, *, screen_size=SCREEN_SIZE, environment=()):
    """Open scene.blend in a window under Xvfb, run a script that uses `ui_driver`, and return its report."""
    for source_path in (script_path, SCRIPTS_DIRECTORY / "ui_driver.py"):
        shutil.copy(source_path, directory)
    width, height = screen_size
    wrapper = ("PYTHONPATH=.", *environment, "xvfb-run", "-a", "-s", f"-screen 0 {width}x{height}x24 -fbdir .")
    arguments = ["--window-geometry", "0", "0", str(width), str(height)]
    arguments += ["--python-use-system-env", "scene.blend", "-noaudio", "-P", script_path.name]
    run_blender(directory, *arguments, wrapper=wrapper)
    return json.loads((directory / "report.json").read_text())


def load_screenshots(directory, output_directory):
    """Return the screenshots in `directory` by name, and save them as PNGs in `output_directory` for inspection."""
    width, height = SCREEN_SIZE
    images = {}
    for path in directory.glob("*.xwd"):
        pixels = path.read_bytes()[-width * height * BYTES_PER_PIXEL :]  # skips the XWD header
        images[path.stem] = Image.frombytes("RGB", SCREEN_SIZE, pixels, "raw", "BGRX")
        images[path.stem].save(output_directory / f"{path.stem}.png")
    return images

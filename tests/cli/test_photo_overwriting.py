"""`pbr`, `decompose` and `relight` follow the overwrite policy."""

import shutil

import pytest
from PIL import Image

from tests.helpers.commands import run_cli
from tests.helpers.data_files import FORMAT_1_DIRECTORY, GOLDEN_DIRECTORY
from tests.helpers.photos import read_directory, save_smooth_image


@pytest.fixture(autouse=True)
def _work_in_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_smooth_image(tmp_path / "wall.jpg")


@pytest.fixture
def assert_refused(tmp_path, capsys):
    """A function that runs a command line, and asserts that it prints one line with a message and changes no file."""

    def run_refused_command(command_line, message):
        expected_files = read_directory(tmp_path)
        capsys.readouterr()
        run_cli(*command_line.split(), expected_status=1)
        [line] = capsys.readouterr().err.splitlines()
        assert message in line
        assert read_directory(tmp_path) == expected_files

    return run_refused_command


def test_foreign_map_is_replaced_only_with_overwrite(tmp_path, assert_refused):
    save_smooth_image(tmp_path / "another.jpg")
    foreign_path = save_smooth_image(tmp_path / "wall_normal.png", 8, 8)
    for command in ("pbr", "decompose"):
        assert_refused(f"{command} . -o .", "wall_normal.png")
    run_cli("pbr", "wall.jpg", "-o", ".", "--overwrite")
    assert Image.open(foreign_path).size == (48, 32)


def test_maps_are_replaced_only_by_the_same_command_source_and_size(tmp_path, assert_refused):
    for _ in range(2):
        run_cli("pbr", "wall.jpg", "-o", "maps")
    save_smooth_image(tmp_path / "wall.png")
    assert_refused("decompose wall.jpg -o maps", "written by `pbr`")
    assert_refused("pbr wall.png -o maps", "wall.jpg")
    assert_refused("pbr wall.jpg -o maps --corners 4,2 44,2 44,22 4,22", "48x32, not 40x20")
    save_smooth_image(tmp_path / "maps" / "wall_roughness.png")
    assert_refused("pbr wall.jpg -o maps", "modified")


@pytest.mark.parametrize(("command", "stem"), [("pbr", "surface"), ("decompose", "scene")])
def test_maps_of_version_0_1_are_recognized(tmp_path, assert_refused, command, stem):
    for path in FORMAT_1_DIRECTORY.glob(f"maps/{stem}_*"):
        shutil.copy(path, tmp_path)
    save_smooth_image(tmp_path / f"{stem}.png", 8, 8)
    assert_refused(f"{command} {stem}.png -o .", "no record")
    shutil.copy(GOLDEN_DIRECTORY / "photo.png", f"{stem}.png")
    run_cli(command, f"{stem}.png", "-o", ".")


def test_relight_replaces_only_its_own_output(tmp_path, assert_refused):
    save_smooth_image(tmp_path / "relit.png")
    save_smooth_image(tmp_path / "sky.png")
    assert_refused("relight wall.jpg --light neutral -o relit.png", "--overwrite")
    assert_refused("relight wall.jpg --hdri sky.png -o sky.png --overwrite", "is an input")
    run_cli("relight", "wall.jpg", "--light", "neutral", "-o", "relit.png", "--overwrite")
    run_cli("relight", "wall.jpg", "--light", "neutral", "-o", "relit.png")
    assert_refused("relight sky.png --light neutral -o relit.png", "wall.jpg")


@pytest.mark.parametrize("suffix", [".webp", ".heic"])
def test_photo_too_wide_for_the_output_format_is_refused(assert_refused, suffix):
    Image.new("RGB", (17000, 8)).save("panorama.png")
    assert_refused(f"relight panorama.png --light neutral -o wide{suffix}", "cannot hold 17000x8 pixels")


def test_camera_raw_without_a_developed_copy_is_reported(tmp_path, assert_refused):
    (tmp_path / "card").mkdir()
    (tmp_path / "card" / "IMG_1.CR3").write_bytes(b"sensor data")
    assert_refused("pbr card -o maps", "IMG_1.CR3 is a camera raw file")

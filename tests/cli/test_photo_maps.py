"""`renderflow pbr` and `renderflow decompose`."""

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

from renderflow.core.photo.height_map import height_to_normals
from renderflow.core.photo.photo import Photo
from renderflow.exporters.hdri import read_hdri
from renderflow.exporters.map_files import HEIGHT_RANGE_KEY
from renderflow.exporters.photo_files import write_photo
from renderflow.training.common.metrics import compute_normal_error
from tests.helpers.commands import list_file_names, run_cli
from tests.helpers.photos import (
    SURFACE_FILES,
    SURFACE_MAP_FILES,
    make_shaded_quilt,
    make_smooth_image,
    read_png_map,
    save_multi_light_photos,
    save_smooth_image,
)


@pytest.fixture(scope="module")
def maps_directory(tmp_path_factory):
    """The output of `pbr --tileable` for the photo `wall.png`, which is in its parent directory."""
    directory = tmp_path_factory.mktemp("pbr")
    write_photo(Photo(make_shaded_quilt()[:, :100]), directory / "wall.png")
    run_cli("pbr", directory / "wall.png", "-o", directory / "maps", "--tileable")
    return directory / "maps"


@pytest.mark.parametrize("file_name", ["normal.png", "height.png"])
def test_geometry_maps_have_more_than_8_bits(maps_directory, file_name):
    assert len(read_png_map(maps_directory / f"wall_{file_name}").unique()) > 1000


def test_normal_map_matches_the_height_map(maps_directory):
    height_range = float(Image.open(maps_directory / "wall_height.png").text[HEIGHT_RANGE_KEY])
    relative_height = read_png_map(maps_directory / "wall_height.png")
    height_map = relative_height * relative_height.shape[2] * height_range
    normal = 2 * read_png_map(maps_directory / "wall_normal.png") - 1
    torch.testing.assert_close(height_to_normals(height_map, tileable=True), normal, atol=1e-3, rtol=0)


@pytest.mark.parametrize("file_name", SURFACE_MAP_FILES)
def test_tileable_maps_have_no_seam(maps_directory, file_name):
    image = read_png_map(maps_directory / f"wall_{file_name}")
    for oriented_image in (image, image.mT):
        assert (oriented_image[..., 0] - oriented_image[..., -1]).abs().mean() <= oriented_image.diff().abs().mean()


def test_directx_inverts_the_green_channel(maps_directory, output_directory):
    run_cli("pbr", maps_directory.parent / "wall.png", "-o", output_directory, "--tileable", "--directx")
    _, opengl_green, _ = read_png_map(maps_directory / "wall_normal.png")
    _, directx_green, _ = read_png_map(output_directory / "wall_normal.png")
    torch.testing.assert_close(directx_green, 1 - opengl_green, atol=1e-4, rtol=0)


def test_orm_packs_occlusion_roughness_and_metallic(maps_directory):
    channels = [read_png_map(maps_directory / f"wall_{name}.png") for name in ("ao", "roughness", "metallic")]
    assert read_png_map(maps_directory / "wall_orm.png").equal(torch.cat(channels))


def test_control_flags_change_the_maps(maps_directory, output_directory):
    flags = "--tileable --relief 2 --invert --roughness 0.2 0.2 --metallic 1 --size 0.5"
    run_cli("pbr", maps_directory.parent / "wall.png", "-o", output_directory, *flags.split())
    (x, _, z), (new_x, _, new_z) = (
        2 * read_png_map(directory / "wall_normal.png") - 1 for directory in (maps_directory, output_directory)
    )
    torch.testing.assert_close(new_x / new_z, -2 * x / z, atol=1e-3, rtol=0)
    assert read_png_map(output_directory / "wall_orm.png")[1:].mean((1, 2)).tolist() == pytest.approx([0.2, 1])
    extents = trimesh.load_scene(output_directory / "wall_material.glb").extents
    assert extents == pytest.approx([0.5, 0.5 * 100 / 128, 0])


def test_multi_light_writes_one_set_under_the_first_stem(tmp_path, output_directory):
    paths, normal = save_multi_light_photos(tmp_path)
    run_cli("pbr", *paths, "--multi-light", "--delight", "0", "-o", output_directory)
    assert list_file_names(output_directory) == sorted(f"left_{file_name}" for file_name in SURFACE_FILES)
    assert compute_normal_error(2 * read_png_map(output_directory / "left_normal.png") - 1, normal) < 6
    assert read_png_map(output_directory / "left_basecolor.png").equal(read_png_map(paths[0]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("left.png top.png left.png --multi-light", "3 to 8 different photos, got 2"),
        ("left.png top.png small.png --multi-light", "small.png is 48x32, but left.png is 64x48"),
        ("left.png top.png missing.png --multi-light", "missing.png: no such file"),
        ("left.png --roughness 0.8 0.2", "MIN must not exceed MAX"),
    ],
)
def test_invalid_arguments_give_one_line_and_no_files(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    save_multi_light_photos(tmp_path)
    save_smooth_image(tmp_path / "small.png")
    run_cli("pbr", *arguments.split(), "-o", "maps", expected_status=1)
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "maps").exists()


def test_corners_rectify_color_and_alpha(tmp_path, output_directory):
    Image.fromarray(np.dstack([make_smooth_image(), np.full((32, 48), 128, np.uint8)])).save(tmp_path / "a.png")
    run_cli("pbr", tmp_path / "a.png", "-o", output_directory, "--corners", "4,2", "44,2", "44,22", "4,22")
    base_color = read_png_map(output_directory / "a_basecolor.png")
    assert base_color.shape == (4, 20, 40)
    assert base_color[-1].mean() == pytest.approx(128 / 255)


def test_batch_skips_bad_files_without_overwriting_any(tmp_path, output_directory, capsys):
    input_directory = tmp_path / "in"
    save_smooth_image(input_directory / "mur é {0}.jpg", 20, 10)
    save_smooth_image(input_directory / "Mur é {0}.png", 30, 10)
    (input_directory / "a.png").write_text("no image")
    (input_directory / "notes.txt").write_text("ignored")
    input_paths = [
        input_directory,
        save_smooth_image(tmp_path / "b.png"),
        save_smooth_image(output_directory / "b_normal.png", 8, 8),
        tmp_path / "missing.png",
    ]
    run_cli("pbr", *input_paths, "-o", output_directory, expected_status=1)

    stderr = capsys.readouterr().err
    for message in ("a.png is not an image", "missing.png: no such file", "2 of 6 photos"):
        assert message in stderr
    expected_widths = {"Mur é {0}": 30, "mur é {0}_2": 20, "b_2": 48, "b_normal": 8}
    map_names = [f"{stem}_{file_name}" for stem in expected_widths for file_name in SURFACE_FILES]
    assert list_file_names(output_directory) == sorted(["b_normal.png", *map_names])
    for stem, expected_width in expected_widths.items():
        assert Image.open(output_directory / f"{stem}_height.png").width == expected_width
    assert Image.open(output_directory / "b_normal.png").size == (8, 8)


def test_earlier_maps_in_the_input_directory_are_not_inputs(tmp_path):
    save_smooth_image(tmp_path / "a.jpg")
    for _ in range(2):
        run_cli("pbr", tmp_path, "-o", tmp_path)
    assert len(list_file_names(tmp_path)) == 1 + len(SURFACE_FILES)


def test_decompose_writes_normalized_scene_maps(tmp_path, output_directory):
    run_cli("decompose", save_smooth_image(tmp_path / "a.webp"), "-o", output_directory)
    expected_names = ["a_albedo.png", "a_depth.exr", "a_metallic.png", "a_normal.png", "a_roughness.png"]
    assert list_file_names(output_directory) == expected_names
    assert np.median(read_hdri(output_directory / "a_depth.exr")) == pytest.approx(1, abs=0.1)
    normal = 2 * read_png_map(output_directory / "a_normal.png") - 1
    torch.testing.assert_close(normal.norm(dim=0), torch.ones(32, 48), atol=1e-3, rtol=0)


def test_invalid_dino_directory_is_reported(tmp_path, output_directory, capsys):
    photo_path = save_smooth_image(tmp_path / "a.webp")
    run_cli("decompose", photo_path, "-o", output_directory, "--dino", tmp_path, expected_status=1)
    assert "copy of facebook/dinov2-small" in capsys.readouterr().err

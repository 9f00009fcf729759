"""Photo to Scene: the operator, and renders of the scene that it builds."""

import bpy
import pytest
import torch
import torch.nn.functional as F
from PIL import ExifTags, Image

from renderflow.blender_addon.photo.scene import task
from renderflow.blender_addon.photo.scene.builder import build_blender_scene
from renderflow.blender_addon.photo.scene.node_graph import ORIGINAL_LIGHT_PROPERTY
from renderflow.capture.blend_files import load_empty_scene, render_still
from renderflow.core.photo.scene.reconstruction import reconstruct_scene
from renderflow.exporters.photos import read_photo
from tests.helpers.blend_files import save_blend_file
from tests.helpers.photo_scenes import SHADING, make_card_scene
from tests.helpers.photos import make_smooth_image

TOLERANCE = 2e-3  # linear; about the step of an 8-bit value at middle gray


def open_photo_scene(photo, maps, directory):
    """Build and activate a scene with its wall 4 m from the camera. Return it, and the photo as it was written."""
    load_empty_scene()
    files = task.write_scene_files(photo, maps, directory, "card")
    scene = bpy.context.window.scene = build_blender_scene("card", reconstruct_scene(photo, maps, 35, 4), files)
    scene.cycles.samples = 8
    return scene, read_photo(files.photo).color


def render_image(scene):
    return torch.from_numpy(render_still(scene, 1))


@pytest.mark.usefixtures("downloaded_encoders")
def test_new_scene_renders_as_the_upright_photo_after_saving(scene, tmp_path, monkeypatch):
    monkeypatch.setattr(task, "MAX_TEXTURE_SIZE", 24)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.IFD.Exif] = 6, {ExifTags.Base.FocalLengthIn35mmFilm: 26}
    Image.fromarray(make_smooth_image()).save(path := tmp_path / "pièce.jpg", exif=exif)
    scene.renderflow.photo.path, object_names = str(path), scene.objects.keys()

    assert bpy.ops.renderflow.photo_to_scene() == {"FINISHED"}
    assert scene.objects.keys() == object_names
    save_blend_file(tmp_path / "saved.blend")
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "saved.blend"))
    scene = bpy.context.scene
    assert (scene.name, scene.camera.data.lens, scene.view_settings.view_transform) == ("pièce", 26, "Standard")
    torch.testing.assert_close(render_image(scene)[:3], read_photo(path).color, rtol=0, atol=TOLERANCE)


def test_missing_photo_creates_no_scene(scene, tmp_path):
    scene.renderflow.photo.path = str(tmp_path / "missing.jpg")
    with pytest.raises(RuntimeError, match="no such file"):
        bpy.ops.renderflow.photo_to_scene()
    assert len(bpy.data.scenes) == 1


def test_sun_multiplies_the_photo_except_in_its_shadow(tmp_path):
    scene, photo = open_photo_scene(*make_card_scene(), tmp_path)
    bpy.ops.object.light_add(type="SUN", rotation=(torch.pi / 2, 0, -torch.pi / 4))  # from the left
    bpy.context.object.data.energy, bpy.context.object.data.angle = 2, 0
    scene[ORIGINAL_LIGHT_PROPERTY] = 0.5
    ratio = render_image(scene)[:3] / photo
    expected_ratio = 0.5 + 2 * 0.5**0.5 / torch.pi / SHADING
    assert ratio[:, :, :10].mean() == pytest.approx(expected_ratio, rel=0.05)
    assert ratio[:, :, :10].std() < 0.08
    assert ratio[:, 14:18, 32:37].mean() == pytest.approx(0.5, abs=0.08)


def test_added_object_is_lit_and_darkens_only_its_surroundings(tmp_path):
    scene, photo = open_photo_scene(*make_card_scene(), tmp_path)
    bpy.ops.mesh.primitive_cube_add(size=0.6, location=(-1.3, 3.7, scene.camera.location.z))
    image = render_image(scene)[:3]
    assert image[:, 14:18, 5:9].mean() == pytest.approx(0.8 * SHADING, rel=0.4)
    assert (image / photo)[:, 21:23, 6:11].mean() < 0.95
    torch.testing.assert_close(image[..., 42:], photo[..., 42:], rtol=0, atol=TOLERANCE)


def test_alpha_is_kept_at_half_resolution(tmp_path):
    photo, maps = make_card_scene()
    scene, photo = open_photo_scene(photo._replace(alpha=F.pad(torch.ones(1, 32, 40), (8, 0))), maps, tmp_path)
    scene.render.resolution_percentage = 50
    image = render_image(scene)
    assert image[..., :3].abs().max() < TOLERANCE
    assert image[3, :, 5:].min() > 1 - TOLERANCE
    torch.testing.assert_close(image[:3, :, 5:], F.avg_pool2d(photo, 2)[..., 5:], rtol=0, atol=0.02)

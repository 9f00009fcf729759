"""Test which changes to external files invalidate the frames of an interrupted job."""

import os

import bpy
import pytest

from renderflow.capture.fingerprint import compute_blend_fingerprint, list_external_files


def save_with_image(directory, source, file_name):
    image = bpy.data.images.new("Texture", 1, 1, tiled=source == "TILED")
    image.source, image.filepath, image.use_fake_user = source, str(directory / file_name), True
    bpy.ops.wm.save_as_mainfile(filepath=str(directory / "shot.blend"))


@pytest.mark.parametrize(
    ("source", "referenced_name", "sibling_name", "is_referenced"),
    [
        ("SEQUENCE", "shot_0001_color.png", "shot_0008_color.png", True),
        ("SEQUENCE", "take2 [a].9.jp2", "take2 [a].10.jp2", True),
        ("SEQUENCE", "take2.9.png", "take3.9.png", False),
        ("TILED", "skin.<UDIM>_color.png", "skin.1002_color.png", True),
        ("TILED", "skin.<UVTILE>.png", "skin.u2_v1.png", True),
        ("FILE", "0001.png", "0002.png", False),
    ],
)
def test_fingerprint_covers_frames_and_tiles(scene, tmp_path, source, referenced_name, sibling_name, is_referenced):
    sibling_path = tmp_path / sibling_name
    sibling_path.write_bytes(b"first")
    save_with_image(tmp_path, source, referenced_name)
    fingerprint = compute_blend_fingerprint()
    sibling_path.write_bytes(b"edited")
    assert (compute_blend_fingerprint() != fingerprint) == is_referenced
    assert (sibling_path in list_external_files()) == is_referenced


def test_fingerprint_ignores_timestamp_precision_that_windows_lacks(scene, tmp_path):
    texture_path = tmp_path / "wood.png"
    texture_path.write_bytes(b"pixels")
    save_with_image(tmp_path, "FILE", texture_path.name)
    fingerprints = []
    for mtime_ns in (1_700_000_000_123_456_789, 1_700_000_000_123_456_700, 1_700_000_000_124_456_700):
        os.utime(texture_path, ns=(mtime_ns, mtime_ns))
        fingerprints.append(compute_blend_fingerprint())
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]

"""EXR files declare their color space, and are converted from it."""

from dataclasses import replace

import numpy as np
import pytest

from renderflow.core.common.color_space import REC709, ColorSpace
from renderflow.errors import RenderFlowError
from renderflow.exporters.exr import read_header, read_passes, write_channels, write_combined
from renderflow.exporters.hdri import read_hdri
from renderflow.exporters.passes_file import read_frame, write_frame
from renderflow.exporters.photo_files import write_photo
from renderflow.exporters.photos import read_photo
from tests.helpers.data_files import FORMAT_1_DIRECTORY

ACESCG = ColorSpace.from_interop_id("lin_ap1_scene")
CUSTOM_SPACE = ColorSpace.from_chromaticities((0.75, 0.25, 0.125, 0.875, 0.125, 0, 0.3125, 0.328125), "studio:working")


def write_uniform_exr(path, color, header):
    write_channels(path, [dict(zip("RGB", np.tile(np.float32(color)[:, None, None], (2, 4)), strict=True))], header)
    return path


@pytest.mark.parametrize(
    ("header", "stored_red"),  # Rec. 709 red, as OpenColorIO converts it
    [
        ({"colorInteropID": "lin_ap1_scene"}, (0.613097, 0.070194, 0.020616)),
        ({"chromaticities": ACESCG.chromaticities}, (0.613097, 0.070194, 0.020616)),
        ({"colorInteropID": "lin_ap0_scene"}, (0.439633, 0.089776, 0.017541)),
        ({"colorInteropID": "lin_rec2020_scene"}, (0.627404, 0.069097, 0.016391)),
        ({"colorInteropID": "lin_ciexyzd65_scene"}, (0.412391, 0.212639, 0.019331)),
        ({"colorInteropID": "srgb_p3d65_display"}, (0.917488, 0.200287, 0.138561)),
        ({"colorInteropID": "unknown"}, (1, 0, 0)),
        ({"chromaticities": (0.0,) * 8}, (1, 0, 0)),
    ],
)
def test_exr_is_converted_to_rec709(tmp_path, header, stored_red):
    path = write_uniform_exr(tmp_path / "red.exr", stored_red, header)
    for image in (read_hdri(path), read_photo(path).color):
        assert image[:, 0, 0].tolist() == pytest.approx([1, 0, 0], abs=1e-4)


def test_unsupported_color_space_is_rejected(tmp_path):
    path = write_uniform_exr(tmp_path / "log.exr", (1, 0, 0), {"colorInteropID": "ocio:acescct_ap1_scene"})
    with pytest.raises(RenderFlowError, match=r"log\.exr .*acescct"):
        read_photo(path)


def test_photo_is_written_in_its_source_color_space(tmp_path):
    path = write_uniform_exr(tmp_path / "plate.exr", (0, 4, 0), {"colorInteropID": "lin_ap1_scene"})
    write_photo(read_photo(path), tmp_path / "copy.exr")
    passes, header = read_passes(tmp_path / "copy.exr")
    assert header["colorInteropID"] == "lin_ap1_scene"
    assert passes[""][:, 0, 0] == pytest.approx([0, 4, 0], abs=1e-5)


@pytest.mark.parametrize("color_space", [REC709, ACESCG, CUSTOM_SPACE], ids=lambda space: space.interop_id)
def test_passes_and_images_store_their_color_space(tmp_path, color_space):
    frame = read_frame(FORMAT_1_DIRECTORY / "sequence.passes.exr")
    assert frame.color_space == REC709
    write_frame(tmp_path / "a.passes.exr", replace(frame, color_space=color_space))
    assert read_frame(tmp_path / "a.passes.exr").color_space == color_space
    write_combined(tmp_path / "a.exr", np.ones((4, 2, 2), np.float32), color_space)
    assert read_header(tmp_path / "a.exr")["colorInteropID"] == color_space.interop_id


def test_oversized_hdri_is_rejected_from_its_header(tmp_path):
    (tmp_path / "huge.hdr").write_bytes(b"#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n\n-Y 300000 +X 600000\n" + bytes(100))
    with pytest.raises(RenderFlowError, match=r"huge\.hdr is 600000x300000"):
        read_hdri(tmp_path / "huge.hdr")

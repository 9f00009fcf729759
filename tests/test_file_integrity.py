"""Detection of truncated files, on the output of real encoders."""

import numpy as np
import OpenEXR
import pytest
from PIL import Image

from renderflow.file_integrity import is_complete_file

PIXELS = np.random.default_rng(0).integers(0, 255, (40, 6, 3), dtype=np.uint8)


def write_exr(path, layout):
    def build_part(name):
        header = {"compression": OpenEXR.ZIP_COMPRESSION}
        if layout == "tiled":
            header |= {"type": OpenEXR.tiledimage, "tiles": OpenEXR.TileDescription()}
        return OpenEXR.Part(header, {"RGB": PIXELS.astype(np.float16)}, name)

    OpenEXR.File([build_part(name) for name in ("ab" if layout == "multipart" else "a")]).write(str(path))


def assert_only_whole_file_is_complete(path):
    contents = path.read_bytes()
    assert is_complete_file(path)
    for byte_count in (*range(0, len(contents), 37), len(contents) - 1):
        path.write_bytes(contents[:byte_count])
        assert not is_complete_file(path), byte_count


@pytest.mark.parametrize("suffix", [".png", ".JPG", ".webp", ".bmp", ".avif"])
def test_truncated_image_is_incomplete(tmp_path, suffix):
    path = tmp_path / f"image{suffix}"
    Image.fromarray(PIXELS).save(path)
    assert_only_whole_file_is_complete(path)


@pytest.mark.parametrize("layout", ["scanline", "tiled", "multipart"])
def test_truncated_exr_is_incomplete(tmp_path, layout):
    path = tmp_path / "image.exr"
    write_exr(path, layout)
    assert_only_whole_file_is_complete(path)


def test_png_with_missing_block_is_incomplete(tmp_path):
    path = tmp_path / "image.png"
    Image.fromarray(PIXELS).save(path)
    contents = path.read_bytes()
    path.write_bytes(contents[:100] + bytes(100) + contents[200:])
    assert not is_complete_file(path)

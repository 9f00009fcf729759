"""`read_photo` decodes one image to the same pixels from every supported encoding, and rejects invalid files."""

import struct
import zlib

import imagecodecs
import numpy as np
import OpenEXR
import pytest
import tifffile
import torch
from PIL import ExifTags, Image

from renderflow.core.common.color import linear_to_srgb, srgb_to_linear
from renderflow.errors import RenderFlowError
from renderflow.exporters.exr import split_into_channels, write_channels
from renderflow.exporters.photos import read_photo, read_photo_size
from tests.helpers.photos import make_smooth_image

PIXELS_8_BIT = make_smooth_image()
PIXELS_16_BIT = PIXELS_8_BIT.astype(np.uint16) * 257
IMAGE = Image.fromarray(PIXELS_8_BIT)
SRGB = torch.from_numpy(PIXELS_8_BIT).permute(2, 0, 1) / 255
LINEAR = srgb_to_linear(SRGB).numpy()
RGB_CHANNELS = dict(zip("RGB", LINEAR, strict=True))
RGB_TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]], np.float32)
# EXIF orientation -> the transpose that turns an upright image into one stored with that orientation.
TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def save_adobe_rgb(path):
    profile = imagecodecs.cms_profile("adobergb")
    pixels = imagecodecs.cms_transform(PIXELS_8_BIT, imagecodecs.cms_profile("srgb"), profile, colorspace="rgb")
    assert np.abs(pixels.astype(int) - PIXELS_8_BIT).max() > 15
    Image.fromarray(pixels).save(path, icc_profile=profile)


def save_xyz_exr(path):
    channels = dict(zip("RGB", np.tensordot(RGB_TO_XYZ, LINEAR, 1), strict=True))
    write_channels(path, [channels], {"chromaticities": (1.0, 0.0, 0.0, 1.0, 0.0, 0.0, 1 / 3, 1 / 3)})


def save_tiled_exr(path):
    tiles = OpenEXR.TileDescription()
    tiles.xSize = tiles.ySize = 16
    write_channels(path, [RGB_CHANNELS], {"type": OpenEXR.tiledimage, "tiles": tiles})


# File name -> a function that saves the image there, and the tolerance of the mean error, in 8-bit steps.
ENCODINGS = {
    "16.png": (lambda path: path.write_bytes(imagecodecs.png_encode(PIXELS_16_BIT)), 0.01),
    "16.tif": (lambda path: tifffile.imwrite(path, PIXELS_16_BIT), 0.01),
    "planar.tif": (lambda path: tifffile.imwrite(path, PIXELS_16_BIT.transpose(2, 0, 1), photometric="rgb"), 0.01),
    "cmyk.tiff": (lambda path: IMAGE.convert("CMYK").save(path), 0.01),
    "cmyk.JPG": (lambda path: IMAGE.convert("CMYK").save(path, quality=98), 1),
    "palette.png": (lambda path: IMAGE.quantize().save(path), 6),
    "opaque.png": (lambda path: IMAGE.convert("RGBA").save(path), 0.01),
    "adobe.png": (save_adobe_rgb, 0.7),
    "invalid profile.png": (lambda path: IMAGE.save(path, icc_profile=b"invalid"), 0.01),
    "lossless.webp": (lambda path: IMAGE.save(path, lossless=True), 0.01),
    "lossless.heic": (lambda path: IMAGE.save(path, quality=-1, chroma=444), 1),
    "misnamed.jpg": (lambda path: IMAGE.save(path, "PNG"), 0.01),
    "multipart.exr": (lambda path: write_channels(path, [{"Z": LINEAR[0]}, RGB_CHANNELS], {}), 0.01),
    "layers.exr": (lambda path: write_channels(path, [split_into_channels("View Layer.Combined", LINEAR)], {}), 0.01),
    "tiled.exr": (save_tiled_exr, 0.01),
    "xyz.exr": (save_xyz_exr, 0.1),
    "radiance.hdr": (lambda path: path.write_bytes(imagecodecs.rgbe_encode(LINEAR.transpose(1, 2, 0).copy())), 1),
}


def compute_mean_error(photo, expected_srgb=SRGB):
    """Return the mean absolute sRGB error, in 8-bit steps."""
    return 255 * float((linear_to_srgb(photo.normalize_exposure()) - expected_srgb).abs().mean())


def make_png_header(width, height):
    """Return the start of a PNG file that declares this size, and has no pixel data."""
    chunk = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n\0\0\0\x0d" + chunk + struct.pack(">I", zlib.crc32(chunk)) + b"\0\0\0\0IDAT"


@pytest.mark.parametrize("file_name", ENCODINGS)
def test_encoding_decodes_to_the_original_image(file_name, tmp_path):
    save_image, tolerance = ENCODINGS[file_name]
    path = tmp_path / f"é {file_name}"
    save_image(path)
    photo = read_photo(path)
    assert compute_mean_error(photo) < tolerance
    assert photo.alpha is None


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("channels", [slice(0, 3), 0], ids=["rgb", "gray"])
def test_16_bit_precision_is_preserved(suffix, channels, tmp_path):
    pixels, path = (PIXELS_16_BIT + 100)[..., channels].copy(), tmp_path / f"16{suffix}"
    imagecodecs.imwrite(path, pixels)
    expected_srgb = torch.from_numpy(np.atleast_3d(pixels) / 65535).permute(2, 0, 1)
    assert compute_mean_error(read_photo(path), expected_srgb) < 0.01


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp", ".heic", ".avif", ".jpg"])
def test_every_exif_orientation_is_applied(suffix, tmp_path):
    for orientation, transpose in TRANSPOSES.items():
        exif, path = Image.Exif(), tmp_path / f"{orientation}{suffix}"
        exif[ExifTags.Base.Orientation] = orientation
        IMAGE.transpose(transpose).save(path, exif=exif.tobytes())
        assert compute_mean_error(read_photo(path)) < 7, orientation
        assert read_photo_size(path) == IMAGE.size


def read_partly_transparent_photo(path, mode, transparent_value):
    """Save and read the image with its first 10 columns transparent, and `transparent_value` as their color."""
    pixels = np.array(IMAGE.convert(mode))
    pixels[:, :10, :-1], pixels[:, :10, -1] = transparent_value, 0
    Image.fromarray(pixels).save(path)
    return read_photo(path)


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_alpha_is_preserved(mode, tmp_path):
    photo = read_partly_transparent_photo(tmp_path / "alpha.png", mode, 0)
    assert photo.alpha[0, 0, 8:12].tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_color_of_transparent_pixels_is_ignored(mode, tmp_path):
    over_black, over_white = (read_partly_transparent_photo(tmp_path / "alpha.png", mode, value) for value in (0, 255))
    torch.testing.assert_close(over_black.normalize_exposure(), over_white.normalize_exposure())


def read_normalized_exr(path, linear):
    write_channels(path, [dict(zip("RGB", linear, strict=True))], {})
    return read_photo(path).normalize_exposure()


def test_exposure_of_a_bright_exr_is_normalized(tmp_path):
    assert 0.25 < read_normalized_exr(tmp_path / "bright.exr", 500 * LINEAR).mean() < 0.5


def test_non_finite_pixels_do_not_affect_other_pixels(tmp_path):
    non_finite = 500 * LINEAR
    non_finite[0, 5, 5], non_finite[1, 20, 30] = np.nan, np.inf
    expected = read_normalized_exr(tmp_path / "finite.exr", 500 * LINEAR)
    actual = read_normalized_exr(tmp_path / "non_finite.exr", non_finite)
    assert ((expected - actual).abs() > 0.002).sum() <= 2


@pytest.mark.parametrize(
    ("file_name", "contents", "expected_message"),
    [
        ("empty.png", b"", "not an image"),
        ("text.jpg", b"plain text file", "not an image"),
        ("text.exr", b"plain text file", "not a readable EXR"),
        ("text.hdr", b"plain text file", "not a readable Radiance"),
        ("truncated.png", imagecodecs.png_encode(PIXELS_8_BIT)[:900], "damaged"),
        ("truncated 16.png", imagecodecs.png_encode(PIXELS_16_BIT)[:900], "damaged"),
        ("large.png", make_png_header(12_000, 12_000), "over the limit of 128 megapixels"),
        ("huge.png", make_png_header(90_000, 90_000), "over the limit of 128 megapixels"),
        ("huge.hdr", b"#?RADIANCE\n\n-Y 90000 +X 90000\n", "over the limit of 128 megapixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_raises_an_error_that_names_it(file_name, contents, expected_message, tmp_path):
    (tmp_path / file_name).write_bytes(contents)
    with pytest.raises(RenderFlowError, match=f"{file_name}.*{expected_message}"):
        read_photo(tmp_path / file_name)

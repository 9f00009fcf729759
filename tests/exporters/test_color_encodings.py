"""Photos with any sample format or declared color encoding decode to the same colors as their sRGB equivalent."""

import struct
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
import torch
from PIL import ExifTags, Image

from renderflow.core.common.color import linear_to_srgb, srgb_to_linear
from renderflow.errors import RenderFlowError
from renderflow.exporters.photos import read_photo
from tests.helpers.photos import make_smooth_image

PIXELS = make_smooth_image()
SRGB = PIXELS / 255
LINEAR = srgb_to_linear(torch.from_numpy(SRGB)).numpy()
GRAY = SRGB[..., 1:2]
ALPHA = np.broadcast_to(np.linspace(0.3, 1, 48)[:, None], GRAY.shape)
# From linear Rec. 709, as published by the ITU, Apple and Adobe.
REC2020 = LINEAR @ np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]]).T
LINEAR_P3 = LINEAR @ np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]]).T
ADOBE_RGB = (LINEAR @ np.array([[0.7152, 0.2848, 0], [0, 1, 0], [0, 0.0412, 0.9588]]).T) ** (256 / 563)
P3 = linear_to_srgb(torch.from_numpy(LINEAR_P3)).numpy()
P3_CHRM = struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)
LINEAR_GAMA = struct.pack(">I", 100_000)


def encode_pq(linear):
    power = (linear * 203 / 10000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def encode_hlg(linear):
    display_light = linear * 203 / 1000
    scene_light = display_light * (display_light @ [0.2627, 0.678, 0.0593])[..., None] ** (1 / 1.2 - 1)
    log_segment = 0.17883277 * np.log(np.maximum(12 * scene_light - 0.28466892, 1e-6)) + 0.55991073
    return np.where(scene_light <= 1 / 12, np.sqrt(3 * scene_light), log_segment)


def quantize(values, dtype=np.uint16, max_code=None):
    return (values * (max_code or np.iinfo(dtype).max)).round().astype(dtype)


def save_png(path, values, dtype=np.uint16, **chunks):
    png = imagecodecs.png_encode(quantize(values, dtype))
    for chunk_type, data in chunks.items():
        body = chunk_type.encode() + data
        png = png[:33] + struct.pack(">I", len(data)) + body + struct.pack(">I", zlib.crc32(body)) + png[33:]
    path.write_bytes(png)


def save_avif(path, values, bit_count, primaries, transfer):
    samples = quantize(values, np.uint16 if bit_count > 8 else np.uint8, 2**bit_count - 1)
    path.write_bytes(imagecodecs.avif_encode(samples, bitspersample=bit_count, primaries=primaries, transfer=transfer))


def save_heic(path, values, primaries, transfer, dtype=np.uint16):
    mode = "RGBA"[: values.shape[2]] + (";16" if dtype == np.uint16 else "")
    nclx = {"color_primaries": primaries, "transfer_characteristics": transfer, "matrix_coefficients": 0}
    heif = pillow_heif.from_bytes(mode, (48, 32), quantize(values, dtype).tobytes())
    heif.save(path, quality=-1, chroma=444, save_nclx_profile=True, full_range_flag=1, **nclx)


def save_tiff(path, samples, photometric="rgb", **options):
    tifffile.imwrite(path, samples.squeeze(), photometric=photometric, **options)


def save_tiff_after_thumbnail(path):
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(PIXELS[::4, ::4], subfiletype=1)
        tiff.write(PIXELS)


def save_camera_adobe_rgb(path):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: 0xFFFF, ExifTags.IFD.Interop: {1: "R03"}}
    Image.fromarray(quantize(ADOBE_RGB, np.uint8)).save(path, exif=exif, quality=100, subsampling=0)


def save_rotated_palette_tiff(path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(PIXELS[..., 1]).transpose(Image.Transpose.ROTATE_90).convert("P").save(path, exif=exif)


# File name -> a function that saves the image there. Its name says whether the image is GRAY, and has ALPHA.
WRITERS = {
    "gray white is zero 8.tif": lambda path: save_tiff(path, quantize(1 - GRAY, np.uint8), "miniswhite"),
    "gray white is zero 16.tif": lambda path: save_tiff(path, quantize(1 - GRAY), "miniswhite"),
    "gray uint32.tif": lambda path: save_tiff(path, quantize(GRAY, np.uint32), "minisblack"),
    "gray int16.tif": lambda path: save_tiff(path, quantize(GRAY, np.int16), "minisblack"),
    "gray 12 bits.tif": lambda path: save_tiff(path, quantize(GRAY, max_code=4095), "minisblack", bitspersample=12),
    "gray unscaled int32.tif": lambda path: Image.fromarray(PIXELS[..., 1]).convert("I").save(path),
    "gray rotated palette.tif": save_rotated_palette_tiff,
    "gray associated alpha.tif": lambda path: save_tiff(
        path, quantize(np.dstack([GRAY * ALPHA, ALPHA])), "minisblack", extrasamples=["assocalpha"]
    ),
    "associated alpha 16.tif": lambda path: save_tiff(
        path, quantize(np.dstack([SRGB * ALPHA, ALPHA])), extrasamples=["assocalpha"], byteorder=">"
    ),
    "associated alpha float.tif": lambda path: save_tiff(
        path, np.dstack([LINEAR * ALPHA, ALPHA]).astype(np.float32), extrasamples=["assocalpha"]
    ),
    "alpha after a selection.tif": lambda path: save_tiff(
        path, quantize(np.dstack([SRGB, GRAY, ALPHA])), extrasamples=["unspecified", "unassalpha"]
    ),
    "selection.tif": lambda path: save_tiff(path, quantize(np.dstack([SRGB, ALPHA])), extrasamples=["unspecified"]),
    "uint32.tif": lambda path: save_tiff(path, quantize(SRGB, np.uint32), bigtiff=True, tile=(16, 16)),
    "float16.tif": lambda path: save_tiff(path, LINEAR.astype(np.float16), compression="zlib", predictor=True),
    "float64.tif": lambda path: save_tiff(path, LINEAR),
    "float with profile.tif": lambda path: save_tiff(
        path, ADOBE_RGB.astype(np.float32), iccprofile=imagecodecs.cms_profile("adobergb")
    ),
    "jpeg.tif": lambda path: Image.fromarray(PIXELS).save(path, compression="jpeg", quality=100),
    "thumbnail first.tif": save_tiff_after_thumbnail,
    "linear.png": lambda path: save_png(path, LINEAR, gAMA=LINEAR_GAMA),
    "linear alpha.png": lambda path: save_png(path, np.dstack([LINEAR, ALPHA]), gAMA=LINEAR_GAMA),
    "gray linear.png": lambda path: save_png(path, LINEAR[..., 1], gAMA=LINEAR_GAMA),
    "gamma 1.8.png": lambda path: save_png(path, LINEAR ** (1 / 1.8), np.uint8, gAMA=struct.pack(">I", 55556)),
    "srgb as gamma 2.2.png": lambda path: save_png(path, SRGB, gAMA=struct.pack(">I", 45455)),
    "srgb overrides gamma.png": lambda path: save_png(path, SRGB, sRGB=b"\0", gAMA=LINEAR_GAMA),
    "invalid chunks.png": lambda path: save_png(path, SRGB, gAMA=bytes(4), cHRM=bytes(32)),
    "p3 chrm.png": lambda path: save_png(path, LINEAR_P3, gAMA=LINEAR_GAMA, cHRM=P3_CHRM),
    "p3.png": lambda path: save_png(path, P3, np.uint8, cICP=bytes([12, 13, 0, 1]), gAMA=LINEAR_GAMA),
    "narrow range.png": lambda path: save_png(path, (16 + 219 * SRGB) * 256 / 65535, cICP=bytes([1, 13, 0, 0])),
    "pq.png": lambda path: save_png(path, encode_pq(REC2020), cICP=bytes([9, 16, 0, 1])),
    "hlg.png": lambda path: save_png(path, encode_hlg(REC2020), cICP=bytes([9, 18, 0, 1])),
    "p3.avif": lambda path: save_avif(path, P3, 8, 12, 13),
    "pq alpha.avif": lambda path: save_avif(path, np.dstack([encode_pq(REC2020), ALPHA]), 10, 9, 16),
    "hlg.avif": lambda path: save_avif(path, encode_hlg(REC2020), 12, 9, 18),
    "p3.heic": lambda path: save_heic(path, P3, 12, 13, np.uint8),
    "pq.hif": lambda path: save_heic(path, encode_pq(REC2020), 9, 16),
    "hlg alpha.heic": lambda path: save_heic(path, np.dstack([encode_hlg(REC2020), ALPHA]), 9, 18),
    "camera adobe rgb.jpg": save_camera_adobe_rgb,
}


@pytest.mark.parametrize("file_name", WRITERS)
def test_encoding_matches_srgb(file_name, tmp_path):
    WRITERS[file_name](tmp_path / file_name)
    photo = read_photo(tmp_path / file_name)
    srgb = linear_to_srgb(photo.color).permute(1, 2, 0).numpy()
    assert 255 * np.abs(srgb - (GRAY if "gray" in file_name else SRGB)).mean() < 1
    if "alpha" in file_name:
        np.testing.assert_allclose(photo.alpha[0], ALPHA[..., 0], atol=2e-3)
    else:
        assert photo.alpha is None


@pytest.mark.parametrize("file_name", ["pq.png", "float.tif", "profile.tif"])
def test_hdr_values_are_not_clipped(file_name, tmp_path):
    path, radiance = tmp_path / file_name, 20 * LINEAR
    if file_name == "pq.png":
        save_png(path, encode_pq(20 * REC2020), cICP=bytes([9, 16, 0, 1]))
    else:
        profile = imagecodecs.cms_profile("linearrgb") if file_name == "profile.tif" else None
        save_tiff(path, radiance.astype(np.float32), iccprofile=profile)
    photo = read_photo(path)
    assert photo.bit_depth == 32
    np.testing.assert_allclose(photo.color.permute(1, 2, 0), radiance, rtol=0.01, atol=0.01)


@pytest.mark.parametrize("file_name", ["camera.dng", "camera.NEF", "renamed.tif"])
def test_camera_raw_is_rejected_by_name(file_name, tmp_path):
    with tifffile.TiffWriter(tmp_path / file_name) as tiff:
        tiff.write(PIXELS, subfiletype=1, subifds=1)
        tiff.write(np.zeros((64, 96), np.uint16), photometric="cfa")
    with pytest.raises(RenderFlowError, match=f"{file_name} is a camera raw file"):
        read_photo(tmp_path / file_name)


def test_unsupported_transfer_function_is_rejected(tmp_path):
    save_png(tmp_path / "log.png", SRGB, cICP=bytes([1, 9, 0, 1]))
    with pytest.raises(RenderFlowError, match=r"log\.png has an unsupported encoding .*characteristics 9"):
        read_photo(tmp_path / "log.png")


@pytest.mark.parametrize("file_name", ["uint32.tif", "float16.tif", "pq.png", "hlg.avif", "p3.heic"])
def test_truncated_file_is_rejected(file_name, tmp_path):
    WRITERS[file_name](path := tmp_path / file_name)
    contents = path.read_bytes()
    for length in (6, 40, len(contents) // 2, len(contents) - 40):
        path.write_bytes(contents[:length])
        with pytest.raises(RenderFlowError, match=file_name):
            read_photo(path)

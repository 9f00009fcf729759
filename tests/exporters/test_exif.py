import pytest
from PIL import ExifTags, Image

from renderflow.exporters.exif import read_focal_length

APS_C_TAGS = {"FocalLength": 50, "ExifImageWidth": 6000, "ExifImageHeight": 4000, "FocalPlaneXResolution": 6773.3}


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".heic"])
@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"FocalLengthIn35mmFilm": 26, "FocalLength": 5.7}, 26),
        (APS_C_TAGS, 80),
        (APS_C_TAGS | {"FocalPlaneXResolution": 0}, None),
        ({"FocalLengthIn35mmFilm": 0, "FocalLength": 5.7}, None),
        ({"FocalLengthIn35mmFilm": 65535}, None),
        ({}, None),
    ],
)
def test_focal_length(tmp_path, suffix, tags, expected):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base[name]: value for name, value in tags.items()}
    Image.new("RGB", (8, 8)).save(path := tmp_path / f"photo{suffix}", exif=exif.tobytes())
    assert read_focal_length(path) == (expected and pytest.approx(expected, rel=1e-3))

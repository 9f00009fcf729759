"""Read the focal length of a photo from its EXIF metadata."""

import math
from contextlib import suppress
from pathlib import Path

from PIL import ExifTags, Image

from ..core.photo.scene.lens import FULL_FRAME_DIAGONAL, MAX_FOCAL_LENGTH, MIN_FOCAL_LENGTH
from .image_decoders import PILLOW_FORMATS

INCH_UNIT = 2
MILLIMETERS_PER_UNIT = {INCH_UNIT: 25.4, 3: 10, 4: 1, 5: 0.001}  # by FocalPlaneResolutionUnit


def read_focal_length(path: Path) -> float | None:
    """Return the 35 mm equivalent focal length in millimeters, or None if the file has no plausible one."""
    tag = ExifTags.Base
    # A tag may be missing, zero or of any type, and Pillow raises almost every built-in exception on corrupt data.
    with suppress(Exception), Image.open(path, formats=PILLOW_FORMATS) as image:
        tags = image.getexif().get_ifd(ExifTags.IFD.Exif)
        focal_length = float(tags.get(tag.FocalLengthIn35mmFilm, 0))
        if not focal_length:  # Canon records the pixel density of the sensor instead
            pixel_diagonal = math.hypot(tags[tag.ExifImageWidth], tags[tag.ExifImageHeight])
            unit = MILLIMETERS_PER_UNIT[tags.get(tag.FocalPlaneResolutionUnit, INCH_UNIT)]
            sensor_diagonal = pixel_diagonal * unit / float(tags[tag.FocalPlaneXResolution])
            focal_length = float(tags[tag.FocalLength]) * FULL_FRAME_DIAGONAL / sensor_diagonal
        if MIN_FOCAL_LENGTH <= focal_length <= MAX_FOCAL_LENGTH:
            return focal_length
    return None

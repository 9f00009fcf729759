"""Copy the pixels of a Blender image for the relight task, whatever its color space."""

from bpy.types import Image

from ...capture.blend_files import read_pixel_buffer
from ...capture.color_management import get_working_space, is_srgb, read_scene_linear_pixels
from ...core.common.color_space import REC709
from ...errors import RenderFlowError
from ...limits import MAX_PHOTO_PIXELS
from .task import ImageBuffer

MAX_INTEGER_PIXEL_VALUE = 1.001  # of an 8-bit or 16-bit file, after conversion to scene-linear floats


def read_image_buffer(image: Image) -> ImageBuffer:
    """Copy the pixels of `image`, and infer the bit depth of its source."""
    width, height = image.size
    if not width * height:
        raise RenderFlowError(
            f"{image.name} has no readable pixels: open a photo, or save this image and open the file"
        )
    if width * height > MAX_PHOTO_PIXELS:
        raise RenderFlowError(
            f"{image.name} is {width}x{height}, over the limit of {MAX_PHOTO_PIXELS // 10**6} megapixels"
        )
    is_data = image.colorspace_settings.is_data  # Blender does not convert such an image
    has_srgb_source = not is_data and is_srgb(image.colorspace_settings.name)
    if not image.is_float and (is_data or has_srgb_source):
        return ImageBuffer(read_pixel_buffer(image.pixels, (image.channels, height, width)), None, 8, fits_png=True)

    pixels = read_scene_linear_pixels(image)
    is_integer_file = image.source == "FILE" and image.file_format in ("PNG", "TIFF")
    is_ldr = (is_integer_file or not image.is_float) and float(pixels.max()) <= MAX_INTEGER_PIXEL_VALUE
    color_space = REC709 if is_data else get_working_space()
    return ImageBuffer(pixels, color_space, 16 if is_ldr else 32, fits_png=is_ldr and has_srgb_source)

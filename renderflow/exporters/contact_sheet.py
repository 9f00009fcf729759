"""Write contact sheets: grids of labeled images for visual inspection."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from ..files import write_atomically

LabeledImage = tuple[str, Tensor]  # a label, and a (3, H, W) sRGB image in [0, 1]

LABEL_HEIGHT = 20  # pixels
LABEL_MARGIN_X, LABEL_MARGIN_Y = 4, 2
FONT_SIZE = 13
BACKGROUND_COLOR = "#1d1d1d"
JPEG_QUALITY = 92


def write_contact_sheet(path: Path, rows: Sequence[Sequence[LabeledImage]]) -> None:
    """Write `rows` of images, each below its label, in cells that fit the largest. `path` determines the format."""
    with write_atomically(path) as temporary_path:
        _draw_sheet(rows).save(temporary_path, quality=JPEG_QUALITY)


def write_animated_sheet(path: Path, sheets: Sequence[Sequence[Sequence[LabeledImage]]], fps: float) -> None:
    """Write a looping WebP, with one contact sheet for each frame."""
    first_sheet, *other_sheets = map(_draw_sheet, sheets)
    with write_atomically(path) as temporary_path:
        first_sheet.save(
            temporary_path, save_all=True, append_images=other_sheets, duration=round(1000 / fps), quality=JPEG_QUALITY
        )


def _draw_sheet(rows: Sequence[Sequence[LabeledImage]]) -> Image.Image:
    images = [image for row in rows for _, image in row]
    cell_width = max(image.shape[2] for image in images)
    cell_height = max(image.shape[1] for image in images) + LABEL_HEIGHT
    sheet = Image.new("RGB", (cell_width * max(map(len, rows)), cell_height * len(rows)), BACKGROUND_COLOR)
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(FONT_SIZE)
    for row_index, row in enumerate(rows):
        for column_index, (label, image) in enumerate(row):
            left, top = column_index * cell_width, row_index * cell_height
            pixels = (image * 255).round().byte().permute(1, 2, 0).cpu().numpy()
            sheet.paste(Image.fromarray(pixels), (left, top + LABEL_HEIGHT))
            draw.text((left + LABEL_MARGIN_X, top + LABEL_MARGIN_Y), label, "white", font)
    return sheet

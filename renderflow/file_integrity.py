"""Detect truncated files from their structure, without decoding any pixels.

Blender, FFmpeg, OpenEXR and Pillow can all report success after a write that failed, for example on a full disk.
"""

import os
import struct
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

PNG_SIGNATURE_SIZE = 8
EXR_TILED_FLAG = 0x200
EXR_MULTIPART_FLAG = 0x1000
JPEG_END_MARKER = b"\xff\xd9"


def is_complete_file(path: Path) -> bool:
    """Return whether the file at `path` has all the data that its format declares.

    The suffix selects the format. A file of any other format is complete unless it is empty.
    """
    byte_count = path.stat().st_size
    is_complete = _CHECKS_BY_SUFFIX.get(path.suffix.lower())
    if not byte_count or not is_complete:
        return byte_count > 0
    with path.open("rb") as file:
        try:
            return is_complete(file, byte_count)
        except struct.error:  # a field is past the end of the file
            return False


def _read_integer(file: BinaryIO, struct_format: str) -> int:
    return struct.unpack(struct_format, file.read(struct.calcsize(struct_format)))[0]


def _is_complete_png(file: BinaryIO, byte_count: int) -> bool:
    """Verify the checksum of every chunk up to IEND."""
    file.seek(PNG_SIGNATURE_SIZE)
    while True:
        chunk = file.read(min(byte_count, 4 + _read_integer(file, ">I")))  # the type and the data
        if zlib.crc32(chunk) != _read_integer(file, ">I"):
            return False
        if chunk == b"IEND":
            return True


def _is_complete_exr(file: BinaryIO, byte_count: int) -> bool:
    """Verify that the offset table, which is written last, is filled in, and that the last chunk fits in the file."""
    file.seek(4)  # the magic number
    flags = _read_integer(file, "<I")
    is_multipart = bool(flags & EXR_MULTIPART_FLAG)
    while _skip_exr_header(file) and is_multipart:  # an empty header ends the list of parts
        pass
    first_offset = last_offset = _read_integer(file, "<Q")
    while file.tell() < first_offset:  # the table ends at the first chunk
        offset = _read_integer(file, "<Q")
        first_offset, last_offset = min(first_offset, offset), max(last_offset, offset)
    if first_offset != file.tell() or last_offset > byte_count:
        return False
    part_number_size, coordinates_size = 4 * is_multipart, 16 if flags & EXR_TILED_FLAG else 4
    file.seek(last_offset + part_number_size + coordinates_size)
    return _read_integer(file, "<I") + file.tell() <= byte_count


def _skip_exr_header(file: BinaryIO) -> bool:
    """Seek past one header, and return whether it has any attribute."""
    has_attribute = False
    while _skip_string(file):  # the attribute's name
        _skip_string(file)  # its type
        file.seek(_read_integer(file, "<I"), os.SEEK_CUR)
        has_attribute = True
    return has_attribute


def _skip_string(file: BinaryIO) -> int:
    """Seek past a null-terminated string, and return its length."""
    length = 0
    while _read_integer(file, "B"):
        length += 1
    return length


def _is_complete_iso_media(file: BinaryIO, byte_count: int) -> bool:
    """Verify that the boxes of an MP4, HEIF or AVIF file fit in it, and include the index of its media."""
    box_types, offset = set(), 0
    while offset < byte_count:
        file.seek(offset)
        box_size = _read_integer(file, ">I")
        box_types.add(file.read(4))
        if box_size == 1:  # the size is in a 64-bit field
            box_size = _read_integer(file, ">Q")
        offset += box_size or byte_count - offset  # a box of size 0 extends to the end of the file
    return offset == byte_count and bool(box_types & {b"moov", b"meta"})


def _is_complete_jpeg(file: BinaryIO, byte_count: int) -> bool:
    file.seek(max(0, byte_count - len(JPEG_END_MARKER)))
    return file.read() == JPEG_END_MARKER


def _is_complete_webp(file: BinaryIO, byte_count: int) -> bool:
    file.seek(4)  # "RIFF"
    return _read_integer(file, "<I") + file.tell() <= byte_count


def _is_complete_bmp(file: BinaryIO, byte_count: int) -> bool:
    file.seek(2)  # "BM"
    return _read_integer(file, "<I") <= byte_count


_CHECKS_BY_SUFFIX: dict[str, Callable[[BinaryIO, int], bool]] = {
    ".png": _is_complete_png,
    ".exr": _is_complete_exr,
    ".webp": _is_complete_webp,
    ".bmp": _is_complete_bmp,
    **dict.fromkeys((".jpg", ".jpeg"), _is_complete_jpeg),
    **dict.fromkeys((".mp4", ".heic", ".heif", ".avif"), _is_complete_iso_media),
}

"""Hash a photo's image data, so that editing its metadata does not change its identity.

The containers are parsed without decoding: the hash is fast, and independent of codec versions.
Models store it, so the bytes that are hashed are part of the model format.
"""

import hashlib
import io
import struct
from collections.abc import Iterable, Iterator

from PIL import TiffImagePlugin

from tepal.images.decoding import hash_content, open_image
from tepal.utils.errors import PhotoError

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_IMAGE_CHUNKS = {b"IHDR", b"PLTE", b"tRNS", b"IDAT"}
_WEBP_IMAGE_CHUNKS = {b"VP8 ", b"VP8L", b"ALPH", b"ANMF"}
_HEIF_METADATA_ITEMS = {b"Exif", b"mime", b"uri "}
_JPEG_START_OF_SCAN, _JPEG_COMMENT, _JPEG_APPLICATION_MARKERS = 0xDA, 0xFE, range(0xE0, 0xF0)


def hash_image_data(content: bytes) -> bytes:
    """Return 16 bytes that identify the image in the file `content`, whatever its metadata.

    EXIF (with the orientation), XMP, IPTC, comments and ICC profiles are excluded. GIF, BMP and
    containers that cannot be parsed get the hash of the whole file.
    """
    digest, hashed_size = hashlib.sha256(), 0
    try:
        for segment in _iter_image_segments(content):
            hashed_size += len(segment)
            if hashed_size > len(content):
                raise ValueError("the image segments overlap")
            digest.update(segment)
    except (ValueError, LookupError, TypeError, struct.error, PhotoError):
        hashed_size = 0
    return digest.digest()[:16] if hashed_size else hash_content(content)


def iter_png_chunks(content: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the type and payload of each chunk before IEND."""
    offset = len(PNG_SIGNATURE)
    while offset + 8 <= len(content):
        size, chunk_type = struct.unpack_from(">I4s", content, offset)
        if chunk_type == b"IEND":
            return
        yield chunk_type, memoryview(content)[offset + 8 : offset + 8 + size]
        offset += size + 12


def _iter_image_segments(content: bytes) -> Iterable[bytes | memoryview]:
    if content.startswith(b"\xff\xd8"):
        return _iter_jpeg_segments(content)
    if content.startswith(PNG_SIGNATURE):
        return (payload for name, payload in iter_png_chunks(content) if name in _PNG_IMAGE_CHUNKS)
    if content.startswith(b"RIFF"):
        return _iter_webp_segments(content)
    if content[4:8] == b"ftyp":
        return _iter_heif_segments(content)
    if content.startswith((b"II", b"MM")):
        return _iter_tiff_segments(content)
    return ()


def _iter_jpeg_segments(content: bytes) -> Iterator[memoryview]:
    """Yield the tables and scans of the first image, without trailers such as a motion video."""
    view, offset = memoryview(content), 2
    while True:
        offset = content.index(b"\xff", offset)
        marker = content[offset + 1]
        if marker == 0xFF:  # a fill byte
            offset += 1
        elif marker == _JPEG_START_OF_SCAN:
            end = content.find(b"\xff\xd9", offset)
            yield view[offset : end if end >= 0 else None]
            return
        else:
            end = offset + 2 + struct.unpack_from(">H", content, offset + 2)[0]
            if marker != _JPEG_COMMENT and marker not in _JPEG_APPLICATION_MARKERS:
                yield view[offset:end]
            offset = end


def _iter_webp_segments(content: bytes) -> Iterator[memoryview]:
    offset = 12
    while offset + 8 <= len(content):
        chunk_type, size = struct.unpack_from("<4sI", content, offset)
        if chunk_type in _WEBP_IMAGE_CHUNKS:
            yield memoryview(content)[offset + 8 : offset + 8 + size]
        offset += 8 + size + size % 2


def _iter_tiff_segments(content: bytes) -> Iterator[bytes | memoryview]:
    """Yield the width and the strips or tiles of the first page."""
    image = open_image(content)
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        return
    tags = image.tag_v2
    if TiffImagePlugin.TILEOFFSETS in tags:
        offsets, sizes = tags[TiffImagePlugin.TILEOFFSETS], tags[TiffImagePlugin.TILEBYTECOUNTS]
    else:
        offsets, sizes = tags[TiffImagePlugin.STRIPOFFSETS], tags[TiffImagePlugin.STRIPBYTECOUNTS]
    yield struct.pack(">I", tags[TiffImagePlugin.IMAGEWIDTH])
    for offset, size in zip(offsets, sizes, strict=True):
        yield memoryview(content)[offset : offset + size]


def _iter_heif_segments(content: bytes) -> Iterator[memoryview]:
    """Yield the extents of the image items of a HEIC or AVIF file (ISO/IEC 14496-12, 8.11.3)."""
    view = memoryview(content)
    boxes = dict(_iter_boxes(dict(_iter_boxes(view))[b"meta"][4:]))
    image_items = _find_image_items(boxes[b"iinf"])
    stream = io.BytesIO(boxes[b"iloc"])

    def read_integer(size: int) -> int:
        if len(field := stream.read(size)) < size:
            raise ValueError("the iloc box is truncated")
        return int.from_bytes(field)

    version = read_integer(4) >> 24
    offset_size, length_size = divmod(read_integer(1), 16)
    base_offset_size, index_size = divmod(read_integer(1), 16)
    if not length_size:
        raise ValueError("the iloc box has no extent lengths")
    id_size, extents = 4 if version == 2 else 2, []
    for _ in range(read_integer(id_size)):
        item_id = read_integer(id_size)
        construction_method = read_integer(2) & 15 if version else 0
        read_integer(2)  # data_reference_index
        base_offset = read_integer(base_offset_size)
        for _ in range(read_integer(2)):
            read_integer(index_size if version else 0)
            start, length = base_offset + read_integer(offset_size), read_integer(length_size)
            if item_id in image_items and construction_method == 0:
                extents.append((item_id, view[start : start + length if length else None]))
    for _, extent in sorted(extents, key=lambda pair: pair[0]):
        yield extent


def _find_image_items(item_info: memoryview) -> set[int]:
    """Return the IDs of the items in an `iinf` payload that are not metadata."""
    entries = _iter_boxes(item_info[8 if item_info[0] else 6 :])
    items = (
        struct.unpack_from(">I2x4s" if entry[0] > 2 else ">H2x4s", entry, 4) for _, entry in entries
    )
    return {item_id for item_id, item_type in items if item_type not in _HEIF_METADATA_ITEMS}


def _iter_boxes(view: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    offset = 0
    while offset + 8 <= len(view):
        size, box_type = struct.unpack_from(">I4s", view, offset)
        header_size = 8
        if size == 1:
            size, header_size = struct.unpack_from(">Q", view, offset + 8)[0], 16
        size = max(size or len(view) - offset, header_size)
        yield box_type, view[offset + header_size : offset + size]
        offset += size

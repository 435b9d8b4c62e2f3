"""The limit on the memory that decoding one photo takes."""

import io
import os
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from PIL import Image

from tepal import PhotoError
from tepal.images import colour
from tepal.images.decoding import MAX_FILE_BYTES, decode_photo, read_photo


def encode_image(mode, image_format, size=(100, 100), **options):
    stream = io.BytesIO()
    Image.new(mode, size).save(stream, image_format, **options)
    return stream.getvalue()


def create_png_header(width, height, bit_depth, colour_type):
    """Return a PNG file whose header claims more pixels than its data contains."""
    content = encode_image("L", "PNG")
    chunk = b"IHDR" + struct.pack(">IIBB", width, height, bit_depth, colour_type) + content[26:29]
    return content[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + content[33:]


@pytest.mark.parametrize("colour_type", [4, 6])
def test_decode_photo_refuses_large_16_bit_png_from_header(colour_type):
    with pytest.raises(PhotoError, match="would take 1,997 MB"):
        decode_photo(create_png_header(15_800, 15_800, 16, colour_type), 64)


def test_decode_photo_refuses_overlong_side_from_header():
    with pytest.raises(PhotoError, match="100,000 pixels"):
        decode_photo(create_png_header(1, 200_000_000, 8, 0), 64)


@pytest.mark.parametrize(
    ("mode", "image_format", "options", "measured_bytes_per_pixel"),
    [
        ("RGB", "PNG", {}, 4),
        ("P", "GIF", {}, 5),
        ("LA", "PNG", {}, 12),
        ("RGB", "WEBP", {}, 12),
        ("RGBA", "AVIF", {}, 13),
        ("RGB", "HEIF", {}, 7),
        ("RGB", "TIFF", {"compression": "tiff_lzw"}, 7),
        ("RGB", "JPEG", {"progressive": True, "subsampling": 0}, 6),
    ],
)
def test_memory_limit_applies_to_every_format(
    monkeypatch, mode, image_format, options, measured_bytes_per_pixel
):
    content = encode_image(mode, image_format, **options)
    byte_count = measured_bytes_per_pixel * 100 * 100
    monkeypatch.setattr("tepal.images.decoding.MAX_DECODE_BYTES", 2 * byte_count)
    assert decode_photo(content, 8).shape == (8, 8, 3)
    monkeypatch.setattr("tepal.images.decoding.MAX_DECODE_BYTES", byte_count - 1)
    with pytest.raises(PhotoError, match="would take"):
        decode_photo(content, 8)


def test_memory_limit_counts_baseline_jpeg_at_draft_size(monkeypatch):
    monkeypatch.setattr("tepal.images.decoding.MAX_DECODE_BYTES", 4 * 100 * 100)
    assert decode_photo(encode_image("RGB", "JPEG", (800, 800)), 64).shape == (64, 64, 3)


def test_read_photo_refuses_oversized_file(tmp_path):
    (path := tmp_path / "padded.png").write_bytes(encode_image("L", "PNG"))
    os.truncate(path, MAX_FILE_BYTES + 1)
    with pytest.raises(PhotoError, match="over 1 GB"):
        read_photo(path)


def test_convert_for_resizing_scales_strips_by_global_maximum(monkeypatch):
    intensities = np.random.default_rng(0).integers(0, 1000, (1003, 1000), np.uint16)
    intensities[-1, -1] = 4095
    image = Image.fromarray(intensities)
    monkeypatch.setattr(colour, "_STRIP_PIXELS", 10_000)
    tracemalloc.start()
    try:
        scaled = colour.convert_for_resizing(image)
        assert tracemalloc.get_traced_memory()[1] < intensities.size
    finally:
        tracemalloc.stop()
    assert np.array_equal(scaled, np.rint(intensities * (255 / 4095)))

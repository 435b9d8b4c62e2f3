import io
import struct
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin
from PIL.ExifTags import GPS, IFD, Base

from tepal.images.decoding import hash_content
from tepal.images.exif import CaptureMetadata, read_capture_metadata, read_coordinates_from_exif
from tepal.images.identity import hash_image_data

FORMATS = ["JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF"]
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><subject>Acer rubrum</subject></x:xmpmeta>'


def create_exif(time="2026:06:01 09:30:05"):
    exif = Image.Exif()
    exif[Base.Make], exif[Base.Model] = "Acme", "One"
    exif[IFD.Exif] = {Base.DateTimeOriginal: time, Base.SubsecTimeOriginal: "25"}
    exif[IFD.GPSInfo] = {
        GPS.GPSLatitudeRef: "S",
        GPS.GPSLatitude: (20.0, 30.0, 0.0),
        GPS.GPSLongitudeRef: "E",
        GPS.GPSLongitude: (3.0, 15.0, 0.0),
    }
    return exif.tobytes()


def encode_image(image_format, seed=0, **options):
    pixels = np.random.default_rng(seed).integers(256, size=(64, 64, 3), dtype=np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, image_format, **options)
    return file.getvalue()


@pytest.mark.parametrize("image_format", FORMATS)
def test_image_hash_depends_on_image_data_and_not_on_metadata(image_format):
    text = PngImagePlugin.PngInfo()
    text.add_text("Keywords", "Acer rubrum")
    stripped = encode_image(image_format)
    tagged = encode_image(image_format, exif=create_exif(), xmp=XMP, comment=b"ivy", pnginfo=text)
    assert stripped != tagged
    assert hash_image_data(stripped) == hash_image_data(tagged)
    assert hash_image_data(stripped) != hash_image_data(encode_image(image_format, seed=1))


def test_jpeg_hash_excludes_embedded_thumbnail_and_trailer():
    content, thumbnail = encode_image("JPEG", progressive=True), encode_image("JPEG", seed=1)
    segment = b"\xff\xe1" + struct.pack(">H", len(thumbnail) + 2) + thumbnail
    edited = content[:2] + segment + content[2:] + b"motion video"
    assert hash_image_data(edited) == hash_image_data(content)
    assert hash_image_data(content[:-4] + b"\0\0\xff\xd9") != hash_image_data(content)


def test_image_hash_of_camera_files_ignores_an_edited_date(data_directory):
    for name in "IMG_5195.HEIC", "DSCN0010.jpg":
        content = (data_directory / "photo-forms/exif-samples" / name).read_bytes()
        date = datetime.fromtimestamp(read_capture_metadata(content).time, UTC).strftime("%Y:%m:%d")
        edited = content.replace(date.encode(), b"1999:01:01")
        assert edited != content and hash_image_data(edited) == hash_image_data(content)


def test_image_hash_is_file_hash_for_format_without_parser():
    content = encode_image("BMP")
    assert hash_image_data(content) == hash_content(content)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("image_format", FORMATS)
def test_metadata_parsers_accept_damaged_files(image_format):
    content = encode_image(image_format, exif=create_exif())

    @given(st.integers(0, 700), st.binary(max_size=4), st.booleans())
    def check_damage(offset, replacement, is_truncated):
        tail = b"" if is_truncated else content[offset + len(replacement) :]
        damaged = content[:offset] + replacement + tail
        assert len(hash_image_data(damaged)) == 16
        assert isinstance(read_capture_metadata(damaged), CaptureMetadata)

    check_damage()


@pytest.mark.parametrize("image_format", FORMATS)
def test_read_capture_returns_time_coordinates_and_camera(image_format):
    time = datetime(2026, 6, 1, 9, 30, 5, 250_000, UTC).timestamp()
    content = encode_image(image_format, exif=create_exif())
    assert read_capture_metadata(content) == CaptureMetadata(time, (-20.5, 3.25), "Acme One")
    assert read_capture_metadata(encode_image(image_format)) == CaptureMetadata()


@pytest.mark.parametrize("time", ["0000:00:00 00:00:00", "    :  :     :  :  ", "2026:06:01", ""])
def test_read_capture_ignores_placeholder_time(time):
    content = encode_image("JPEG", exif=create_exif(time))
    assert read_capture_metadata(content) == CaptureMetadata(None, (-20.5, 3.25), "Acme One")


@pytest.mark.parametrize("image_format", FORMATS)
def test_read_coordinates_from_exif_returns_gps_tags_or_none(image_format):
    assert read_coordinates_from_exif(encode_image(image_format, exif=create_exif())) == (
        -20.5,
        3.25,
    )
    assert read_coordinates_from_exif(encode_image(image_format)) is None


def test_read_coordinates_from_exif_does_not_decode_png(monkeypatch):
    """Decoding here would bypass the memory limit of `decode_photo`."""
    content, loaded_images = encode_image("PNG"), []
    monkeypatch.setattr(PngImagePlugin.PngImageFile, "load", lambda png: loaded_images.append(png))
    assert read_coordinates_from_exif(content) is None
    assert loaded_images == []

import io
import os
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from leaves import SPECIES, draw_leaf
from PIL import Image, ImageCms, ImageOps

from tepal import PhotoError
from tepal.images.decoding import decode_photo, read_photo

LEAF = draw_leaf(SPECIES["lobed leaf"], np.random.default_rng(0), 200).crop((0, 20, 200, 170))
EXPECTED = np.asarray(LEAF.resize((64, 64), Image.Resampling.HAMMING))


def encode_image(image, image_format, **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def compute_mean_error(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


@pytest.mark.parametrize(
    ("image_format", "mode"),
    [
        (image_format, "RGB")
        for image_format in ("JPEG", "PNG", "WEBP", "TIFF", "AVIF", "BMP", "GIF")
    ]
    + [("JPEG", "CMYK"), ("TIFF", "CMYK"), ("PNG", "RGBA"), ("PNG", "P"), ("TIFF", "YCbCr")],
)
def test_decode_photo_gives_same_pixels_for_every_format_and_mode(image_format, mode):
    image = LEAF.quantize() if mode == "P" else LEAF.convert(mode)
    assert compute_mean_error(decode_photo(encode_image(image, image_format), 64), EXPECTED) < 3


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_decode_photo_applies_orientation_as_pillow_does(image_format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encode_image(LEAF, image_format, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(content))).resize((64, 64))
    assert compute_mean_error(decode_photo(content, 64), upright) < 2
    assert compute_mean_error(decode_photo(Image.open(io.BytesIO(content)), 64), upright) < 2


@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
@pytest.mark.parametrize("bits", [12, 16])
def test_decode_photo_scales_16_bit_greyscale_without_clipping(image_format, bits):
    grey = LEAF.convert("L")
    high_depth = Image.fromarray(np.rint(np.asarray(grey) / 255 * (2**bits - 1)).astype(np.uint16))
    assert np.array_equal(
        decode_photo(encode_image(high_depth, image_format), 64), decode_photo(grey, 64)
    )
    assert np.array_equal(decode_photo(np.asarray(high_depth), 64), decode_photo(grey, 64))


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_decode_photo_makes_transparent_pixels_white(mode):
    image = Image.new(mode, (20, 20))
    options = {"transparency": 0} if mode == "P" else {}
    assert (decode_photo(encode_image(image, "PNG", **options), 8) == 255).all()


def test_decode_photo_applies_valid_icc_profile_and_ignores_malformed_one():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    assert (
        compute_mean_error(
            decode_photo(encode_image(LEAF, "PNG", icc_profile=swapped), 64), EXPECTED[:, :, ::-1]
        )
        < 1
    )
    assert (
        compute_mean_error(
            decode_photo(encode_image(LEAF, "PNG", icc_profile=b"nonsense"), 64), EXPECTED
        )
        == 0
    )


def test_decode_photo_accepts_only_valid_array_shapes_and_dtypes():
    array = np.asarray(LEAF)
    for valid in array, array / 255, array.astype(np.uint16) * 257:
        assert np.array_equal(decode_photo(valid, 64), EXPECTED)
    for invalid in array.transpose(2, 0, 1), array * 1.0, array.astype(int), array[:0]:
        with pytest.raises(PhotoError):
            decode_photo(invalid, 64)


def test_decode_photo_in_draft_mode_matches_full_decode(monkeypatch):
    content = encode_image(LEAF.resize((4000, 3000)), "JPEG")
    full = Image.open(io.BytesIO(content)).resize((224, 224))
    sizes = []
    monkeypatch.setattr(
        "tepal.images.decoding.convert_for_resizing",
        lambda image: sizes.append(image.size) or image,
    )
    assert compute_mean_error(decode_photo(content, 224), full) < 1
    assert sizes == [(500, 375)]


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP"])
def test_decode_photo_ignores_malformed_exif(image_format):
    assert (
        compute_mean_error(
            decode_photo(encode_image(LEAF, image_format, exif=b"Exif\0\0nonsense here"), 64),
            EXPECTED,
        )
        < 3
    )


def test_decode_photo_does_not_modify_input_image():
    image = Image.open(io.BytesIO(encode_image(LEAF, "JPEG")))
    decode_photo(image, 16)
    assert image.size == LEAF.size


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@given(fraction=st.floats(0, 0.9))
def test_decode_photo_refuses_truncated_file(image_format, fraction):
    content = encode_image(LEAF.resize((48, 48)), image_format)
    with pytest.raises(PhotoError):
        decode_photo(content[: int(fraction * len(content))], 64)


def create_png_header(width, height):
    content = encode_image(LEAF, "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [16_000, 60_000])
def test_size_check_refuses_over_250_megapixels_from_header(side, tmp_path):
    with pytest.raises(PhotoError, match="250 megapixels"):
        decode_photo(create_png_header(side, side), 64)
    (path := tmp_path / "huge.png").write_bytes(create_png_header(side, side))
    os.truncate(path, 40 << 20)
    with pytest.raises(PhotoError, match="250 megapixels"):
        read_photo(path)


def test_decode_photo_accepts_200_megapixels():
    assert (
        decode_photo(encode_image(Image.new("L", (16_320, 12_240), 99), "JPEG"), 64) == 99
    ).all()


def test_read_photo_refuses_raw_file_by_suffix(tmp_path):
    (path := tmp_path / "leaf.NEF").write_bytes(encode_image(LEAF, "TIFF"))
    with pytest.raises(PhotoError, match="RAW"):
        read_photo(path)


def test_decode_photo_reads_real_sample_files(data_directory):
    directory = data_directory / "photo-forms"
    pixels = {
        path.name: decode_photo(read_photo(path), 64)
        for path in directory.glob("*/*")
        if path.name != "LICENSE"
    }
    assert {array.shape for array in pixels.values()} == {(64, 64, 3)}
    assert all(array.std() > 5 for name, array in pixels.items() if name != "multipage.tiff")
    for orientation in range(2, 9):
        assert (
            compute_mean_error(pixels[f"Landscape_{orientation}.jpg"], pixels["Landscape_1.jpg"])
            < 3
        )
    heic = (directory / "exif-samples/IMG_5195.HEIC").read_bytes()
    with pytest.raises(PhotoError):
        decode_photo(heic[: len(heic) // 2], 64)


@pytest.mark.parametrize("orientation", [1, 6])
def test_decode_photo_uses_heic_thumbnail_only_if_large_enough(orientation):
    exif, buffer = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    LEAF.resize((1200, 900)).save(buffer, "HEIF", exif=exif.tobytes(), thumbnails=[320], quality=60)
    for size, uses_thumbnail in (224, True), (256, False):
        full_decode = decode_photo(Image.open(io.BytesIO(buffer.getvalue())), size).astype(int)
        difference = np.abs(decode_photo(buffer.getvalue(), size) - full_decode).mean()
        assert (difference > 0) == uses_thumbnail and difference < 2

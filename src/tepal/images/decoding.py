"""Read photos, and decode them to upright sRGB pixels of a given size."""

import hashlib
import io
import os
import stat
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from tepal.images.colour import convert_for_resizing, convert_to_srgb
from tepal.images.files import UNSUPPORTED_SUFFIXES
from tepal.images.memory import estimate_decode_bytes, estimate_jpeg_coefficient_bytes
from tepal.utils.errors import PhotoError, TepalError, summarize_error

type Photo = str | os.PathLike[str] | bytes | BinaryIO | Image.Image | NDArray[Any]

DECODER_VERSION = 2  # part of the embedding cache's key: increment it if the pixels change
MAX_PIXELS = 250_000_000
MAX_ASPECT_RATIO = 4.0
MAX_SIDE_PIXELS = 100_000
MAX_FILE_BYTES = 10**9
MAX_DECODE_BYTES = 10**9
# Limit the concurrent decodes above each estimate in bytes, so memory does not grow with the cores.
_DECODE_SEMAPHORES = {250 * 10**6: threading.Semaphore(1), 32 * 10**6: threading.Semaphore(3)}
_TOO_LARGE_MESSAGE = f"it has more than {MAX_PIXELS // 10**6} megapixels; save a smaller copy"
_LARGE_FILE_BYTES = 32 << 20
# Pillow opens many more, some of them by running another program.
_FORMATS = ("JPEG", "PNG", "HEIF", "BMP", "GIF", "WEBP", "TIFF", "AVIF")
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_AXIS_SWAPS = {_TRANSPOSE_BY_ORIENTATION[orientation] for orientation in (5, 6, 7, 8)}

pillow_heif.register_heif_opener()
if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limit would refuse a 200-megapixel phone
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


def read_photo(path: Path) -> bytes:
    """Return the content of `path`, or raise `PhotoError` if it is unsupported or too large."""
    if path.suffix.lower() in UNSUPPORTED_SUFFIXES:
        raise PhotoError("camera RAW, JPEG XL and JPEG 2000 files are not read; export a JPEG")
    with _translate_errors():
        file_stat = path.stat()
        if not stat.S_ISREG(file_stat.st_mode):
            raise PhotoError("it is not a file")
        if file_stat.st_size > _LARGE_FILE_BYTES:  # check the header before reading the whole file
            with open_photo_file(path):
                pass
        if file_stat.st_size > MAX_FILE_BYTES:
            raise PhotoError(f"it is over {MAX_FILE_BYTES // 10**9} GB; save a smaller copy")
        return path.read_bytes()


def read_photo_content(photo: Any) -> Any:
    """Return the content of `photo` if it is a path or an open file, and otherwise `photo`."""
    if isinstance(photo, str | os.PathLike):
        return read_photo(Path(photo))
    return photo.read() if hasattr(photo, "read") else photo


def create_changed_photo_error(path: Path, reason: str | None) -> TepalError:
    reason = reason or "it has changed since training began"
    return TepalError(f"Cannot use {path}: {reason}. Restore the file, and run this again.")


def decode_verified_photo(
    path: Path, expected_hash: bytes, size: int, *, keep_aspect_ratio: bool = False
) -> NDArray[np.uint8]:
    """Decode a training photo, or raise `TepalError` if it no longer has `expected_hash`."""
    try:
        content = read_photo(path)
        if hash_content(content) != expected_hash:
            raise create_changed_photo_error(path, None)
        return decode_photo(content, size, keep_aspect_ratio=keep_aspect_ratio)
    except PhotoError as error:
        raise create_changed_photo_error(path, str(error)) from error


def hash_content(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:16]


def stack_hashes(hashes: Sequence[bytes]) -> NDArray[np.uint8]:
    """Return `hashes` as a matrix with one row for each hash."""
    return np.frombuffer(b"".join(hashes), np.uint8).reshape(len(hashes), -1)


def decode_photo(
    photo: bytes | Image.Image | NDArray[Any], size: int, *, keep_aspect_ratio: bool = False
) -> NDArray[np.uint8]:
    """Resize all of `photo` to (size, size, 3), because a crop would cut off parts of the plant.

    With `keep_aspect_ratio`, the result has the same area and the photo's aspect ratio, up to
    MAX_ASPECT_RATIO. A photo that cannot be decoded raises `PhotoError`.
    """
    return decode_with_aspect_ratio(photo, size, keep_aspect_ratio=keep_aspect_ratio)[0]


def decode_with_aspect_ratio(
    photo: bytes | Image.Image | NDArray[Any], size: float, *, keep_aspect_ratio: bool
) -> tuple[NDArray[np.uint8], float]:
    """Return the pixels of `decode_photo`, and the upright photo's width divided by its height."""

    def get_target_size(image: Image.Image) -> tuple[int, int]:
        return compute_dimensions(size, image.width / image.height if keep_aspect_ratio else 1)

    with _translate_errors(), ExitStack() as semaphores:
        image: Image.Image
        if isinstance(photo, bytes):
            image, coefficient_bytes = _open_draft(photo, get_target_size)
        else:
            image = photo if isinstance(photo, Image.Image) else _convert_array(photo)
            coefficient_bytes = 0
            _check_size(image)
        decode_bytes = estimate_decode_bytes(image) + coefficient_bytes
        if decode_bytes > MAX_DECODE_BYTES:
            raise PhotoError(
                f"decoding it would take {decode_bytes / 1e6:,.0f} MB, and the limit is "
                f"{MAX_DECODE_BYTES / 1e6:,.0f} MB; save a smaller copy, or a baseline JPEG"
            )
        for min_bytes, semaphore in _DECODE_SEMAPHORES.items():
            if decode_bytes > min_bytes:
                semaphores.enter_context(semaphore)
        image.load()  # before reading the orientation: Pillow transposes a TIFF as it loads
        transpose = _get_transpose(image)
        width, height = get_target_size(image)
        # For downsampling, the Hamming filter is about as sharp as bicubic, at half the cost.
        is_downsampled = image.width > width and image.height > height
        resampling = Image.Resampling.HAMMING if is_downsampled else Image.Resampling.BICUBIC
        resized = convert_for_resizing(image).resize((width, height), resampling, reducing_gap=3)
        resized = convert_to_srgb(resized, image.info.get("icc_profile"))
        pixels = np.asarray(resized if transpose is None else resized.transpose(transpose))
        aspect_ratio = image.width / image.height
        return pixels, 1 / aspect_ratio if transpose in _AXIS_SWAPS else aspect_ratio


def _open_draft(
    content: bytes, get_target_size: Callable[[Image.Image], tuple[int, int]]
) -> tuple[ImageFile.ImageFile, int]:
    """Open `content` in draft mode, which loads a JPEG at down to 1/8 scale, or a HEIC thumbnail.

    Return the image, and the memory in bytes that draft mode does not reduce.
    """
    image = open_image(content)
    coefficient_bytes = estimate_jpeg_coefficient_bytes(image, content)
    if image.format == "HEIF":
        _check_heif_length(content)
    image.draft(None, get_target_size(image))
    image.decodermaxblock = len(content)  # libjpeg is faster with all input in one block
    return image, coefficient_bytes


def open_image(content: bytes) -> ImageFile.ImageFile:
    """Read only the header of `content`. Raise `PhotoError` if it is invalid or too large."""
    with _translate_errors():
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
    _check_size(image)
    return image


@contextmanager
def open_photo_file(path: Path) -> Iterator[ImageFile.ImageFile]:
    """Read only the header of `path`. Any error within the context becomes a `PhotoError`."""
    with _translate_errors():
        if not stat.S_ISREG(path.stat().st_mode):
            raise PhotoError("it is not a file")
        with Image.open(path, formats=_FORMATS) as image:
            _check_size(image)
            yield image


def compute_dimensions(size: float, aspect_ratio: float) -> tuple[int, int]:
    """Return the width and height that have about `aspect_ratio` and an area of `size` squared."""
    stretch = min(max(aspect_ratio, 1 / MAX_ASPECT_RATIO), MAX_ASPECT_RATIO) ** 0.5
    return round(size * stretch), round(size / stretch)


def _get_transpose(image: Image.Image) -> Image.Transpose | None:
    try:
        return _TRANSPOSE_BY_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, OSError, struct.error):  # malformed EXIF in a valid image
        return None


def _convert_array(array: NDArray[Any]) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if array.ndim != 2 and (array.ndim != 3 or array.shape[2] not in (3, 4)):
        raise PhotoError(f"an array must be height × width × 1, 3 or 4, not {array.shape}")
    if array.dtype == np.uint16 and array.ndim == 3:  # greyscale is scaled later, as for a file
        array = (array >> 8).astype(np.uint8)
    elif array.dtype.kind == "f" and ((array >= 0) & (array <= 1)).all():
        array = np.rint(array * 255).astype(np.uint8)
    elif array.dtype not in (np.uint8, np.uint16):
        raise PhotoError("an array must contain uint8, uint16, or floats from 0 to 1")
    return Image.fromarray(array)


def _check_size(image: Image.Image) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise PhotoError(_TOO_LARGE_MESSAGE)
    if max(image.size) > MAX_SIDE_PIXELS:
        raise PhotoError(f"a side has more than {MAX_SIDE_PIXELS:,} pixels; save a smaller copy")
    if not image.width * image.height:
        raise PhotoError("it has no pixels")


def _check_heif_length(content: bytes) -> None:
    """Refuse a truncated file, in which libheif would fill the missing tiles with green."""
    offset = 0
    while offset + 16 <= len(content):
        box_size, box_type, large_size = struct.unpack_from(">I4sQ", content, offset)
        box_size = large_size if box_size == 1 else box_size
        if box_type == b"mdat" and offset + box_size > len(content):
            raise PhotoError("image file is truncated")
        if box_size < 8:  # 0 means up to the end of the file
            return
        offset += box_size


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except PhotoError:
        raise
    except Image.DecompressionBombError as error:
        raise PhotoError(_TOO_LARGE_MESSAGE) from error
    except UnidentifiedImageError as error:
        raise PhotoError("it is empty, damaged or not a photo") from error
    except Exception as error:  # on a damaged file, the codecs raise many exception types
        raise PhotoError(summarize_error(error)) from error

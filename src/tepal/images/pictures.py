"""Pictures: small JPEG copies of photos, without the photos' metadata."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tepal.images.decoding import compute_dimensions, open_image

PICTURE_SIZE = 128


def create_picture(pixels: NDArray[np.uint8], aspect_ratio: float) -> bytes:
    """Return `pixels` as a small JPEG with `aspect_ratio`, the photo's width over its height."""
    size = compute_dimensions(PICTURE_SIZE, aspect_ratio)
    return encode_jpeg(Image.fromarray(pixels).resize(size, Image.Resampling.HAMMING))


def encode_jpeg(image: Image.Image, quality: int = 70) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def add_jpeg_comment(jpeg: bytes, comment: str) -> bytes:
    buffer = io.BytesIO()
    open_image(jpeg).save(buffer, "JPEG", quality="keep", comment=comment.encode(errors="replace"))
    return buffer.getvalue()

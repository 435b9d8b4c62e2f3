"""Read a photo's hashes, thumbnail, and colour and gradient histograms, with no neural network."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tepal.features.encoder import EncodedPhoto
from tepal.images.decoding import decode_photo, hash_content, read_photo
from tepal.images.duplicates import create_thumbnail
from tepal.images.histograms import compute_histograms
from tepal.utils.errors import PhotoError
from tepal.utils.parallel import map_parallel

INSPECTION_SIZE = 128  # the square root of a decoded photo's pixel count


def inspect_file(path: Path, size: int) -> tuple[EncodedPhoto, NDArray[np.uint8] | None]:
    """Return a result whose vector holds histograms, and the pixels in their aspect ratio."""
    try:
        content = read_photo(path)
        pixels = decode_photo(content, size, keep_aspect_ratio=True)
    except PhotoError as error:
        return EncodedPhoto(str(path), error=str(error)), None
    histograms, thumbnail = compute_histograms(pixels), create_thumbnail(pixels)
    result = EncodedPhoto(str(path), hash_content(content), histograms, thumbnail=thumbnail)
    result.read_metadata(content)
    return result, pixels


def inspect_files(paths: list[Path], *, progress: bool = False) -> Iterable[EncodedPhoto]:
    return map_parallel(
        lambda path: inspect_file(path, INSPECTION_SIZE)[0], paths, progress=progress
    )

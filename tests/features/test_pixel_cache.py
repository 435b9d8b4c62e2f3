import numpy as np
import pytest
from PIL import Image

from tepal import TepalError
from tepal.features.pixel_cache import PixelCache
from tepal.images.decoding import hash_content

SIZE = 32
PHOTO_BYTES = SIZE * SIZE * 3


def write_photo(path, level):
    """Write a uniform grey image, and return the arguments of `PixelCache.get`."""
    Image.new("RGB", (4 * SIZE, 2 * SIZE), (level,) * 3).save(path)
    return path, hash_content(path.read_bytes())


def test_pixel_cache_retains_only_first_photos_within_max_bytes(tmp_path):
    cache = PixelCache(SIZE, max_bytes=2 * PHOTO_BYTES)
    photos = [write_photo(tmp_path / f"{level}.png", level) for level in range(3)]
    pixels = [cache.get(*photo) for photo in photos]
    for level, photo in enumerate(photos):
        assert np.array_equal(cache.get(*photo), np.full((SIZE, SIZE, 3), level))
        assert (cache.get(*photo) is pixels[level]) == (level < 2)


def test_pixel_cache_put_counts_each_hash_once(tmp_path):
    cache, pixels = PixelCache(SIZE, max_bytes=2 * PHOTO_BYTES), np.zeros(PHOTO_BYTES, np.uint8)
    for file_hash in b"a", b"a", b"b":
        cache.put(file_hash, pixels)
    assert cache.get(tmp_path / "missing.png", b"b") is pixels


def test_pixel_cache_retains_nothing_after_clear(tmp_path):
    cache, photo = PixelCache(SIZE, max_bytes=1e9), write_photo(tmp_path / "photo.png", 0)
    pixels = cache.get(*photo)
    cache.clear()
    assert cache.get(*photo) is not pixels
    assert cache.get(*photo) is not cache.get(*photo)


def test_pixel_cache_keeps_aspect_ratio_if_asked(tmp_path):
    cache = PixelCache(SIZE, max_bytes=0, keep_aspect_ratio=True)
    height, width, _ = cache.get(*write_photo(tmp_path / "photo.png", 0)).shape
    assert width == pytest.approx(2 * height, abs=1)


def test_pixel_cache_rejects_modified_file(tmp_path):
    path, file_hash = write_photo(tmp_path / "photo.png", 0)
    write_photo(path, 255)
    with pytest.raises(TepalError, match=r"photo\.png"):
        PixelCache(SIZE, max_bytes=1e9).get(path, file_hash)

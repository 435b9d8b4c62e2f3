import io

import numpy as np
from PIL import Image

from tepal.images.decoding import decode_photo
from tepal.images.duplicates import create_thumbnail
from tepal.images.perceptual import NO_MATCH, hash_thumbnails, match_perceptual_hashes


def hash_contents(contents):
    return hash_thumbnails([create_thumbnail(decode_photo(content, 224)) for content in contents])


def recompress_photo(path):
    file = io.BytesIO()
    Image.open(path).reduce(2).save(file, "JPEG", quality=60)
    return file.getvalue()


def test_find_copies_recognises_real_copies_and_not_similar_leaves(data_directory):
    paths = (
        sorted(data_directory.glob("imageclef2013/test/*.jpg"))
        + sorted(data_directory.glob("trees/photos/*"))[:40]
    )
    references = hash_contents(path.read_bytes() for path in paths)
    matches = match_perceptual_hashes(hash_contents(map(recompress_photo, paths)), references)
    assert matches.tolist() == list(range(len(paths)))
    assert (match_perceptual_hashes(references[::2], references[1::2]) == NO_MATCH).all()


def test_find_copies_searches_many_references_and_ignores_missing_hashes():
    rng = np.random.default_rng(0)
    references = rng.integers(256, size=(50_000, 32), dtype=np.uint8)
    references[0] = 0
    flips = np.packbits(rng.permuted(np.tile(np.arange(256) < 12, (3000, 1)), axis=1), axis=1)
    assert np.array_equal(
        match_perceptual_hashes(references[1:3001] ^ flips, references), 1 + np.arange(3000)
    )
    assert (match_perceptual_hashes(references[:100], references[100:]) == NO_MATCH).all()
    assert match_perceptual_hashes(references[:1], references).tolist() == [NO_MATCH]

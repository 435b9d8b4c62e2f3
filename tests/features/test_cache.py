from tepal.features.cache import EmbeddingCache


def test_cache_directory_is_private(empty_cache):
    cache = EmbeddingCache("key")
    cache.directory.mkdir(0o755, parents=True)
    cache.put_picture(bytes(16), b"picture")
    assert cache.get_picture(bytes(16)) == b"picture"
    assert cache.directory.stat().st_mode & 0o777 == 0o700

"""The base class of encoders, which reads, decodes and caches photos in parallel and in order."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import batched, chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tepal.features.cache import EmbeddingCache
from tepal.images.coordinates import Coordinates
from tepal.images.decoding import (
    Photo,
    decode_photo,
    decode_with_aspect_ratio,
    hash_content,
    read_photo,
)
from tepal.images.duplicates import create_thumbnail
from tepal.images.exif import CaptureMetadata, read_capture_metadata, read_coordinates_from_exif
from tepal.images.identity import hash_image_data
from tepal.images.pictures import create_picture
from tepal.utils.errors import PhotoError
from tepal.utils.logging import track_progress
from tepal.utils.parallel import MAX_WORKERS, count_cores, map_ordered

# A path, a file's content, decoded pixels, or the error that decoding raised.
type _Snapshot = str | bytes | NDArray[np.uint8] | PhotoError


@dataclass(slots=True)
class EncodedPhoto:
    """A photo's vector, or the reason why it has none. Only files have a hash and a thumbnail."""

    name: str
    file_hash: bytes = b""  # of all the bytes of the file
    vector: NDArray[np.float16] | None = None
    error: str | None = None
    grouping_width: int | None = None  # that of its `Encoder`
    thumbnail: bytes = b""  # 16 × 16 raw RGB pixels, to find duplicates
    coordinates: Coordinates | None = None
    # `read_metadata` sets these two, which identification does not need.
    image_data_hash: bytes = b""  # of the file without its metadata
    capture_metadata: CaptureMetadata = CaptureMetadata()  # noqa: RUF009 (it is immutable)

    def read_metadata(self, content: bytes) -> None:
        """Set `image_data_hash` and `capture_metadata` from the file's `content`."""
        self.image_data_hash = hash_image_data(content)
        self.capture_metadata = read_capture_metadata(content)


class Encoder(ABC):
    state: Any  # the `EncoderState` that a model stores
    engine_name: str  # the runtime that computes the vectors, such as "onnx"
    size: int  # the input side in pixels
    keep_aspect_ratio = False
    device = "cpu"
    batch_size = 1
    cache: EmbeddingCache | None = None
    # How many leading values of a vector tell whether two photos show one plant. None is all.
    grouping_width: int | None = None

    @abstractmethod
    def compute_vectors(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Return the vectors of up to `batch_size` decoded photos."""

    def set_expected_concurrency(self, call_count: int) -> None:  # noqa: B027 (it is optional)
        """Prepare for up to `call_count` concurrent calls of `compute_vectors`."""

    def encode(
        self,
        photos: Iterable[Photo],
        *,
        read_coordinates: bool = False,
        cache_pictures: bool = False,
        read_metadata: bool = False,
    ) -> Iterator[EncodedPhoto]:
        """Yield one result for each of `photos`, in order, holding only a few in memory.

        `read_coordinates` reads the GPS tags, `cache_pictures` caches the small JPEGs that
        `create_picture` returns, and `read_metadata` sets `image_data_hash` and `capture_metadata`.
        """
        worker_count = min(count_cores() + 1, MAX_WORKERS)  # one may be waiting for the disk
        prefetch_count = worker_count * (8 if self.batch_size == 1 else 2)
        batches = batched(enumerate(map(self._take_snapshot, photos), start=1), self.batch_size)
        encode_batch = partial(
            self._encode_batch,
            read_coordinates=read_coordinates,
            cache_pictures=cache_pictures,
            read_metadata=read_metadata,
        )
        first_batches = list(islice(batches, worker_count))
        self.set_expected_concurrency(len(first_batches))
        for results in map_ordered(
            encode_batch,
            chain(first_batches, batches),
            worker_count=worker_count,
            prefetch_count=prefetch_count,
        ):
            yield from results

    def encode_bytes(self, content: bytes, *, read_coordinates: bool = False) -> EncodedPhoto:
        """Encode the image file `content` synchronously. On failure, the result has an `error`."""
        return self._encode_batch([(1, content)], read_coordinates=read_coordinates)[0]

    def encode_files(
        self, paths: list[Path], *, progress: bool = False, cache_pictures: bool = False
    ) -> Iterable[EncodedPhoto]:
        results = self.encode(paths, cache_pictures=cache_pictures, read_metadata=True)
        return track_progress(results, total=len(paths), enabled=progress)

    def create_picture(self, path: Path, file_hash: bytes) -> bytes:
        """Return a picture (a small JPEG) of `path`, or b"" if it no longer has `file_hash`."""
        if self.cache and (picture := self.cache.get_picture(file_hash)):
            return picture
        with suppress(PhotoError):
            if hash_content(content := read_photo(path)) == file_hash:
                return self._decode_with_picture(content, file_hash)[1]
        return b""

    def _decode_with_picture(
        self, content: bytes, file_hash: bytes
    ) -> tuple[NDArray[np.uint8], bytes]:
        pixels, aspect_ratio = decode_with_aspect_ratio(
            content, self.size, keep_aspect_ratio=self.keep_aspect_ratio
        )
        picture = create_picture(pixels, aspect_ratio)
        if self.cache:
            self.cache.put_picture(file_hash, picture)
        return pixels, picture

    def _encode_batch(
        self, batch: Iterable[tuple[int, _Snapshot]], **options: bool
    ) -> list[EncodedPhoto]:
        loaded = [self._load_photo(number, photo, **options) for number, photo in batch]
        if pending := [(result, pixels) for result, pixels in loaded if pixels is not None]:
            vectors = self.compute_vectors(np.stack([pixels for _, pixels in pending]))
            for (result, pixels), vector in zip(pending, vectors, strict=True):
                if not np.isfinite(vector).all():
                    result.error = "the backbone's output is not finite; check its weights"
                    continue
                result.vector = vector.astype(np.float16)
                if result.file_hash:
                    result.thumbnail = create_thumbnail(pixels)
                    if self.cache:
                        self.cache.put(result.file_hash, result.vector, result.thumbnail)
        return [result for result, _ in loaded]

    def _take_snapshot(self, photo: Any) -> _Snapshot:
        """Copy the data of `photo` now, because the caller may then reuse or close the object."""
        if isinstance(photo, str | os.PathLike):
            return os.fsdecode(photo)
        if isinstance(photo, Image.Image | np.ndarray):
            try:
                return self.decode_photo(photo)
            except PhotoError as error:
                return error
        content = photo.read() if hasattr(photo, "read") else photo
        if isinstance(content, bytes | bytearray | memoryview):
            return bytes(content)
        return PhotoError(
            f"a photo is a path, bytes, an image or an array, not {type(photo).__name__}"
        )

    def _load_photo(
        self,
        number: int,
        photo: _Snapshot,
        *,
        read_coordinates: bool,
        cache_pictures: bool = False,
        read_metadata: bool = False,
    ) -> tuple[EncodedPhoto, NDArray[np.uint8] | None]:
        """Return the partial result, and the pixels unless there is an error or a cache hit."""
        result = EncodedPhoto(photo if isinstance(photo, str) else f"<photo {number}>")
        result.grouping_width = self.grouping_width
        try:
            if isinstance(photo, PhotoError):
                raise photo
            if isinstance(photo, np.ndarray):
                return result, photo
            content = read_photo(Path(photo)) if isinstance(photo, str) else photo
            result.coordinates = read_coordinates_from_exif(content) if read_coordinates else None
            if read_metadata:
                result.read_metadata(content)
            if isinstance(photo, str):
                result.file_hash = hash_content(content)
                if self.cache and (cached := self.cache.get(result.file_hash)):
                    result.vector, result.thumbnail = cached
                    return result, None
                if cache_pictures:
                    return result, self._decode_with_picture(content, result.file_hash)[0]
            return result, self.decode_photo(content)
        except PhotoError as error:
            result.error = str(error)
            return result, None

    def decode_photo(self, photo: bytes | Image.Image | NDArray[Any]) -> NDArray[np.uint8]:
        return decode_photo(photo, self.size, keep_aspect_ratio=self.keep_aspect_ratio)

"""The training photos' Fisher vectors in int8, in a file that is deleted when the process ends."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from tepal.methods.fisher.classification.quantized_matrix import Codes, QuantizedMatrix
from tepal.utils.arrays import Float32Array, IndexArray
from tepal.utils.cache import get_cache_directory
from tepal.utils.errors import TepalError, summarize_error


class DiskFeatureStore:
    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.width = file, 0
        self.scales: list[float] = []

    def append(self, codes: Codes, scales: Float32Array) -> None:
        self.file.write(codes.tobytes())
        self.width = codes.shape[1]
        self.scales.extend(scales.tolist())

    def read(self, indices: IndexArray, column_ranges: IndexArray) -> QuantizedMatrix:
        """Return the columns in the (start, stop) `column_ranges` of the vectors at `indices`."""
        codes = np.empty((len(indices), np.diff(column_ranges).sum()), np.int8)
        for row, index in zip(codes, indices.tolist(), strict=True):
            self.file.seek(index * self.width)
            vector = np.frombuffer(self.file.read(int(column_ranges.max())), np.int8)
            np.concatenate([vector[start:stop] for start, stop in column_ranges], out=row)
        return QuantizedMatrix(codes, np.array([self.scales[i] for i in indices], np.float32))


@contextmanager
def open_feature_store(required_bytes: int) -> Iterator[DiskFeatureStore]:
    """Open a store in the cache directory, because the temporary directory may be in memory."""
    directory, hint = get_cache_directory(), "Set TEPAL_CACHE to a directory with more free space"
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if (free_bytes := shutil.disk_usage(directory).free) < required_bytes:
            raise TepalError(
                f"Training needs {required_bytes / 1e9:,.1f} GB in {directory}, which has "
                f"{free_bytes / 1e9:,.1f} GB free. {hint}, or use fewer descriptors, gaussians or "
                "bands."
            )
        with TemporaryFile(dir=directory) as file:
            yield DiskFeatureStore(file)
    except OSError as error:
        reason = summarize_error(error)
        raise TepalError(f"Cannot store vectors in {directory}: {reason}. {hint}.") from error

"""Compute the feature vectors of labelled photos, and report those that cannot be read."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tepal.datasets.records import PhotoRecord
from tepal.features.encoder import EncodedPhoto
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger
from tepal.utils.text import format_count

type EncodeFiles = Callable[[list[Path]], Iterable[EncodedPhoto]]


def encode_records(
    encode: EncodeFiles, records: list[PhotoRecord], *, skipped: dict[str, str]
) -> Iterator[tuple[PhotoRecord, EncodedPhoto, NDArray[np.float16]]]:
    """Yield each readable record, its result and its vector. Put errors in `skipped`, by path."""
    if not any(os.path.exists(record.path) for record in records):
        raise TepalError(
            f"None of the photos exists, such as {records[0].path}. "
            "Give paths relative to the table, in the files' own letter case."
        )
    for result, record in zip(encode([record.path for record in records]), records, strict=True):
        if result.vector is None:
            skipped[result.name] = str(result.error)
        else:
            yield record, result, result.vector
    for name, reason in skipped.items():
        logger.warning("Skipped %s: %s.", name, reason)
    if skipped:
        logger.warning("Skipped %s that could not be read.", format_count(len(skipped), "photo"))

"""Compute photos' vectors with a model's encoder, and write them with their file names."""

import io
import os
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tepal.datasets.readers.columns import Columns
from tepal.images.decoding import Photo
from tepal.model.inputs import read_inputs
from tepal.model.model import Model, load
from tepal.utils.directories import write_files
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger, track_progress
from tepal.utils.outputs import check_output_path

_ARRAY_NAMES = ("vectors", "paths", "ids")


@dataclass(frozen=True, eq=False)
class Embeddings:
    """The vectors of the readable photos, in the order given.

    Attributes:
        vectors: A unit vector for each photo, of shape (photos, width).
        paths: The path of each photo, or a name such as "<photo 1>" if it is not a file.
        ids: The first 16 bytes of each file's SHA-256 in hexadecimal, or "" if it is not a file.
        skipped: The error message for each unreadable photo.
    """

    vectors: NDArray[np.float32]
    paths: tuple[str, ...]
    ids: tuple[str, ...]
    skipped: dict[str, str]


def embed(
    model: Model | str | os.PathLike[str],
    photos: Photo | Iterable[Photo],
    file: str | os.PathLike[str] | None = None,
    *,
    columns: Columns | None = None,
    progress: bool = False,
) -> Embeddings:
    """Return the vectors of `photos`. Unreadable ones are skipped, unless all are.

    Args:
        model: A model, or its directory.
        photos: Paths of photos, directories or tables; bytes; files; images; or arrays.
        file: An .npz file to write `vectors`, `paths` and `ids` to. An existing file is replaced
            only if it has just those arrays.
        columns: A table's column name for each field, such as `{"path": "Foto"}`.
        progress: Whether to show a progress bar on standard error.
    """
    if file is not None:
        check_output_path(
            Path(file), kind="embedding file", is_directory=False, is_replaceable=_is_embedding_file
        )
    model = model if isinstance(model, Model) else load(model)
    inputs = list(enumerate(read_inputs(photos, None, columns or {}, read_xml=False)))
    inputs.sort(key=lambda item: item[0] + item[1].row_offset)  # undo the grouping by observation
    results = model.encoder.encode(photo_input.photo for _, photo_input in inputs)
    vectors = np.empty((len(inputs), model.parts.classifier.head.width), np.float32)
    paths, ids, skipped = list[str](), [], {}
    for photo in track_progress(results, total=len(inputs), enabled=progress):
        if photo.vector is None:
            logger.warning("Skipped %s: %s.", photo.name, photo.error)
            skipped[photo.name] = photo.error or ""
            continue
        vectors[len(paths)] = photo.vector
        paths.append(photo.name)
        ids.append(photo.file_hash.hex())
    if not paths:
        raise TepalError("There is no readable photo to embed. Give photos, directories or tables.")
    embeddings = Embeddings(vectors[: len(paths)], tuple(paths), tuple(ids), skipped)
    if file is not None:
        buffer = io.BytesIO()
        np.savez(buffer, **{name: getattr(embeddings, name) for name in _ARRAY_NAMES})
        write_files(Path(file).parent, {Path(file).name: buffer.getvalue()})
    return embeddings


def _is_embedding_file(path: Path) -> bool:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return archive.namelist() == [f"{name}.npy" for name in _ARRAY_NAMES]
    return False

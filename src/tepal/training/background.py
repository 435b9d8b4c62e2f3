"""The background: photos of other plants, which teach a model what to reject."""

import json
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.numpy import load

from tepal.calibration.background import MAX_FITTED_PHOTOS, MIN_BACKGROUND_PHOTOS, BackgroundPhoto
from tepal.datasets.download_layout import find_background_directory
from tepal.datasets.readers.table import NoHeaderError, read_table
from tepal.datasets.readers.text_labels import PhotoText
from tepal.datasets.records import NO_FILE, PhotoRecord
from tepal.datasets.source import TEXT_READERS, read_source
from tepal.datasets.source_types import LabelLocation
from tepal.datasets.taxonomy.hierarchy import Taxonomy
from tepal.features.encoder import Encoder
from tepal.features.records import encode_records
from tepal.images.files import find_photos
from tepal.training.assembly import build_taxonomy
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger
from tepal.utils.stored_files import StoredFile
from tepal.utils.text import format_count


def read_background_file(file: StoredFile) -> Iterator[BackgroundPhoto]:
    tensors = load(file.read())
    hashes, names = map(bytes, tensors["hashes"]), json.loads(tensors["species"].tobytes())
    return map(BackgroundPhoto, hashes, names, tensors["vectors"])


def read_background_records(
    source: str | os.PathLike[str], taxonomy: Taxonomy, labels: LabelLocation | None = None
) -> list[PhotoRecord]:
    """Return a sample of the records of `source` whose label is not a species of `taxonomy`.

    The records need no labels. A test split beside other splits is left out. With `labels`, the
    photos' keywords or file names are searched for the species of `taxonomy` too.
    """
    records = _read_records(Path(source))
    records = [record for record in records if record.split != "test"] or records
    other_records = [
        record
        for record in taxonomy.normalize_records(records)
        if taxonomy.find_label(record.species) is None
    ]
    if labels in TEXT_READERS and other_records:
        read_texts, _ = TEXT_READERS[labels]
        other_records = [
            record
            for record, text in zip(other_records, read_texts(other_records), strict=True)
            if not _names_known_species(text, taxonomy)
        ]
    if known_count := len(records) - len(other_records):
        logger.info(
            "Left out %s of the model's species.", format_count(known_count, "background photo")
        )
    if len(other_records) < MIN_BACKGROUND_PHOTOS:
        raise TepalError(
            f"The background {source} has {format_count(len(other_records), 'photo')} "
            f"of other plants than the model's species. "
            f"Give at least {MIN_BACKGROUND_PHOTOS}, or leave out --background."
        )
    other_records.sort(key=lambda record: (record.species, record.path.name))
    indices = np.random.default_rng(0).permutation(len(other_records))[:MAX_FITTED_PHOTOS]
    return [other_records[index] for index in indices]


def read_fetched_background(
    source: str | os.PathLike[str], records: list[PhotoRecord]
) -> list[PhotoRecord]:
    """Return the background that `fetch` put in `source`, if it has one that suits `records`."""
    # A table in memory has a name, but no directory.
    if not os.path.exists(source) or (directory := find_background_directory(source)) is None:
        return []
    try:
        return read_background_records(directory, build_taxonomy(records))
    except TepalError as error:
        logger.warning("Training without %s. %s", directory, error)
        return []


def _names_known_species(text: PhotoText, taxonomy: Taxonomy) -> bool:
    names = [*(mention.name for mention in text.mentions), *text.phrases]
    return any(taxonomy.find_label(name) is not None for name in names)


def _read_records(source: Path) -> list[PhotoRecord]:
    """Read `source` with its labels or, if it has no usable ones, without."""
    try:
        return read_source(source)
    except NoHeaderError:
        if source.is_dir():
            raise
        return [
            record
            for record in read_table(source, {}, required="photos")
            if record.path is not NO_FILE
        ]
    except TepalError:
        if not source.is_dir() or not (paths := list(find_photos(source))):
            raise
        return [PhotoRecord(path, "") for path in paths]


def encode_background(
    encoder: Encoder, records: list[PhotoRecord], *, progress: bool
) -> Iterator[BackgroundPhoto]:
    logger.info("Reading %s.", format_count(len(records), "background photo"))
    encode = partial(encoder.encode_files, progress=progress)
    for record, photo, vector in encode_records(encode, records, skipped={}):
        yield BackgroundPhoto(photo.file_hash, record.species, vector)

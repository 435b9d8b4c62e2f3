"""Expand the photos, directories and tables given to `identify` into a stream of inputs."""

import os
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tepal.datasets.readers.cells import TABLE_SUFFIXES
from tepal.datasets.readers.columns import Columns
from tepal.datasets.readers.imageclef import read_imageclef_xml
from tepal.datasets.readers.table import read_table
from tepal.datasets.records import NO_FILE
from tepal.datasets.split_groups import encode_observations, normalize_observation_names
from tepal.datasets.taxonomy.epithets import prepend_genera
from tepal.datasets.taxonomy.names import compute_name_key
from tepal.images.coordinates import Coordinates
from tepal.images.decoding import Photo
from tepal.images.files import find_photos
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger
from tepal.utils.text import format_count, format_list


class InferenceInput(NamedTuple):
    """One photo to identify, with what its table or XML file records."""

    photo: Photo
    observation_key: Hashable  # equal for the consecutive photos of one plant (an observation)
    organ: str = ""
    coordinates: Coordinates | None = None
    observation: str = ""
    row_offset: int = 0  # its row index in the table minus its index after grouping


def iterate_photos(photos: Any) -> Iterator[Photo]:
    """Yield `photos`, which is one photo or an iterable, with each directory expanded."""
    if isinstance(photos, np.ndarray):
        is_collection = photos.ndim == 4 or photos.dtype.kind in "OU"  # a batch, or paths
    else:
        is_text_or_bytes = isinstance(photos, str | bytes | bytearray | memoryview)
        is_collection = isinstance(photos, Iterable) and not (
            is_text_or_bytes or hasattr(photos, "read")
        )
    for photo in photos if is_collection else [photos]:
        if isinstance(photo, str | os.PathLike) and os.path.isdir(photo):
            yield from find_photos(Path(photo))
        else:
            yield photo


def read_inputs(
    photos: Any, organ: str | Sequence[str] | None, columns: Columns, *, read_xml: bool
) -> Iterator[InferenceInput]:
    """Yield the inputs in `photos`, with directories and tables expanded.

    `organ` is one for all photos or one for each, and overrides a table and an ImageCLEF XML file.
    """
    inputs = _expand_inputs(photos, columns, read_xml=read_xml and not organ)
    if not organ or isinstance(organ, str):
        return (
            photo_input._replace(organ=str(organ or photo_input.organ)) for photo_input in inputs
        )
    if len(input_list := list(inputs)) != len(organ):
        raise TepalError(
            f"{format_count(len(organ), 'organ')} cannot go with "
            f"{format_count(len(input_list), 'photo')}. Give one organ for all, or one for each."
        )
    organs = [name if isinstance(name, str) else "" for name in organ]
    return (
        photo_input._replace(organ=organs[index + photo_input.row_offset])
        for index, photo_input in enumerate(input_list)
    )


def _expand_inputs(photos: Any, columns: Columns, *, read_xml: bool) -> Iterator[InferenceInput]:
    for index, photo in enumerate(iterate_photos(photos)):
        if not isinstance(photo, str | os.PathLike):
            yield InferenceInput(photo, index)
        elif Path(photo).suffix.lower() in TABLE_SUFFIXES and os.path.isfile(photo):
            yield from _read_table_inputs(Path(photo), index, columns)
        else:
            yield InferenceInput(photo, index, _read_xml_organ(Path(photo)) if read_xml else "")


def _read_table_inputs(table: Path, table_index: int, columns: Columns) -> Iterator[InferenceInput]:
    """Yield the photos of `table`, with those of each observation adjacent."""
    records = read_table(table, {"split": "", **columns}, required="photos")
    records = normalize_observation_names(prepend_genera(records))
    species_keys: dict[str, set[str]] = defaultdict(set)
    for record in records:
        species_keys[record.observation] |= {compute_name_key(record.species)} - {""}
    mixed_observations = {name for name, keys in species_keys.items() if len(keys) > 1}
    if names := sorted(mixed_observations - {""}):
        message = "%s: each species is a plant of its own in the observations %s."
        logger.warning(message, table, format_list(names))
    if url_only_count := sum(record.path is NO_FILE for record in records):
        logger.warning("%s: left out %s with no file.", table, format_count(url_only_count, "row"))
    # A label splits an observation only if that has several, so unlabelled rows join the others.
    records = [
        record._replace(
            species=compute_name_key(record.species)
            if record.observation in mixed_observations
            else ""
        )
        for record in records
        if record.path is not NO_FILE
    ]
    observations = encode_observations(records)
    for output_index, row_index in enumerate(np.argsort(observations, kind="stable").tolist()):
        record = records[row_index]
        yield InferenceInput(
            record.path,
            (table_index, int(observations[row_index])),
            record.organ,
            record.coordinates,
            record.observation,
            row_offset=row_index - output_index,
        )


def _read_xml_organ(photo: Path) -> str:
    try:
        record = read_imageclef_xml(photo) if photo.name else None
    except TepalError as error:
        logger.warning("%s Its photo goes to the general classifier.", error)
        return ""
    return record.organ if record else ""

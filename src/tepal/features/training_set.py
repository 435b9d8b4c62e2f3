"""Encode, deduplicate and group the training photos."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tepal.datasets.grid import NO_CELL, get_cell_index
from tepal.datasets.labels import encode_labels
from tepal.datasets.observation_hashes import OBSERVATION_SALT, hash_observation
from tepal.datasets.observations import infer_groups
from tepal.datasets.records import PhotoRecord
from tepal.datasets.split_groups import SplitBy, assign_groups
from tepal.features.encoder import EncodedPhoto
from tepal.features.label_conflicts import resolve_label_conflicts
from tepal.features.records import EncodeFiles, encode_records
from tepal.images.decoding import stack_hashes
from tepal.images.fingerprints import Fingerprints
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger
from tepal.utils.text import format_count, format_list

# For each species and image hash, the indices of its records.
type _CopyIndices = dict[tuple[str, bytes], list[int]]


@dataclass(frozen=True)
class TrainingSet:
    """The photos by species and content hash, so that names and order cannot change a model."""

    records: list[PhotoRecord]
    file_hashes: list[bytes]  # of all bytes; an `image_data_hash` ignores the metadata
    vectors: NDArray[np.float16]  # the encoder's, or compact stand-ins if those are too wide
    groups: NDArray[np.intp]  # photos that no split may separate share an index
    fingerprints: Fingerprints  # hashes that recognise a photo after editing or resizing
    # Finer partitions than `groups`, which do not depend on the vectors or their rounding:
    explicit_groups: NDArray[np.intp]  # by observations named in the source, copies and `split_by`
    metadata_groups: NDArray[np.intp]  # by those and by EXIF
    observation_salt: bytes = b""  # empty if no observation has a name
    grouping_width: int | None = None  # see `Encoder`
    # These photos followed by those that are excluded from fitting for their conflicting labels:
    unfiltered: "TrainingSet | None" = None

    def select_photos(self, selection: NDArray[np.intp] | slice) -> "TrainingSet":
        indices = np.arange(len(self.records))[selection]
        return replace(
            self,
            records=[self.records[index] for index in indices],
            file_hashes=[self.file_hashes[index] for index in indices],
            vectors=self.vectors[selection],
            groups=encode_labels(self.groups[selection].tolist()),
            fingerprints=Fingerprints(*(array[selection] for array in self.fingerprints)),
            explicit_groups=encode_labels(self.explicit_groups[selection].tolist()),
            metadata_groups=encode_labels(self.metadata_groups[selection].tolist()),
        )

    def hash_observations(self) -> NDArray[np.uint8]:
        """Return the salted hash of each photo's explicit observation, or zeros."""
        salt = self.observation_salt
        return stack_hashes([hash_observation(record, salt) for record in self.records])

    @cached_property
    def photo_counts(self) -> dict[str, int]:
        return dict(Counter(record.species for record in self.records))

    @cached_property
    def labels(self) -> NDArray[np.intp]:
        return encode_labels(record.species for record in self.records)

    @cached_property
    def paths(self) -> list[Path]:
        return [record.path for record in self.records]

    @cached_property
    def organs(self) -> list[str]:
        return [record.organ for record in self.records]

    @cached_property
    def grid_cells(self) -> NDArray[np.intp]:
        """The index of each photo's geographic grid cell, or `NO_CELL`."""
        points = (record.coordinates for record in self.records)
        return np.array([get_cell_index(point) if point else NO_CELL for point in points])

    @property
    def validation_mask(self) -> NDArray[np.bool_]:
        return np.array([record.split == "val" for record in self.records])


def build_training_set(
    encode: EncodeFiles,
    records: list[PhotoRecord],
    source: str | os.PathLike[str],
    *,
    device: str,
    split_by: SplitBy,
    known_species: Collection[str] = (),
    keep_conflicts: bool = False,
) -> TrainingSet:
    """Encode `records`, which were read from `source`, and merge those of the same photo.

    `known_species` are those of a model that the photos will be added to. With
    `keep_conflicts`, the caller runs `resolve_label_conflicts`.
    """
    species = {record.species for record in records}
    logger.info("Found %d species: %s.", len(species), format_list(sorted(species)))
    processor = "CPU" if device == "cpu" else "GPU"
    logger.info("Reading %s on the %s.", format_count(len(records), "photo"), processor)
    records, results = _encode_readable(encode, records)
    _log_photo_problems(records, _find_copies(records, results), species)
    usable_species = {record.species for record in records}
    require_two_species(source, usable_species and {*usable_species, *known_species}, "readable")
    training_set = merge_photos(records, results, split_by, known_species)
    del results  # they hold a second copy of the vectors
    _log_inferred_observations(training_set)
    return training_set if keep_conflicts else resolve_label_conflicts(training_set)


def _find_copies(records: list[PhotoRecord], results: list[EncodedPhoto]) -> _CopyIndices:
    copies: _CopyIndices = defaultdict(list)
    for index, (record, result) in enumerate(zip(records, results, strict=True)):
        copies[record.species, result.image_data_hash].append(index)
    return copies


def merge_photos(
    records: list[PhotoRecord],
    results: list[EncodedPhoto],
    split_by: SplitBy,
    known_species: Collection[str] = (),
) -> TrainingSet:
    """Return the training set of the readable `records`, given the encoder's `results` for them."""
    merged: dict[int, PhotoRecord] = {}  # by the index of the file that represents the photo
    for indices in _find_copies(records, results).values():
        best_index = min(indices, key=lambda index: _rank_file(results[index]))
        record = merge_records([records[index] for index in indices])
        merged[best_index] = record._replace(path=records[best_index].path)
    order = sorted(merged, key=lambda index: (records[index].species, results[index].file_hash))
    thumbnails = [result.thumbnail for result in results]
    image_data_hashes = [result.image_data_hash for result in results]
    groups = assign_groups(records, thumbnails, split_by, image_data_hashes=image_data_hashes)
    records, results = [merged[index] for index in order], [results[index] for index in order]
    return _assemble_training_set(records, results, groups[order], split_by, set(known_species))


def _encode_readable(
    encode: EncodeFiles, records: list[PhotoRecord]
) -> tuple[list[PhotoRecord], list[EncodedPhoto]]:
    """Return the readable `records` and their results, whose vectors are rows of one matrix.

    Unlike many small arrays, that returns its memory to the operating system when it is freed.
    """
    readable_records, results, matrix = [], [], None
    for index, (record, result, vector) in enumerate(encode_records(encode, records, skipped={})):
        if matrix is None:
            matrix = np.empty((len(records), len(vector)), vector.dtype)
        matrix[index] = vector
        result.vector = matrix[index]
        readable_records.append(record)
        results.append(result)
    return readable_records, results


def require_two_species(
    source: str | os.PathLike[str], species: Collection[str], qualifier: str
) -> None:
    """Raise `TepalError` unless `source` has `qualifier` photos of at least two `species`."""
    if len(species) >= 2:
        return
    subject = f"{qualifier} training photos"
    problem = f"{subject} of only {format_list(list(species))!r}" if species else f"no {subject}"
    if qualifier == "readable":
        hint = "Check the paths and files named above"
    elif tables := sorted(Path(source).glob("*.csv")):
        hint = f"If the labels are in a table, give that: {tables[0]}"
    else:
        hint = (
            "Give each species a directory of its own or rows in a table, "
            "or use --labels keywords or --labels filename"
        )
    raise TepalError(f"{source} has {problem}; two species are needed. {hint}.")


def _rank_file(result: EncodedPhoto) -> tuple[bool, bool, bytes]:
    """Return a sort key that prefers, among files with the same image data, one with EXIF."""
    metadata = result.capture_metadata
    return metadata.time is None, metadata.coordinates is None, result.file_hash


def merge_records(copies: list[PhotoRecord]) -> PhotoRecord:
    """Combine the fields of one photo's records. Their order does not affect the result."""
    if len(copies) > 1:
        copies = sorted(copies, key=lambda record: (record.split != "train", repr(record[1:])))
    return reduce(PhotoRecord.fill_missing, copies)


def _assemble_training_set(
    records: list[PhotoRecord],
    results: list[EncodedPhoto],
    groups: NDArray[np.intp],
    split_by: SplitBy,
    known_species: set[str],
) -> TrainingSet:
    file_hashes = [result.file_hash for result in results]
    capture_metadata = [result.capture_metadata for result in results]
    vectors = np.array([result.vector for result in results])
    explicit_groups = encode_labels(groups.tolist())
    metadata_groups = infer_groups(
        records,
        capture_metadata,
        None,
        explicit_groups,
        split_by=split_by,
        known_species=known_species,
    )
    grouping_width = results[0].grouping_width
    groups = infer_groups(
        records, capture_metadata, vectors[:, :grouping_width], metadata_groups, split_by=split_by
    )
    has_observation_names = any(record.observation for record in records)
    return TrainingSet(
        records,
        file_hashes,
        vectors,
        groups,
        Fingerprints.from_photos(
            [result.image_data_hash for result in results], [result.thumbnail for result in results]
        ),
        explicit_groups,
        metadata_groups,
        observation_salt=OBSERVATION_SALT if has_observation_names else b"",
        grouping_width=grouping_width,
    )


def _log_photo_problems(
    records: list[PhotoRecord], copies: _CopyIndices, labelled_species: set[str]
) -> None:
    """Log duplicates, and species without readable `records`."""
    if paths := [records[index].path for indices in copies.values() for index in indices[1:]]:
        duplicate_count = format_count(len(paths), "photo")
        logger.info("Left out %s seen before: %s.", duplicate_count, format_list(paths))
    if missing_species := sorted(labelled_species - {species for species, _ in copies}):
        logger.warning("No photo could be read of %s.", format_list(missing_species, max_count=20))


def _log_inferred_observations(training_set: TrainingSet) -> None:
    is_unnamed = np.array([not record.observation for record in training_set.records])
    if is_unnamed.any():
        logger.info(
            "Inferred %s among %s without an observation name.",
            format_count(len(np.unique(training_set.groups[is_unnamed])), "observation"),
            format_count(int(is_unnamed.sum()), "photo"),
        )

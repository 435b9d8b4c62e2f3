"""Split a collection into the training photos and the scored photos of a comparison."""

import json
import os
from typing import NamedTuple

import numpy as np

from tepal.datasets.labels import encode_labels
from tepal.datasets.observations import infer_groups
from tepal.datasets.records import PhotoRecord
from tepal.datasets.source import select_evaluation_records, select_training_records
from tepal.datasets.split_groups import SplitBy, assign_groups
from tepal.datasets.splits import select_fold
from tepal.features.inspection import inspect_files
from tepal.features.training_set import require_two_species
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger
from tepal.utils.stored_files import compute_digest
from tepal.utils.text import format_count


class ComparisonSplit(NamedTuple):
    train_records: list[PhotoRecord]
    scored_records: list[PhotoRecord]
    description: str  # of `scored_records`, such as "the test split"
    digest: str  # of both lists and their files' content, without the paths


def split_records(
    records: list[PhotoRecord], source: str | os.PathLike[str], *, use_test: bool, split_by: SplitBy
) -> ComparisonSplit:
    """Hold out the test split if `use_test`, else the val split, else a fifth of the groups.

    A group is photos that no split may separate, such as copies or an observation (one plant).
    """
    train_records = select_training_records(records)
    scored_records, has_test = select_evaluation_records(records)
    require_two_species(source, {record.species for record in train_records}, "labelled")
    use_test = use_test and has_test
    description = "the test split" if use_test else "the val split"
    if not use_test:
        candidates = train_records if has_test else scored_records
        scored_records = [record for record in candidates if record.split == "val"]
        train_records = [record for record in train_records if record.split != "val"]

    records = train_records + scored_records
    photos = list(inspect_files([record.path for record in records]))
    thumbnails = [photo.thumbnail for photo in photos]
    image_data_hashes = [photo.image_data_hash for photo in photos]  # these ignore metadata
    groups = assign_groups(records, thumbnails, split_by, image_data_hashes=image_data_hashes)
    # In this order, file names and row order cannot change the split or its digest.
    sort_keys = [(records[i].species, photo.file_hash) for i, photo in enumerate(photos)]
    order = np.array(sorted(range(len(records)), key=sort_keys.__getitem__))
    is_train = order < len(train_records)
    train_indices, scored_indices = order[is_train], order[~is_train]

    is_leak = np.isin(groups[scored_indices], groups[train_indices])
    if is_leak.any():
        count = format_count(int(is_leak.sum()), "photo")
        advice = "`tepal check` lists them." if use_test else "They are left out."
        logger.warning("Not independent of training: %s of %s. %s", count, description, advice)
    scored_indices = scored_indices[use_test | ~is_leak]

    if not len(scored_indices):
        vectors = [photos[i].vector for i in train_indices]
        placeholder = np.zeros_like(next((vector for vector in vectors if vector is not None), [0]))
        groups = infer_groups(
            [records[i] for i in train_indices],
            [photos[i].capture_metadata for i in train_indices],
            np.array([placeholder if vector is None else vector for vector in vectors]),
            encode_labels(groups[train_indices].tolist()),
            split_by=split_by,
        )
        labels = encode_labels(records[i].species for i in train_indices)
        is_scored = select_fold(labels, groups, fold_count=5, rng=np.random.default_rng(0))
        if not is_scored.any():
            raise TepalError(f"{source} has nothing to score: no species has two observations.")
        train_indices, scored_indices = train_indices[~is_scored], train_indices[is_scored]
        description = "about a fifth of the observations, kept back"

    content = [
        [[photos[i].file_hash.hex(), *records[i][1:]] for i in indices]
        for indices in (train_indices, scored_indices)
    ]
    return ComparisonSplit(
        [records[i] for i in train_indices],
        [records[i] for i in scored_indices],
        description,
        compute_digest(json.dumps([content, split_by]).encode()),
    )

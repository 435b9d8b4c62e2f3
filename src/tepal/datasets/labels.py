"""Operations on labels, which are consecutive integers from 0."""

from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import NDArray


def encode_labels(keys: Iterable[Hashable]) -> NDArray[np.intp]:
    """Return a label for each of `keys`, numbered in order of first appearance."""
    label_by_key: dict[Hashable, int] = {}
    return np.array([label_by_key.setdefault(key, len(label_by_key)) for key in keys], np.intp)


def group_by_label(labels: NDArray[np.intp]) -> list[NDArray[np.intp]]:
    """Return the ascending indices at which each label occurs in `labels`."""
    return np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1])


def compute_balanced_weights(labels: NDArray[np.intp]) -> NDArray[np.float64]:
    """Return a weight for each photo, such that the weights of each label sum to 1."""
    return 1 / np.bincount(labels)[labels]


def encode_one_hot(labels: NDArray[np.intp], class_count: int) -> NDArray[np.float32]:
    return (labels[:, None] == np.arange(class_count)).astype(np.float32)

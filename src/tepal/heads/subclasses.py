"""Assign photos to subclasses (k-means clusters within a species), and select each species' K."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from tepal.heads.kmeans import CLUSTER_COUNTS, Clusters
from tepal.utils.arrays import BoolArray, Float32Array, FloatArray, IndexArray

type ClusterCountMask = BoolArray  # (species, K), with at least one K selected for each species
ClusterCountCriterion = Literal["inertia", "loss", "silhouette", "cosine"]
MAX_SAMPLE_SIZE = 2000  # a larger species is sampled, because the silhouette is quadratic


@dataclass(frozen=True)
class SubclassAssignment:
    """The photos of each subclass. The subclasses of one species are adjacent."""

    photo_indices: list[IndexArray]
    subclass_species: IndexArray

    @classmethod
    def from_species(cls, indices_by_species: list[IndexArray]) -> Self:
        return cls(indices_by_species, np.arange(len(indices_by_species)))

    @classmethod
    def from_clusters(
        cls, indices_by_species: list[IndexArray], labels: IndexArray, count_mask: ClusterCountMask
    ) -> Self:
        """Make a subclass of each cluster in `labels` (photos, K) whose K is in `count_mask`."""
        photo_indices, subclass_species = [], []
        for species, run in np.argwhere(count_mask):
            indices = indices_by_species[species]
            photo_indices += [indices[labels[indices, run] == label] for label in range(run + 1)]
            subclass_species += [species] * (run + 1)
        return cls(photo_indices, np.array(subclass_species))


def select_by_inertia(
    indices_by_species: list[IndexArray], clusters: Clusters, penalty: float
) -> ClusterCountMask:
    """Select the K that minimizes inertia + K × `penalty` × the variance of all photos.

    Unlike the other criteria, this can select K = 1, and lets a single outlier be a subclass.
    """
    counts = np.array([len(indices) for indices in indices_by_species])
    means = clusters.centroids[:, 0, 0]
    squared_distances = np.square(means - np.average(means, axis=0, weights=counts)).sum(axis=1)
    variance = (counts @ squared_distances + clusters.inertia[:, 0].sum()) / counts.sum()
    costs = clusters.inertia + CLUSTER_COUNTS * penalty * variance
    return costs.argmin(axis=1, keepdims=True) == CLUSTER_COUNTS - 1


def select_cluster_counts(
    vectors: FloatArray,
    indices_by_species: list[IndexArray],
    clusters: Clusters,
    criterion: ClusterCountCriterion,
    penalty: float,
) -> ClusterCountMask:
    """Select K by `criterion`. "loss" keeps every K from 2, and training picks one per photo."""
    if criterion == "inertia":
        return select_by_inertia(indices_by_species, clusters, penalty)
    count_mask = np.isfinite(clusters.inertia)
    count_mask[:, 0] = ~count_mask[:, 1]
    if criterion == "loss":
        return count_mask
    compute_score = compute_silhouette if criterion == "silhouette" else compute_cosine_index
    for species, indices in enumerate(indices_by_species):
        if len(runs := np.flatnonzero(count_mask[species])) > 1:
            sample = indices[:: -(-len(indices) // MAX_SAMPLE_SIZE)]
            points = vectors[sample].astype(np.float32)
            scores = [compute_score(points, clusters.labels[sample, run]) for run in runs]
            count_mask[species] = runs[np.argmax(scores)] == CLUSTER_COUNTS - 1
    return count_mask


def compute_silhouette(points: Float32Array, labels: IndexArray) -> float:
    """Return Rousseeuw's mean silhouette, in which a singleton cluster's photo scores 0."""
    from sklearn.metrics import silhouette_score

    is_defined = 1 < len(np.unique(labels)) < len(labels)
    return float(silhouette_score(points - points.mean(axis=0), labels)) if is_defined else 0.0


def compute_cosine_index(points: Float32Array, labels: IndexArray) -> float:
    """Return cohesion / (cohesion + separation), the cosine index of Jahanian et al. (2024).

    Cohesion sums the cosines of photos with their centroids; separation, those between centroids.
    """
    one_hot = labels[:, None] == np.unique(labels)
    directions, centroids = (
        rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-20)
        for rows in (points, one_hot.T @ points)
    )
    cohesion = (directions @ centroids.T)[one_hot].sum()
    return float(cohesion / max(cohesion + np.triu(centroids @ centroids.T, 1).sum(), 1e-20))

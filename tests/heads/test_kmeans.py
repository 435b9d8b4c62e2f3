import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, pairwise_distances
from sklearn.metrics.pairwise import cosine_similarity

from tepal.heads import kmeans
from tepal.heads.kmeans import cluster_species, fill_empty_clusters
from tepal.heads.subclasses import (
    SubclassAssignment,
    compute_cosine_index,
    compute_silhouette,
    select_cluster_counts,
)


def make_blobs(rng, counts, width, spread=0.3):
    true_labels = np.arange(len(counts)).repeat(counts)
    centres = rng.normal(size=(len(counts), width))
    return (centres[true_labels] + spread * rng.normal(size=(len(true_labels), width))).astype(
        "f4"
    ), true_labels


def split_indices(counts):
    return np.split(np.arange(sum(counts)), np.cumsum(counts)[:-1])


def test_cluster_species_matches_sklearn_from_same_centroids(monkeypatch):
    monkeypatch.setattr(kmeans, "TOLERANCE", 0)
    vectors, _ = make_blobs(np.random.default_rng(0), [30] * 10, 8, spread=1)
    indices_by_species = split_indices([120, 100, 80])  # a single padded batch
    initial_centroids = np.array(
        [[vectors[indices][::15][:5]] * 5 for indices in indices_by_species]
    )
    clusters = cluster_species(
        vectors, indices_by_species, seed=0, initial_centroids=initial_centroids
    )
    for species, indices in enumerate(indices_by_species):
        for k in range(1, 6):
            oracle = KMeans(k, init=initial_centroids[species, 0, :k], n_init=1, tol=0).fit(
                vectors[indices]
            )
            assert np.array_equal(clusters.labels[indices, k - 1], oracle.labels_)
            assert np.allclose(
                clusters.centroids[species, k - 1, :k], oracle.cluster_centers_, atol=1e-5
            )
            assert clusters.inertia[species, k - 1] == pytest.approx(oracle.inertia_, rel=1e-4)


@pytest.mark.parametrize(("width", "max_size"), [(8, 25), (300, 25), (16, 120)])
def test_cluster_species_reaches_sklearn_inertia(width, max_size):
    rng = np.random.default_rng(1)
    point_sets = [
        make_blobs(rng, rng.integers(2, max_size, 6), width, spread=0.8)[0] for _ in range(8)
    ]
    clusters = cluster_species(
        np.concatenate(point_sets), split_indices([len(points) for points in point_sets]), seed=0
    )
    oracle = [
        [KMeans(k, n_init=3, random_state=0).fit(points).inertia_ for k in range(1, 6)]
        for points in point_sets
    ]
    assert 0.98 < np.mean(clusters.inertia / oracle) < 1.01


@given(
    st.lists(st.integers(1, 12), min_size=1, max_size=4),
    st.integers(1, 4),
    st.sampled_from([2, 40]),
    st.integers(0, 99),
)
def test_cluster_species_leaves_no_cluster_empty_with_duplicates(
    counts, distinct_count, width, seed
):
    rng = np.random.default_rng(seed)
    vectors = rng.normal(size=(distinct_count, width)).astype("f4")
    vectors = vectors[rng.integers(distinct_count, size=sum(counts))]
    clusters = cluster_species(vectors, split_indices(counts), seed=seed)
    for species, indices in enumerate(split_indices(counts)):
        assert np.isfinite(clusters.inertia[species]).sum() == min(len(indices), 5)
        for k in range(1, min(len(indices), 5) + 1):
            labels = clusters.labels[indices, k - 1]
            assert set(labels) == set(range(k))
            expected_inertia = np.square(
                vectors[indices] - clusters.centroids[species, k - 1, labels]
            ).sum()
            assert clusters.inertia[species, k - 1] == pytest.approx(expected_inertia, abs=1e-3)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("non_finite", [np.nan, np.inf])
def test_cluster_species_confines_non_finite_vectors_to_their_species(non_finite):
    vectors, _ = make_blobs(np.random.default_rng(0), [20] * 4, 8, spread=1)
    indices_by_species = split_indices([40, 40])
    finite_clusters = cluster_species(vectors, indices_by_species, seed=0)
    vectors[3] = non_finite
    for initial_centroids in None, finite_clusters.centroids:
        clusters = cluster_species(
            vectors, indices_by_species, seed=0, initial_centroids=initial_centroids
        )
        assert clusters.labels.max() < 5 and not np.isfinite(clusters.inertia[0]).any()
        assert clusters.inertia[1] == pytest.approx(finite_clusters.inertia[1], rel=1e-3)


def test_cluster_species_is_independent_of_worker_count():
    vectors, _ = make_blobs(np.random.default_rng(0), [40] * 30, 8, spread=1)
    indices_by_species = split_indices([700, 300, 150, 40, 10])
    serial, parallel = (
        cluster_species(vectors, indices_by_species, seed=0, worker_count=count) for count in (1, 3)
    )
    assert np.array_equal(serial.labels, parallel.labels)


def test_fill_empty_clusters_splits_largest_cluster():
    rng = np.random.default_rng(2)
    vectors, true_labels = make_blobs(rng, [10, 10], 4, spread=0.05)
    vectors += 1000  # where a fixed small perturbation would be lost in rounding
    initial_centroids = np.zeros((1, 5, 5, 4), "f4")
    initial_centroids[:, :, 0] = vectors.mean(axis=0)
    assert fill_empty_clusters(vectors, initial_centroids[0], rng).tolist() == [0, 1, 2, 3, 4]
    assert 0 < np.linalg.norm(initial_centroids[0, 1, 0] - initial_centroids[0, 1, 1]) < 0.2
    clusters = cluster_species(
        vectors, split_indices([20]), seed=0, initial_centroids=initial_centroids
    )
    assert adjusted_rand_score(true_labels, clusters.labels[:, 1]) == 1


@pytest.mark.parametrize(
    ("criterion", "expected"), [("inertia", [1, 2, 3, 5, 1]), ("silhouette", [None, 2, 3, 5, 1])]
)
def test_select_cluster_counts_recovers_count_of_each_species(criterion, expected):
    sizes_by_species = [[12], [6, 6], [9, 3, 2], [5, 5, 5, 5, 5], [1]]
    vectors, true_labels = make_blobs(
        np.random.default_rng(3), np.concatenate(sizes_by_species), 64
    )
    indices_by_species = split_indices([sum(sizes) for sizes in sizes_by_species])
    clusters = cluster_species(vectors, indices_by_species, seed=0)
    count_mask = select_cluster_counts(vectors, indices_by_species, clusters, criterion, 0.6)
    assignment = SubclassAssignment.from_clusters(indices_by_species, clusters.labels, count_mask)
    actual = np.bincount(assignment.subclass_species)
    assert all(k in (None, count) for k, count in zip(expected, actual, strict=True))
    assert all(len(set(true_labels[indices])) == 1 for indices in assignment.photo_indices)


@given(st.lists(st.integers(1, 6), min_size=2, max_size=5).filter(lambda sizes: max(sizes) > 1))
def test_silhouette_and_cosine_index_match_definitions(counts):
    vectors, labels = make_blobs(np.random.default_rng(0), counts, 6, spread=1)
    vectors += 2
    silhouettes = []
    for distances, label in zip(pairwise_distances(vectors), labels, strict=True):
        sums = np.bincount(labels, distances)
        a, b = sums[label] / max(counts[label] - 1, 1), np.delete(sums / counts, label).min()
        silhouettes.append((b - a) / max(a, b) if counts[label] > 1 else 0)
    assert compute_silhouette(vectors, labels) == pytest.approx(np.mean(silhouettes), abs=1e-4)
    assert compute_silhouette(vectors, 0 * labels) == 0
    assert compute_silhouette(vectors, np.arange(len(labels))) == 0
    centres = [vectors[labels == label].mean(axis=0) for label in range(len(counts))]
    cohesion = cosine_similarity(vectors, centres)[np.arange(len(labels)), labels].sum()
    separation = (cosine_similarity(centres).sum() - len(counts)) / 2
    assert compute_cosine_index(vectors, labels) == pytest.approx(
        cohesion / (cohesion + separation), 1e-4
    )

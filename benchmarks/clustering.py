"""Compare the time to cluster 1,081 species with that of one Faiss object per species and K.

    python benchmarks/clustering.py

The vectors are generated. A cold run has no initial centroids. A warm run starts from the cold
run's centroids after noise is added to the vectors, as in training.
"""

from functools import partial

import faiss
import numpy as np
from long_tail import IMBALANCE, SPECIES_COUNT, generate_vectors
from reporting import print_header, print_row
from timing import time_implementations

from tepal.datasets.labels import group_by_label
from tepal.heads.kmeans import cluster_species
from tepal.utils.parallel import count_cores

WIDTH = 256
CLUSTER_COUNTS = 2, 3, 4, 5


def cluster_with_faiss(vectors, indices_by_species, initial_centroids):
    centroids = np.zeros((SPECIES_COUNT, 5, 5, WIDTH), np.float32)
    for species, indices in enumerate(indices_by_species):
        species_vectors = vectors[indices]
        for k in CLUSTER_COUNTS:
            initial = None if initial_centroids is None else initial_centroids[species, k - 1, :k]
            kmeans = faiss.Kmeans(WIDTH, k, min_points_per_centroid=1)
            kmeans.train(species_vectors, init_centroids=initial)
            centroids[species, k - 1, :k] = kmeans.centroids
    return centroids


def cluster_with_tepal(vectors, indices_by_species, initial_centroids):
    options = {"seed": 0, "initial_centroids": initial_centroids, "worker_count": count_cores()}
    return cluster_species(vectors, indices_by_species, **options).centroids


def compute_inertia(vectors, indices_by_species, centroids):
    return sum(
        faiss.knn(vectors[indices], species_centroids[k - 1, :k], 1)[0].sum(dtype=float)
        for indices, species_centroids in zip(indices_by_species, centroids, strict=True)
        for k in CLUSTER_COUNTS
    )


def compare_clustering(title, vectors, indices_by_species, initial_centroids):
    """Print a table row, and return Tepal's centroids."""
    functions, centroids = {"Faiss": cluster_with_faiss, "Tepal": cluster_with_tepal}, {}

    def run_clustering(name):
        centroids[name] = functions[name](vectors, indices_by_species, initial_centroids)

    seconds = time_implementations({name: partial(run_clustering, name) for name in functions}, 3)
    inertia = {
        name: compute_inertia(vectors, indices_by_species, centroids[name]) for name in functions
    }
    print_row(
        title,
        *(f"{seconds[name]:.2f} s" for name in functions),
        f"{seconds['Faiss'] / seconds['Tepal']:.2f}×",
        f"{inertia['Tepal'] / inertia['Faiss']:.3f}",
    )
    return centroids["Tepal"]


def measure_dataset(photo_count, imbalance):
    rng = np.random.default_rng(0)
    vectors, labels = generate_vectors(photo_count, WIDTH, rng, imbalance=imbalance)
    indices_by_species = group_by_label(labels)
    title = f"{photo_count:,}, {'even' if imbalance == 1 else 'long tail'}"
    centroids = compare_clustering(f"{title}, cold", vectors, indices_by_species, None)
    vectors += 0.3 * vectors.std(axis=0) * rng.standard_normal(vectors.shape, np.float32)
    compare_clustering(f"{title}, warm", vectors, indices_by_species, centroids)


if __name__ == "__main__":
    print_header("Vectors", "Faiss", "Tepal", "Faster by", "Inertia against Faiss")
    for photo_count, imbalance in (200_000, IMBALANCE), (200_000, 1), (30_000, IMBALANCE):
        measure_dataset(photo_count, imbalance)

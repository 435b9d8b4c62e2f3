"""Time the stages of the fisher method and of other libraries on real descriptors, in one run.

    python benchmarks/fisher_speed.py PHOTO_DIRECTORY

Tepal is timed through the public transformers. It needs VLFeat (Debian's libvlfeat-dev).
"""

import sys
import warnings
from pathlib import Path

import numpy as np
from PIL import Image
from reporting import print_speedup
from skimage.feature import fisher_vector
from sklearn.mixture import GaussianMixture
from timing import time_implementations

from tepal.fisher import DenseDescriptors, DescriptorPCA, FisherVector, PolynomialEmbedding
from tepal.images.files import find_photos

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import vlfeat

PAUSE_SECONDS = 0.2  # BLAS and OpenMP threads busy-wait after a call, which would slow the next
PHOTO_COUNT = 125


def format_milliseconds(seconds):
    return f"{1000 * seconds:,.{seconds < 0.1:d}f} ms"


def run_benchmark(title, implementations, round_count):
    if round_count > 3:
        time_implementations(implementations, 1)  # warm-up
    durations = time_implementations(implementations, round_count, pause_seconds=PAUSE_SECONDS)
    print_speedup(title, durations, format_milliseconds)


def benchmark_sift(path, size):
    grey = np.asarray(Image.open(path).convert("L").resize(size), np.float32) / 255
    extractor = DenseDescriptors(size=None, patches=[24], step=3, root=False, least_contrast=0)
    implementations = {
        "Tepal": lambda: extractor.transform([grey]),
        "VLFeat": lambda: vlfeat.compute_dense_sift(grey, stride=3, cell_size=6),
    }
    run_benchmark(f"Dense SIFT, {size[0]:,} × {size[1]:,}, one thread", implementations, 21)


def benchmark_mixture(rows):
    """Return the fitted encoder. Each baseline iterates only until it matches its likelihood."""
    encoder = FisherVector(64, bands=0, n_samples=len(rows), random_state=0).fit([rows])
    target_score = encoder.mixture_.compute_statistics(rows).log_likelihood / len(rows)

    def fit_sklearn(iteration_count):
        parameters = {"covariance_type": "diag", "tol": 0, "random_state": 0}
        return GaussianMixture(64, max_iter=iteration_count, **parameters).fit(rows)

    def fit_vlfeat(iteration_count):
        parameters = vlfeat.fit_mixture(rows, 64, max_iterations=iteration_count, seed=0)
        return vlfeat.create_sklearn_mixture(*parameters)

    def bind_iteration_count(fit):
        for count in 1, 2, 3, 4, 5, 8, 11, 15, 20, 27, 36, 50:
            if (score := fit(count).score(rows)) >= target_score - 0.02:
                break
        print(f"  {count} iterations: {score:.3f}; Tepal {target_score:.3f}", file=sys.stderr)
        return lambda: fit(count)

    implementations = {
        "Tepal": lambda: encoder.fit([rows]),
        "scikit-learn": bind_iteration_count(fit_sklearn),
        "VLFeat": bind_iteration_count(fit_vlfeat),
    }
    run_benchmark(f"Mixture of 64, {len(rows):,} × 64", implementations, 3)
    return encoder


def benchmark_encoding(encoder, rows):
    mixture = encoder.mixture_
    parameters = [
        np.float32(array) for array in (mixture.weights, mixture.means, mixture.variances)
    ]
    sklearn_mixture = vlfeat.create_sklearn_mixture(*parameters)
    implementations = {
        "Tepal": lambda: encoder.transform([rows]),
        "scikit-image": lambda: fisher_vector(rows, sklearn_mixture, improved=True),
        "VLFeat": lambda: vlfeat.compute_fisher_vector(rows, *parameters),
    }
    run_benchmark(f"Fisher vector, {len(rows):,} × 64", implementations, 21)


def benchmark_projection(transformer, grid):
    weights, (left, right) = transformer.embedding_.components.T.copy(), np.triu_indices(64)

    def project_with_numpy():
        neighbourhoods = transformer.embedding_.polynomials.gather_neighbourhoods(grid)
        for rows in np.array_split(neighbourhoods, len(grid) // 10):
            v, products = rows[:, :64], rows[:, :64, None] * rows[:, None, 64:]
            np.hstack([v, v[:, left] * v[:, right], products.reshape(len(rows), -1)]) @ weights

    implementations = {"Tepal": lambda: transformer.transform([grid]), "NumPy": project_with_numpy}
    run_benchmark(f"Polynomial projection, {grid.size // 64:,} descriptors", implementations, 5)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="sklearn")  # its mixture is stopped before convergence
    paths = list(find_photos(Path(sys.argv[1])))
    paths = paths[:: len(paths) // PHOTO_COUNT][:PHOTO_COUNT]
    for size in (500, 375), (1600, 1200):
        benchmark_sift(paths[0], size)
    raw_grids = DenseDescriptors("opponent-sift").transform(paths)
    grids = DescriptorPCA(random_state=0).fit_transform(raw_grids)
    rows = np.concatenate([grid.reshape(-1, 64) for grid in grids])
    for count in 20_000, 100_000:
        encoder = benchmark_mixture(np.random.default_rng(0).permutation(rows)[:count])
    labels = np.arange(PHOTO_COUNT) // 5
    embedding = PolynomialEmbedding(n_samples=20_000, random_state=0).fit(grids, labels)
    for count in 1_900, 19_000, 190_000:
        benchmark_encoding(encoder, rows[:count])
    for count in 1_900, 19_000:
        benchmark_projection(embedding, rows[:count].reshape(-1, 100, 64))

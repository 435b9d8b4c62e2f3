import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import eigh, null_space
from sklearn.decomposition import PCA

from tepal.backbones.onnx.engine import has_int8_saturation
from tepal.fisher import DescriptorPCA, PolynomialEmbedding
from tepal.methods.fisher.embedding.cca import compute_canonical_directions
from tepal.methods.fisher.embedding.polynomials import Polynomials
from tepal.methods.fisher.embedding.trainer import (
    COVARIANCE_STRIDE,
    EmbeddingTrainer,
    PhotoSummary,
)


def compute_reference_polynomials(grid, neighbour_count, offset):
    """Compute Eq. 1 to 3 for one descriptor at a time."""
    vectors = []
    for y, x in np.ndindex(grid.shape[:2]):
        v = grid[y, x]
        neighbours = grid[y, max(x - offset, 0)], grid[y, min(x + offset, grid.shape[1] - 1)]
        products = (np.outer(v, neighbour).ravel() for neighbour in neighbours[:neighbour_count])
        vectors.append(np.concatenate([v, np.outer(v, v)[np.triu_indices(len(v))], *products]))
    return np.array(vectors, np.float64)


def create_correlated_grids(class_count, rng):
    """Return classes with equal marginals, which differ in how adjacent descriptors correlate."""
    rotations = np.linalg.qr(np.random.default_rng(0).normal(size=(class_count, 6, 6))).Q
    labels, grids = np.arange(6 * class_count) % class_count, []
    for label in labels:
        grid = rng.normal(size=(20, 20, 6))
        for x in range(1, 20):
            grid[:, x] = 0.8 * grid[:, x - 1] @ rotations[label] + 0.6 * grid[:, x]
        grids.append(grid)
    return grids, labels


@given(st.integers(1, 7), st.integers(0, 2), st.integers(1, 12), st.integers(2, 40))
def test_polynomials_match_equations_1_to_4(width, neighbour_count, offset, height):
    rng = np.random.default_rng(width)
    grid = rng.normal(2, 3, (height, 9, width)).astype(np.float32)
    samples = grid.reshape(-1, width)
    polynomials = Polynomials.fit(samples, neighbour_count, offset, clip_limit=None)
    standardized = (grid - samples.mean(axis=0)) / samples.std(axis=0)
    expected = compute_reference_polynomials(standardized, neighbour_count, offset)
    rows = polynomials.gather_neighbourhoods(grid)
    components = rng.random((3, expected.shape[1]), np.float32)
    projected = polynomials.project(rows, components, worker_count=2)
    assert np.allclose(projected, expected @ components.T, atol=1e-3)
    assert np.allclose(polynomials.compute_mean(rows), expected.mean(axis=0), atol=1e-4)
    weights = np.linspace(0.1, 1, len(rows), dtype=np.float32)
    weighted_mean = np.average(expected, axis=0, weights=weights)
    assert np.allclose(polynomials.compute_mean(rows, weights), weighted_mean, atol=1e-4)
    covariance = polynomials.compute_covariance(rows, int8=False, worker_count=2)
    assert np.allclose(np.tril(covariance), np.tril(np.cov(expected.T, bias=True)), atol=1e-3)


@pytest.mark.skipif(has_int8_saturation(), reason="this processor runs the embedding in float32")
def test_int8_covariance_approximates_float64():
    grid = np.random.default_rng(0).normal(size=(100, 90, 22)).astype(np.float32)
    polynomials = Polynomials.fit(grid.reshape(-1, 22), 2, neighbour_offset=1, clip_limit=3)
    rows = polynomials.gather_neighbourhoods(grid)
    vectors = compute_reference_polynomials(rows[:, :22].reshape(grid.shape), 2, 1)
    covariance = polynomials.compute_covariance(rows, int8=True, worker_count=2)
    assert np.abs(np.tril(covariance - np.cov(vectors.T, bias=True))).max() < 0.02


@pytest.mark.parametrize("int8", [False, not has_int8_saturation()])
def test_weighted_sums_are_transpose_of_projection(int8):
    rng = np.random.default_rng(0)
    grid = rng.normal(size=(30, 50, 4)).astype(np.float32)
    weights = rng.normal(size=(1500, 3)).astype(np.float32)
    polynomials = Polynomials.fit(grid.reshape(-1, 4), 1, neighbour_offset=1, clip_limit=2)
    rows = polynomials.gather_neighbourhoods(grid)
    expected = weights.T @ polynomials.project(rows, np.eye(30, dtype=np.float32))
    actual = polynomials.compute_weighted_sums(rows, weights, int8=int8)
    assert np.linalg.norm(actual - expected) < (0.03 if int8 else 1e-5) * np.linalg.norm(expected)


@pytest.mark.parametrize(("neighbour_count", "expected"), [(0, 2144), (2, 10336)])
def test_term_count_matches_paper(neighbour_count, expected):
    polynomials = Polynomials.fit(np.eye(64, dtype=np.float32), neighbour_count, 1, None)
    assert len(polynomials.terms) == expected


@pytest.mark.parametrize("class_count", [2, 5, 12])
def test_cca_rounds_solve_equation_7_in_orthogonal_subspace(class_count):
    rng = np.random.default_rng(class_count)
    labels = rng.integers(class_count, size=2000)
    p = rng.normal(size=(2000, 40)) + rng.normal(0, 0.3, (class_count, 40))[labels]
    p = p @ rng.normal(size=(40, 40))
    joint = np.cov(p.T, np.eye(class_count)[labels].T, bias=True)
    c_pp, c_pl, c_ll = joint[:40, :40], joint[:40, 40:], joint[40:, 40:]
    means = np.array([p[labels == label].mean(axis=0) for label in range(class_count)], np.float32)
    directions = compute_canonical_directions(
        np.tril(c_pp).astype(np.float32), means, np.bincount(labels) / 2000, ridge=0.1, max_count=24
    )
    assert directions.shape == (40, 24)
    lhs = c_pl @ np.linalg.pinv(c_ll, rcond=1e-8) @ c_pl.T
    rhs = c_pp + 0.1 * np.trace(c_pp) / 40 * np.eye(40)
    for start in range(0, 24, class_count - 1):
        basis = null_space(directions[:, :start].T)
        actual = directions[:, start : start + class_count - 1]
        expected = basis @ eigh(basis.T @ lhs @ basis, basis.T @ rhs @ basis)[1][:, ::-1]
        cosines = np.diag(actual.T @ rhs @ expected[:, : actual.shape[1]])
        assert np.abs(cosines) == pytest.approx(1, abs=2e-3)


def test_trainer_applies_photo_covariance_weight_and_linear_gain():
    rng, labels = np.random.default_rng(0), np.arange(40) % 2
    shifts = rng.normal(0, [1, 0.1, 0.3], (40, 3)) + 0.5 * labels[:, None]
    grids = (rng.normal(size=(40, 6, 10, 3)) + shifts[:, None, None]).astype(np.float32)
    polynomials = Polynomials.fit(grids.reshape(-1, 3), 0, neighbour_offset=1, clip_limit=None)
    photo_rows = [polynomials.gather_neighbourhoods(grid) for grid in grids]
    trainer = EmbeddingTrainer(
        polynomials=polynomials,
        photo_count=40,
        sample_count=2400,
        width=1,
        ridge=0.5,
        whitening=1,
        linear_gain=4,
        photo_covariance_weight=10,
        normalize=False,
        refine_epochs=0,
        int8=False,
    )
    summaries = [
        PhotoSummary(label, polynomials.compute_mean(rows), rows, None)
        for label, rows in zip(labels, photo_rows, strict=True)
    ]
    [actual] = trainer.fit(summaries, rng)[0].components
    gains = np.array([4] * 3 + [1] * 6)
    p = compute_reference_polynomials(np.array(photo_rows), 0, 1) * gains
    means = p.reshape(40, 60, 9).mean(axis=1)
    covariance = np.cov(p[::COVARIANCE_STRIDE].T, bias=True)
    covariance += 10 * np.mean([np.cov(means[label::2].T, bias=True) for label in (0, 1)], axis=0)
    covariance += 0.5 * np.trace(covariance) / 9 * np.eye(9)
    mean_difference = means[1::2].mean(axis=0) - means[::2].mean(axis=0)
    expected = gains * np.linalg.solve(covariance, mean_difference)
    cosine = actual @ expected / (np.linalg.norm(actual) * np.linalg.norm(expected))
    assert abs(cosine) == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize("class_count", [2, 5, 12])
def test_embedding_needs_neighbours_to_separate_correlated_grids(class_count):
    rng = np.random.default_rng(1)
    train_grids, labels = create_correlated_grids(class_count, rng)
    test_grids, _ = create_correlated_grids(class_count, rng)

    def measure_accuracy(neighbour_count):
        embedding = PolynomialEmbedding(16, neighbours=neighbour_count, offset=1, random_state=0)
        train_latent = np.array(embedding.fit_transform(train_grids, labels))
        test_latent = np.array(embedding.transform(test_grids))
        assert np.linalg.matrix_rank(test_latent.reshape(-1, 16)) == 16
        differences = train_latent.mean(axis=(1, 2)) - test_latent.mean(axis=(1, 2))[:, None]
        return np.mean(labels[np.linalg.norm(differences, axis=2).argmin(axis=1)] == labels)

    assert measure_accuracy(1) == measure_accuracy(2) == 1
    assert measure_accuracy(0) < 0.85


@pytest.mark.parametrize("limit", [2, 100])
def test_int8_projection_approximates_float32(limit):
    grids, labels = create_correlated_grids(5, np.random.default_rng(0))
    embedding = PolynomialEmbedding(8, offset=1, limit=limit, random_state=0).fit(grids, labels)
    [actual] = embedding.set_params(int8=True).transform(grids[:1])
    [expected] = embedding.set_params(int8=False).transform(grids[:1])
    assert np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)


def test_pca_matches_scikit_learn():
    rows = np.random.default_rng(0).normal(size=(500, 9)) * np.arange(1, 10) + 5
    [actual] = DescriptorPCA(4).fit_transform([rows])
    assert np.allclose(actual, PCA(4).fit_transform(rows), atol=1e-3)

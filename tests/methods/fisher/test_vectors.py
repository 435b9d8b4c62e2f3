import numpy as np
import pytest
import skimage.feature
import vlfeat
from hypothesis import given
from hypothesis import strategies as st
from sklearn.mixture import GaussianMixture

from tepal.methods.fisher.encoding.mixture import LOGIT_CUTOFF, Mixture, fit_mixture
from tepal.methods.fisher.encoding.vectors import compute_fisher_vector

given_dimensions = given(st.integers(1, 9), st.integers(1, 20), st.integers(50, 5000))


def create_mixture_and_rows(gaussian_count, width, row_count):
    rng, shape = np.random.default_rng(row_count), (gaussian_count, width)
    weights = rng.dirichlet(np.full(gaussian_count, 10))
    mixture = Mixture(weights, rng.normal(3, 1, shape), rng.uniform(0.5, 2, shape))
    assignments = rng.choice(gaussian_count, row_count, p=weights)
    return mixture, rng.normal(mixture.means[assignments], 1).astype(np.float32)


def to_sklearn(mixture):
    return vlfeat.create_sklearn_mixture(mixture.weights, mixture.means, mixture.variances)


@given_dimensions
def test_fisher_vector_matches_scikit_image(gaussian_count, width, row_count):
    mixture, rows = create_mixture_and_rows(gaussian_count, width, row_count)
    expected = skimage.feature.fisher_vector(rows.astype(float), to_sklearn(mixture))
    expected = expected[gaussian_count:]  # without the gradients by the weights
    expected[gaussian_count * width :] *= -1  # scikit-image negates those by the variances
    actual = compute_fisher_vector(rows, mixture, band_count=0, normalize=False, worker_count=2)
    assert actual == pytest.approx(expected, abs=1e-3)


@pytest.mark.skipif(not vlfeat.LIBRARY_PATH, reason="VLFeat is not installed")
@given_dimensions
def test_normalized_fisher_vector_matches_vlfeat(gaussian_count, width, row_count):
    mixture, rows = create_mixture_and_rows(gaussian_count, width, row_count)
    expected = vlfeat.compute_fisher_vector(rows, mixture.weights, mixture.means, mixture.variances)
    assert np.linalg.norm(compute_fisher_vector(rows, mixture, band_count=0) - expected) < 5e-3


def test_fisher_vector_concatenates_whole_bands_and_centre():
    mixture, rows = create_mixture_and_rows(4, 5, 2 * 9 * 7)
    grid = rows.reshape(2, 9, 7, 5)
    regions = grid, grid[:, :3], grid[:, 3:6], grid[:, 6:], grid[:, 3:6, 2:5]
    vectors = [compute_fisher_vector(region, mixture, band_count=0) for region in regions]
    actual = compute_fisher_vector(grid, mixture, band_count=3, include_centre=True)
    assert actual == pytest.approx(np.concatenate(vectors) / 5**0.5, abs=1e-4)
    one_row_regions = compute_fisher_vector(grid[:, :1], mixture, band_count=3).reshape(4, -1)
    assert one_row_regions[:2].all() and not one_row_regions[2:].any()


@given_dimensions
def test_fisher_vector_applies_weights_temperature_and_equalization(
    gaussian_count, width, row_count
):
    mixture, rows = create_mixture_and_rows(gaussian_count, width, row_count)
    weights = np.random.default_rng(0).random(row_count, np.float32)
    odds = to_sklearn(mixture).predict_proba(rows.astype(float))
    odds = odds ** (1 / 2.5) * (odds > np.exp(-LOGIT_CUTOFF) * odds.max(axis=1, keepdims=True))
    posteriors = odds / odds.sum(axis=1, keepdims=True) * weights[:, None] / weights.sum()
    z_scores = (rows[:, None] - mixture.means) / np.sqrt(mixture.variances)
    blocks = np.einsum("nk,tnkd->tkd", posteriors, [z_scores, (z_scores**2 - 1) / 2**0.5])
    blocks = np.sign(blocks) * np.sqrt(np.abs(blocks) / np.sqrt(mixture.weights)[:, None])
    blocks /= (np.square(blocks).sum(axis=(0, 2), keepdims=True) + 1e-3) ** 0.25
    actual = compute_fisher_vector(
        rows, mixture, band_count=0, weights=weights, temperature=2.5, equalization=0.5
    )
    assert np.linalg.norm(actual - blocks.ravel() / np.linalg.norm(blocks)) < 5e-3


def test_fit_mixture_reaches_likelihood_of_scikit_learn():
    _, rows = create_mixture_and_rows(8, 10, 8000)
    mixture = fit_mixture(rows, 16, rng=np.random.default_rng(0), tolerance=1e-4, worker_count=2)
    score = to_sklearn(mixture).score(rows)
    log_likelihood = mixture.compute_statistics(rows).log_likelihood
    assert log_likelihood / len(rows) == pytest.approx(score, abs=1e-3)
    reference = GaussianMixture(16, covariance_type="diag", random_state=0).fit(rows)
    assert score > reference.score(rows) - 0.1


@pytest.mark.parametrize("distinct_count", [0, 1, 3, 200])
def test_fit_mixture_does_not_collapse_on_identical_descriptors(distinct_count):
    rng, rows = np.random.default_rng(0), np.zeros((1000, 6), np.float32)
    rows[:distinct_count] = rng.normal(size=(distinct_count, 6))
    for samples in rows, rows[:2]:
        mixture = fit_mixture(samples, 16, rng=rng)
        assert mixture.variances.min() > 0 and mixture.weights.min() > 0
        queries = rng.normal(size=(50, 6)).astype(np.float32)
        vector = compute_fisher_vector(queries, mixture, band_count=0)
        assert np.linalg.norm(vector) == pytest.approx(1, abs=1e-4)

import numpy as np
import pytest
from scipy.ndimage import uniform_filter
from scipy.special import expit
from scipy.stats import multivariate_normal, zscore

from tepal.methods.fisher.arrays import sample_descriptors
from tepal.methods.fisher.descriptors.foreground import ForegroundModel


def create_descriptors(rng, count, *, is_plant):
    std = [1, 2, 1] if is_plant else [2, 1, 1]
    return rng.normal(0.5 * is_plant, std, (count, 3)).astype(np.float32)


@pytest.fixture
def sample_sets():
    """Descriptors from the centres of photos, and from whole photos."""
    rng = np.random.default_rng(0)
    centre_samples = create_descriptors(rng, 500, is_plant=True)
    plant_samples = create_descriptors(rng, 200, is_plant=True)
    return centre_samples, np.vstack([plant_samples, create_descriptors(rng, 600, is_plant=False)])


def test_foreground_weights_follow_smoothed_log_ratio_of_gaussians(sample_sets):
    grid = np.random.default_rng(1).normal(size=(2, 6, 7, 3)).astype(np.float32)
    centre_log_density, log_density = (
        multivariate_normal(rows.mean(axis=0), np.cov(rows.T)).logpdf(grid) for rows in sample_sets
    )
    smoothed = uniform_filter(centre_log_density - log_density, (1, 3, 3), mode="nearest")
    expected = expit(2 * zscore(smoothed, axis=None) - 1)
    assert ForegroundModel.fit(*sample_sets)(grid) == pytest.approx(expected, abs=0.01)


def test_foreground_weights_favour_plant_in_corner(sample_sets):
    rng, plant_mask = np.random.default_rng(1), np.zeros((1, 20, 20), bool)
    plant_mask[:, :8, :8] = True
    grid = create_descriptors(rng, 400, is_plant=False).reshape(1, 20, 20, 3)
    grid[plant_mask] = create_descriptors(rng, 64, is_plant=True)
    weights = ForegroundModel.fit(*sample_sets)(grid)
    assert weights[plant_mask].mean() > 2 * weights[~plant_mask].mean()
    sampled_mask = sample_descriptors(plant_mask[..., None], 400, rng, weights)
    assert sampled_mask.mean() > 1.5 * plant_mask.mean()


def test_foreground_weights_are_uniform_for_blank_photo(sample_sets):
    blank = np.ones((1, 4, 5, 3), np.float32)
    for model in ForegroundModel.fit(*sample_sets), ForegroundModel.fit(blank[0, 0], blank[0, 0]):
        assert model(blank) == pytest.approx(expit(-1), abs=0.01)

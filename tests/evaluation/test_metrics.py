import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax
from scipy.stats import binomtest, ttest_1samp
from sklearn.calibration import calibration_curve
from sklearn.metrics import top_k_accuracy_score

from tepal.evaluation import metrics


def generate_predictions(seed, photo_count=60, species_count=9):
    rng = np.random.default_rng(seed)
    labels = rng.integers(species_count, size=photo_count)
    scores = rng.normal(size=(photo_count, species_count)) + 2 * np.eye(species_count)[labels]
    return log_softmax(scores, axis=1), labels


@given(st.integers(0, 999), st.integers(1, 8))
def test_compute_ranks_matches_scikit_learn_top_k(seed, k):
    scores, labels = generate_predictions(seed)
    expected = top_k_accuracy_score(labels, scores, k=k, labels=range(9))
    assert np.mean(metrics.compute_ranks(scores, labels) <= k) == pytest.approx(expected)


def test_compute_ranks_breaks_ties_by_index():
    assert metrics.compute_ranks(np.zeros((3, 3)), np.arange(3)).tolist() == [1, 2, 3]


@given(st.integers(0, 999), st.integers(1, 12))
def test_is_in_average_k_lists_the_most_probable_pairs(seed, k):
    scores, labels = generate_predictions(seed)
    sorted_pairs = sorted(np.ndindex(scores.shape), key=lambda pair: -scores[pair])
    expected = [pair in sorted_pairs[: k * len(labels)] for pair in enumerate(labels)]
    assert metrics.is_in_average_k(scores, labels, k).tolist() == expected


@given(st.integers(0, 999))
def test_compute_calibration_error_matches_scikit_learn(seed):
    scores, labels = generate_predictions(seed)
    confidences, is_correct = np.exp(scores.max(axis=1)), scores.argmax(axis=1) == labels
    accuracies, mean_confidences = calibration_curve(
        is_correct, confidences, n_bins=15, strategy="uniform"
    )
    counts = np.histogram(confidences, 15, (0, 1))[0]
    expected = np.average(np.abs(accuracies - mean_confidences), weights=counts[counts > 0])
    assert metrics.compute_calibration_error(confidences, is_correct) == pytest.approx(expected)


@given(st.integers(1, 50), st.floats(0, 1), st.integers(1, 4))
def test_estimate_rate_gives_wilson_interval_over_observations(count, accuracy, copy_count):
    is_correct = np.arange(count) < accuracy * count
    observations = np.arange(count).repeat(copy_count)
    weights = np.ones(len(observations))
    _, interval = metrics.estimate_rate(is_correct[observations], weights, observations)
    expected = binomtest(int(is_correct.sum()), count).proportion_ci(method="wilson")
    assert interval == pytest.approx(tuple(expected), abs=1e-6)


def test_estimate_paired_difference_matches_t_test_if_only_seeds_or_photos_vary():
    rng = np.random.default_rng(0)
    by_seed, by_photo = rng.normal(0, 0.05, 4), rng.choice([-1.0, 0, 0, 1], 30)
    for sample, gains in (by_seed, by_seed[:, None].repeat(30, 1)), (by_photo, by_photo[None]):
        mean, interval = metrics.estimate_paired_difference(gains, np.ones(30), np.arange(30))
        assert mean == pytest.approx(sample.mean())
        assert interval == pytest.approx(tuple(ttest_1samp(sample, 0).confidence_interval()))


def test_estimate_paired_difference_is_not_narrowed_by_photos_of_one_observation():
    differences = np.random.default_rng(0).choice([-1.0, 0, 1], (3, 20))
    _, expected = metrics.estimate_paired_difference(differences, np.ones(20), np.arange(20))
    _, interval = metrics.estimate_paired_difference(
        differences.repeat(5, 1), np.ones(100), np.arange(20).repeat(5)
    )
    assert interval == pytest.approx(expected)

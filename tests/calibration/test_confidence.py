"""Compare the components of the calibrator with independent implementations."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, softmax
from sklearn.linear_model import Ridge

from tepal.calibration import background, logistic
from tepal.calibration.confidence import ConfidenceModel, LinearModel
from tepal.calibration.features import ConfidenceFeatures, rank_taxa
from tepal.calibration.thresholds import CalibrationSamples


@pytest.mark.parametrize("seed", range(6))
def test_fit_logistic_matches_bounded_optimizer(seed):
    rng = np.random.default_rng(seed)
    features, weights = rng.normal(size=(200, 4)), rng.random(200)
    features[:, 1] += 2 * features[:, 0]
    targets = rng.random(200) < expit(features @ (rng.normal(size=4) * 3**seed / 5) + 1)
    prior_means = np.array([1.0, 1, 0, 0])

    def compute_loss(parameters):
        logits = features @ parameters[:-1] + parameters[-1]
        penalty = logistic.PRIOR_PRECISION * np.square(parameters[:-1] - prior_means).sum()
        penalty += logistic.INTERCEPT_PRIOR_PRECISION * parameters[-1] ** 2
        return weights @ (np.logaddexp(0, logits) - targets * logits) + penalty / 2

    expected = minimize(compute_loss, np.zeros(5), bounds=[(0, None)] * 4 + [(None, None)]).x
    actual = np.append(*logistic.fit_logistic(features, targets, weights, prior_means))
    assert actual == pytest.approx(expected, abs=5e-3)


def test_rank_taxa_sums_species_probabilities():
    scores = np.random.default_rng(0).normal(size=(50, 6)) * 3
    taxa = np.array([0, 1, 0, 2, 1, 0])
    sums = softmax(scores, axis=1) @ np.eye(3)[taxa]
    top, runner_up, log_odds = rank_taxa(scores, taxa)
    assert np.array_equal([runner_up, top], sums.argsort(axis=1).T[1:])
    assert expit(log_odds) == pytest.approx(sums.max(axis=1))


def build_samples(confidences, correct):
    ones = np.ones(len(correct), np.float32)
    return CalibrationSamples(
        confidences.astype(np.float32), correct, ones, np.zeros(3, np.float32)
    )


@pytest.mark.parametrize("precision", [0.8, 0.9, 0.97])
def test_select_thresholds_matches_closed_form_for_uniform_confidence(precision):
    rng = np.random.default_rng(0)
    confidences = rng.random((400_000, 3))
    samples = build_samples(confidences, rng.random(confidences.shape) < confidences)
    remaining_share = 1
    for threshold, rate in samples.select_thresholds(precision):
        assert threshold == pytest.approx(2 * precision - 1, abs=0.02)
        assert precision <= rate.right < precision + 0.01
        assert rate.share == pytest.approx(remaining_share * (1 - threshold), abs=0.005)
        remaining_share -= rate.share


def test_select_thresholds_never_goes_below_even_odds():
    confidences = np.r_[np.full(999, 0.99), 0.4][:, None].repeat(3, axis=1)
    samples = build_samples(confidences, confidences > 0.5)
    assert samples.select_thresholds(0.6)[0][0] == 0.5


def test_select_thresholds_rejects_confidence_that_samples_refute():
    rng = np.random.default_rng(0)
    confidences = rng.uniform(0.9, 0.99, (500, 3))
    samples = build_samples(confidences, rng.random(confidences.shape) < 0.5)
    assert all(rate.share < 0.02 for _, rate in samples.select_thresholds(0.9))


def test_select_thresholds_estimates_below_one_for_few_error_free_samples():
    confidences = np.full((9, 3), 0.99)
    assert build_samples(confidences, confidences > 0).select_thresholds(0.9)[0][1].right == 0.9


def test_prior_gain_raises_accuracy_but_not_familiarity():
    model = ConfidenceModel(LinearModel([0] * 5, np.log(4)), LinearModel([0] * 5, 0), -100, 1)
    features = ConfidenceFeatures(*np.ones((5, 1)))
    assert np.ravel(model.predict(features)) == pytest.approx([0.4, 0.8, 0.5])
    assert np.ravel(model.predict(features, prior_gain=50)) == pytest.approx([0.8, 0.8, 1])


def test_background_detector_matches_ridge_regression_and_holds_out_groups():
    rng = np.random.default_rng(0)
    vectors, is_known, groups = rng.normal(size=(60, 90)), np.arange(60) < 40, np.arange(60) // 2
    detector, scores = background.BackgroundDetector.fit(vectors, is_known, groups)
    ridge, targets = Ridge(background.RIDGE, fit_intercept=False), 2 * is_known - 1
    assert detector.direction == pytest.approx(ridge.fit(vectors, targets).coef_, abs=1e-4)
    held_out = groups % background.FOLD_COUNT == 0
    expected = ridge.fit(vectors[~held_out], targets[~held_out]).predict(vectors[held_out])
    assert scores[held_out] == pytest.approx(np.minimum(expected - 1, 0), abs=1e-3)

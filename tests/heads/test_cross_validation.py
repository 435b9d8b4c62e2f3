from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from tepal.datasets.labels import group_by_label
from tepal.evaluation.metrics import compute_calibration_error
from tepal.heads.cross_validation import fit_prototype_head
from tepal.heads.fitter import HeadFitter
from tepal.heads.logistic import fit_logistic_regression
from tepal.heads.temperature import compute_log_softmax


def create_sampler(cluster_count, spread, width=48):
    """Return a function that draws unit vectors around fixed centres, with their cluster labels."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(cluster_count, width))

    def draw_vectors(counts):
        clusters = np.arange(cluster_count).repeat(counts)
        vectors = centres[clusters] + spread * rng.normal(size=(len(clusters), width))
        return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype("f4"), clusters

    return draw_vectors


def fit_head(vectors, labels, groups=None, subclasses=True):
    groups = np.arange(len(labels)) if groups is None else groups
    return fit_prototype_head(vectors, labels, groups, subclasses=subclasses, seed=0)


def compute_error_rate(result, vectors, labels):
    return np.mean(result.head.compute_block_scores(vectors).argmax(axis=1) != labels)


def compute_probabilities(result, vectors):
    return np.exp(
        compute_log_softmax(result.head.compute_scores(vectors), result.validation.temperature)
    )


def test_subclasses_halve_error_rate_on_multimodal_species():
    draw_vectors = create_sampler(60, 0.7)
    (train_vectors, clusters), (test_vectors, test_clusters) = (
        draw_vectors(np.tile([12, 6, 2, 1], 15)),
        draw_vectors(20),
    )
    baseline, result = (
        fit_head(train_vectors, clusters // 4, subclasses=enabled) for enabled in (False, True)
    )
    assert len(baseline.head.subclass_species) == 15
    assert (
        compute_error_rate(result, test_vectors, test_clusters // 4)
        < compute_error_rate(baseline, test_vectors, test_clusters // 4) / 2
    )


def test_prototype_head_beats_logistic_regression_on_long_tail():
    draw_vectors = create_sampler(40, 1.1)
    (train_vectors, labels), (test_vectors, test_labels) = (
        draw_vectors(np.geomspace(1, 30, 40).astype(int)),
        draw_vectors(50),
    )
    oracle = LogisticRegression(alpha=0.01, class_weight="balanced", max_iter=500).fit(
        train_vectors, labels
    )
    assert compute_error_rate(
        fit_head(train_vectors, labels), test_vectors, test_labels
    ) < 1 - oracle.score(test_vectors, test_labels)


def test_prototype_head_tolerates_mislabelled_photos():
    draw_vectors = create_sampler(30, 0.6)
    (train_vectors, labels), (test_vectors, test_labels) = draw_vectors(15), draw_vectors(20)
    labels[::15] = (labels[::15] + 1) % 30
    assert compute_error_rate(fit_head(train_vectors, labels), test_vectors, test_labels) < 0.01


def test_validation_predicts_calibration_and_accuracy_on_test_set():
    draw_vectors = create_sampler(10, 2.5)
    (train_vectors, labels), (test_vectors, test_labels) = draw_vectors(150), draw_vectors(500)
    result = fit_head(train_vectors, labels)
    probabilities = compute_probabilities(result, test_vectors)
    is_correct = probabilities.argmax(axis=1) == test_labels
    assert 0.5 < is_correct.mean() < 0.9
    assert compute_calibration_error(probabilities.max(axis=1), is_correct) < 0.03
    assert result.validation.estimate.top1 == pytest.approx(is_correct.mean(), abs=0.04)


def test_sampled_validation_estimates_accuracy_over_all_photos(monkeypatch):
    vectors, labels = create_sampler(6, 3.0)([2000, 30, 30, 30, 30, 30])
    full_estimate = fit_head(vectors, labels, subclasses=False).validation.estimate
    monkeypatch.setattr("tepal.heads.folds.MAX_VALIDATION_PHOTOS", 300)
    sampled_estimate = fit_head(vectors, labels, subclasses=False).validation.estimate
    assert sampled_estimate.photos < full_estimate.photos / 4
    assert sampled_estimate.top1 == pytest.approx(full_estimate.top1, abs=0.06)


def test_grouped_folds_prevent_leakage_within_observations():
    vectors, observations = create_sampler(40, 0.05)(5)
    labels = observations % 4  # only the observation's identity predicts the species
    assert fit_head(vectors, labels).validation.estimate.top1 > 0.95
    assert fit_head(vectors, labels, groups=observations).validation.estimate.top1 < 0.5


@pytest.mark.parametrize("counts", [[1, 1], [1, 1, 1], [2, 1], [1, 40], [2, 2]])
def test_prototype_head_fits_minimal_training_sets(counts):
    draw_vectors = create_sampler(len(counts), 0.2)
    result = fit_head(*draw_vectors(counts))
    assert compute_error_rate(result, *draw_vectors(10)) == 0
    assert (result.validation is None) == (max(counts) == 1)


@pytest.mark.parametrize("extra_count", [1, 19])
@pytest.mark.parametrize("has_outlier", [False, True])
def test_temperature_stays_calibrated_with_one_validation_species(extra_count, has_outlier):
    draw_vectors = create_sampler(30, 0.6, width=128)
    (train_vectors, labels), (test_vectors, test_labels) = (
        draw_vectors([1 + extra_count] + [1] * 29),
        draw_vectors(10),
    )
    if has_outlier:
        train_vectors[0] = np.roll(train_vectors[0], 1)
    result = fit_head(train_vectors, labels)
    probabilities = compute_probabilities(result, test_vectors)
    is_correct = probabilities.argmax(axis=1) == test_labels
    assert compute_calibration_error(probabilities.max(axis=1), is_correct) < 0.15


def test_prototype_head_gives_uniform_probabilities_for_identical_vectors():
    vectors = np.full((12, 16), 0.25, "f4")
    result = fit_head(vectors, np.arange(3).repeat(4))
    assert np.allclose(compute_probabilities(result, vectors), 1 / 3, atol=1e-3)


def test_logistic_regression_converges_to_scikit_learn():
    vectors, labels = create_sampler(4, 2.0, width=12)([40, 20, 10, 30])
    features = vectors - np.mean([vectors[labels == label].mean(0) for label in range(4)], axis=0)
    scale = np.sqrt(np.square(features).sum(axis=1).mean())
    oracle = LogisticRegression(
        alpha=0.01,
        class_weight="balanced",
        fit_intercept=False,
        tol=1e-8,
        max_iter=5000,
    ).fit(features / scale, labels)
    weights, bias = fit_logistic_regression(vectors, labels, iteration_count=3000)
    actual = np.exp(compute_log_softmax(vectors @ weights.T + bias, 1))
    assert np.allclose(actual, oracle.predict_proba(features / scale), atol=0.001)


def test_head_keeps_up_with_logistic_regression_where_prototypes_fail():
    """Far outliers pull a species' mean away, but hardly move a decision boundary."""
    rng = np.random.default_rng(0)

    def draw_vectors(count):
        labels = np.arange(count) % 6
        distances = 3 + 20 * (labels % 2 == 0) * (rng.random(count) < 0.3)
        vectors = rng.normal(size=(count, 16)) + distances[:, None] * np.eye(16)[labels]
        return vectors.astype("f4"), labels

    train, test = draw_vectors(600), draw_vectors(3000)
    oracle_error_rate = 1 - LogisticRegression(max_iter=500).fit(*train).score(*test)
    result = fit_head(*train, subclasses=False)
    assert compute_error_rate(result, *test) < oracle_error_rate + 0.005
    fitter = HeadFitter(train[0], group_by_label(train[1]), seed=0)
    prototypes = replace(result, head=fitter.fit_head(replace(result.config, logistic_weight=0)))
    assert compute_error_rate(prototypes, *test) > oracle_error_rate + 0.01


@pytest.mark.parametrize("are_genera_similar", [True, False])
def test_genus_is_used_only_where_it_helps(are_genera_similar):
    rng, genera = np.random.default_rng(0), np.arange(60) // 4
    centres = 0.6 * rng.normal(size=(60, 200))
    centres += are_genera_similar * 0.6 * rng.normal(size=(15, 200))[genera]

    def draw_vectors(count):
        labels = np.arange(60).repeat(count)
        return (centres[labels] + 2.5 * rng.normal(size=(len(labels), 200))).astype("f4"), labels

    (vectors, labels), test = draw_vectors(4), draw_vectors(30)
    groups = np.arange(len(labels))
    result = fit_prototype_head(vectors, labels, groups, genera=genera, subclasses=False, seed=0)
    assert bool(result.config.genus_weight) == are_genera_similar
    gain = compute_error_rate(fit_head(vectors, labels, subclasses=False), *test)
    gain -= compute_error_rate(result, *test)
    assert gain > 0.01 if are_genera_similar else gain == 0


def test_estimate_allows_for_training_on_all_photos():
    draw_vectors = create_sampler(300, 2.6, width=96)
    result = fit_head(*draw_vectors(5), subclasses=False)
    accuracy = 1 - compute_error_rate(result, *draw_vectors(20))
    validation = result.validation
    assert np.mean(validation.scores.argmax(axis=1) == validation.labels) < accuracy - 0.04
    assert validation.estimate.macro_top1 == pytest.approx(accuracy, abs=0.03)


def test_estimate_is_not_flattered_by_tuning_on_noise():
    rng, labels = np.random.default_rng(0), np.arange(30) % 3
    estimates = [
        fit_head(rng.normal(size=(30, 16)).astype("f4"), labels).validation.estimate.macro_top1
        for _ in range(15)
    ]
    assert np.mean(estimates) == pytest.approx(1 / 3, abs=0.05)

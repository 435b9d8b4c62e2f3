import numpy as np
import pytest
from sklearn.linear_model import Ridge

from tepal.methods.fisher.classification import fitting, quantized_matrix, ridge
from tepal.methods.fisher.classification.feature_store import open_feature_store
from tepal.utils.quantization import quantize_rows


def fit_classifier(vectors, labels, validation_count, range_groups):
    with open_feature_store(0) as store:
        store.append(*quantize_rows(vectors.astype(np.float32)))
        indices = np.arange(len(labels))
        fitter = fitting.ClassifierFitter(store, indices, labels, indices < validation_count, 0)
        return fitter.fit(range_groups)


@pytest.mark.parametrize("is_exact", [True, False])
def test_classifier_matches_scikit_learn_ridge_on_all_photos(is_exact, monkeypatch):
    rng, labels = np.random.default_rng(0), np.arange(120) % 4
    vectors = (rng.normal(size=(120, 5000)) + 0.2 * rng.normal(size=(4, 5000))[labels]) / 70
    features = np.hstack([vectors[:, 100:2500], vectors[:, 3000:]])
    if not is_exact:
        monkeypatch.setattr(fitting, "MAX_EXACT_PHOTOS", 50)
        monkeypatch.setattr(ridge, "BLOCK_SIZE", 25)
    fit = fit_classifier(vectors, labels, 24, [[(100, 2500), (3000, 5000)]])
    alpha = fit.settings["classifier_ridges"][0] * np.square(features).sum(axis=1).mean()
    expected = Ridge(alpha, fit_intercept=False).fit(features, np.eye(4)[labels]).predict(features)
    actual = fit.head.compute_scores(vectors)
    assert actual / actual.mean() == pytest.approx(expected / expected.mean(), abs=0.1)
    assert fit.validation.estimate.photos == 24


def test_late_fusion_averages_scores_of_separate_classifiers():
    rng, labels = np.random.default_rng(0), np.arange(90) % 3
    vectors = (rng.normal(size=(90, 600)) + 0.1 * rng.normal(size=(3, 600))[labels]) / 25
    range_groups, queries = [[(0, 100)], [(100, 600)]], rng.normal(size=(20, 600)) / 25
    heads = [
        fit_classifier(vectors, labels, 45, [column_ranges]).head for column_ranges in range_groups
    ]
    expected = np.mean([head.compute_scores(queries) for head in heads], axis=0)
    actual = fit_classifier(vectors, labels, 45, range_groups).head.compute_scores(queries)
    assert np.abs(actual - expected).max() < 0.05 * expected.std()


def test_leave_species_out_scores_match_ridge_refitted_without_species():
    rng = np.random.default_rng(0)
    vectors, labels = rng.normal(size=(40, 60)).astype(np.float32), np.arange(40) % 4
    validation_mask = np.arange(40) < 7
    scores = ridge.compute_leave_species_out_scores(
        vectors @ vectors.T, labels, validation_mask, 3.0
    )
    for index in np.flatnonzero(validation_mask):
        mask = ~validation_mask & (labels != labels[index])
        reference = Ridge(3.0, fit_intercept=False).fit(vectors[mask], np.eye(4)[labels[mask]])
        assert scores[index] == pytest.approx(reference.predict(vectors[[index]])[0], abs=1e-4)


@pytest.mark.parametrize("force_float32", [False, True])
def test_quantized_matrix_products_match_float64(force_float32, monkeypatch):
    if force_float32:
        monkeypatch.setattr(quantized_matrix, "has_int8_saturation", lambda: True)
    rng = np.random.default_rng(0)
    codes, scales = quantize_rows(rng.normal(size=(30, 5000)).astype(np.float32))
    matrix = quantized_matrix.QuantizedMatrix(codes, scales)
    vectors = codes * scales[:, None].astype(float)
    duals = (np.eye(30, 4) + rng.normal(0, 1e-3, (30, 4))).astype(np.float32)
    weights = np.zeros((4, 5000), np.float32)
    matrix.update_weights(weights, duals)
    assert weights == pytest.approx(duals.T @ vectors, abs=5e-4)
    assert matrix.compute_gram() == pytest.approx(vectors @ vectors.T, abs=0.01)
    assert matrix.compute_scores(weights) == pytest.approx(vectors @ weights.T, abs=10)  # of 5,000
    assert matrix.compute_mean_squared_norm() == pytest.approx(np.square(vectors).sum() / 30)

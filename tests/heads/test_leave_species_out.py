import numpy as np
import pytest

from tepal.datasets.labels import group_by_label
from tepal.heads.cross_validation import fit_prototype_head
from tepal.heads.fitter import HeadFitter
from tepal.heads.leave_species_out import MAX_SPECIES


def fit_random_species(species_count):
    rng = np.random.default_rng(0)
    labels = np.arange(species_count).repeat(10)
    vectors = rng.normal(size=(species_count, 64))[labels] + 2 * rng.normal(size=(len(labels), 64))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    fit = fit_prototype_head(vectors, labels, np.arange(len(labels)), subclasses=False, seed=0)
    return vectors, labels, fit


def test_leave_species_out_scores_equal_those_of_head_trained_without_species():
    vectors, labels, fit = fit_random_species(5)
    scores, indices = fit.to_fit_result().leave_species_out_scores, fit.validation_indices
    for species in range(5):
        is_other, rows = labels != species, labels[indices] == species
        other_labels = np.unique(labels[is_other], return_inverse=True)[1]
        fitter = HeadFitter(vectors[is_other], group_by_label(other_labels), seed=0)
        expected = fitter.fit_head(fit.config).compute_scores(vectors[indices[rows]])
        assert np.delete(scores[rows], species, axis=1) == pytest.approx(expected, abs=1e-3)
        assert np.isneginf(scores[rows, species]).all()


@pytest.mark.parametrize("species_count", [2, MAX_SPECIES + 1])
def test_leave_species_out_scores_are_absent_outside_species_limits(species_count):
    _, _, fit = fit_random_species(species_count)
    assert fit.validation is not None
    assert fit.leave_species_out_scores is None

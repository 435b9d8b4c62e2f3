import numpy as np
import pytest
import torch
from helpers import compute_cosines
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from tepal.datasets.labels import group_by_label
from tepal.heads.prototypes import Prototypes, SubclassStatistics
from tepal.heads.subclass_head import SubclassHead, build_subclass_slots, logsumexp_subclasses
from tepal.heads.subclasses import SubclassAssignment


def create_random_head(counts, rng):
    subclass_species = np.arange(len(counts)).repeat(counts)
    shapes = (len(counts), 4), (len(subclass_species), 4), len(subclass_species)
    return SubclassHead(
        *(rng.normal(size=shape) for shape in shapes),
        subclass_species,
        build_subclass_slots(subclass_species),
    )


@given(st.lists(st.integers(1, 5), min_size=1, max_size=6), st.sampled_from([1, 1000]))
def test_species_probability_equals_sum_over_subclasses(counts, scale):
    rng = np.random.default_rng(0)
    head, vectors = create_random_head(counts, rng), scale * rng.normal(size=(3, 4))
    for vector, scores in zip(vectors, head.compute_block_scores(vectors), strict=True):
        weights = head.species_weights[head.subclass_species] + head.subclass_offsets
        subclass_probabilities = softmax(weights @ vector + head.subclass_bias)
        assert np.allclose(
            softmax(scores), np.bincount(head.subclass_species, subclass_probabilities)
        )


def test_logsumexp_subclasses_supports_tensors_and_gradients():
    slots = build_subclass_slots(np.array([0, 1, 1, 1, 2, 2]))
    scores = torch.tensor(np.random.default_rng(0).normal(size=(3, 6)), requires_grad=True)
    actual = logsumexp_subclasses(scores, torch.tensor(slots))
    assert np.allclose(actual.detach(), logsumexp_subclasses(scores.detach().numpy(), slots))
    assert torch.autograd.gradcheck(logsumexp_subclasses, [scores, torch.tensor(slots)])


@pytest.mark.parametrize("ridge", [0.005, 2.0])
@pytest.mark.parametrize(("photo_count", "width"), [(1200, 6), (5, 50)])
def test_prototype_directions_match_shrinkage_lda(ridge, photo_count, width):
    rng = np.random.default_rng(0)
    labels = np.arange(4).repeat(photo_count)
    noise = rng.normal(size=(len(labels), width)) @ rng.normal(size=(width, width))
    vectors = rng.normal(size=(4, width))[labels] + noise
    statistics = SubclassStatistics.from_vectors(
        vectors.astype("f4"), SubclassAssignment.from_species(group_by_label(labels))
    )
    head = Prototypes(statistics, ridge=ridge).build_head(subclass_weight=0)
    oracle = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=ridge / (1 + ridge))
    oracle.fit(vectors - vectors.mean(axis=0), labels)
    assert compute_cosines(head.species_weights, oracle.coef_).min() > 0.9999


def test_zero_subclass_weight_gives_linear_species_scores():
    vectors = np.random.default_rng(0).normal(size=(12, 5)).astype("f4")
    assignment = SubclassAssignment(np.split(np.arange(12), [2, 6]), np.array([0, 0, 1]))
    statistics = SubclassStatistics.from_vectors(vectors, assignment)
    head = Prototypes(statistics, ridge=1).build_head(subclass_weight=0)
    expected = (vectors - vectors.mean(axis=0)) @ head.species_weights.T
    assert np.allclose(head.compute_block_scores(vectors), expected, atol=1e-3)

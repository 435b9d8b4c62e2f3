"""Answers, fusion, priors and prediction sets of models trained on synthetic vectors."""

from collections import Counter

import numpy as np
import pytest
from scipy.special import softmax
from synthetic_species import (
    VECTOR_WIDTH,
    SpeciesSampler,
    decide_each_photo,
    decide_observation,
    normalize_vectors,
)

import tepal
from tepal.calibration.conformal import ConformalPredictor
from tepal.calibration.disagreement import compute_log_bayes_factors
from tepal.calibration.fusion import Fusion
from tepal.calibration.geographic_prior import (
    MAX_PRIOR_ODDS,
    compute_kernel_weights,
    to_unit_vectors,
)
from tepal.datasets.grid import get_cell_index
from tepal.datasets.taxonomy.hierarchy import Taxonomy
from tepal.evaluation.metrics import compute_calibration_error
from tepal.features.signatures import compute_signatures

UNKNOWN = ("unknown", "unknown")


def count_answers(model, vectors, **options):
    """Return the number of `vectors` that get each (rank, name)."""
    decisions = decide_each_photo(model, vectors, **options)
    return Counter((decision.answer.rank, decision.answer.name) for decision in decisions)


def draw_noise(sampler, count):
    return normalize_vectors(sampler.rng.normal(size=(count, VECTOR_WIDTH)))


def test_decide_falls_back_to_higher_ranks_for_unknown_taxa():
    sampler = SpeciesSampler()
    model = sampler.train_model(
        [name for name in sampler.centres if name != "Flaora alba" and "Flbu" not in name]
    )
    correct_counts = [
        count_answers(model, sampler.sample_vectors(name, 30))["species", name]
        for name in model.species
    ]
    assert np.mean(correct_counts) / 30 > 0.98
    assert count_answers(model, sampler.sample_vectors("Flaora alba", 50))["genus", "Flaora"] > 45
    unknown_genus_answers = count_answers(model, sampler.sample_vectors("Flbura alba", 50))
    assert set(unknown_genus_answers) <= {("family", "Flbceae"), UNKNOWN}
    assert count_answers(model, draw_noise(sampler, 50)) == {UNKNOWN: 50}


def test_decide_names_common_ancestor_of_identical_species():
    sampler = SpeciesSampler()
    sampler.centres["Flaora alba"] = sampler.centres["Flaora nigra"]
    sampler.centres["Flbora alba"] = sampler.centres["Flbura alba"]
    model = sampler.train_model(photo_count=40)
    for name, expected in (
        ("Flaora alba", ("genus", "Flaora")),
        ("Flbora alba", ("family", "Flbceae")),
    ):
        assert (
            count_answers(model, sampler.sample_vectors(name, 60)).most_common(1)[0][0] == expected
        )
    forced_answers = count_answers(model, sampler.sample_vectors("Flaora alba", 20), reject=False)
    assert {rank for rank, _ in forced_answers} == {"species"}


def test_decide_gives_no_genus_if_its_species_are_dissimilar():
    sampler = SpeciesSampler(species_spread=30, noise=20)
    model = sampler.train_model([name for name in sampler.centres if name != "Flaora alba"])
    assert count_answers(model, sampler.sample_vectors("Flaora alba", 50))[UNKNOWN] > 47


def test_fusion_gains_confidence_from_distinct_photos_but_not_duplicates():
    sampler = SpeciesSampler(noise=3)
    model, photos = sampler.train_model(), sampler.sample_vectors("Flaora alba", 5)
    single, repeated = (
        decide_observation(model, photos[:1]),
        decide_observation(model, photos[[0] * 5]),
    )
    expected = np.exp(single.log_probabilities)
    assert np.exp(repeated.log_probabilities) == pytest.approx(expected, abs=1e-5)
    assert repeated.answer == single.answer
    assert repeated.unknown_score == pytest.approx(single.unknown_score, abs=1e-3)
    pair = decide_observation(model, photos[:2]).log_probabilities
    assert decide_observation(model, photos[[0, 0, 0, 1]]).log_probabilities == pytest.approx(
        pair, abs=1e-3
    )
    mean_probability = np.exp(model.log_probabilities(photos)[:, 0]).mean()
    assert decide_observation(model, photos).log_probabilities[0] > np.log(mean_probability)


def test_fuse_log_probabilities_matches_equation():
    probabilities = softmax(np.random.default_rng(0).normal(size=(3, 6)), axis=1)
    fusion = Fusion(0.25, organ_weights={"flower": 2.0})
    fused, effective_count = fusion.fuse_log_probabilities(
        np.log(probabilities, dtype="f4"), np.ones(3), ["Flowers", "leaf", ""]
    )
    expected = (probabilities[0] ** 2 * probabilities[1] * probabilities[2]) ** (2 / 4)
    assert effective_count == 2
    assert np.exp(fused) == pytest.approx(expected / expected.sum(), abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("observation_noise", "photo_noise", "expected"), [(0, 4, (0.1, 0.25)), (3.5, 1.5, (0.75, 1))]
)
def test_fit_fusion_learns_correlation_and_stays_calibrated(
    observation_noise, photo_noise, expected
):
    sampler = SpeciesSampler(noise=photo_noise)

    def draw_observations(name, count):
        offsets = observation_noise * sampler.rng.normal(size=(count // 4, VECTOR_WIDTH))
        return sampler.sample_vectors(name, count, offsets.repeat(4, axis=0))

    model = sampler.train_model(
        photo_count=80,
        get_fields=lambda _, index: {"observation": str(index // 4)},
        sample_vectors=draw_observations,
    )
    assert model.parts.calibration.fusion.correlation in expected
    decisions = [
        decide_observation(model, draw_observations(name, 4)) for name in model.species * 30
    ]
    fused = np.array([decision.log_probabilities for decision in decisions])
    is_correct = fused.argmax(axis=1) == np.arange(len(fused)) % len(model.species)
    assert compute_calibration_error(np.exp(fused.max(axis=1)), is_correct) < 0.06


def test_fit_fusion_gives_noisy_organ_lower_weight():
    sampler = SpeciesSampler(noise=1)

    def draw_photos(name, count):
        is_bark = np.arange(count)[:, None] % 2
        return sampler.sample_vectors(
            name, count, 6 * sampler.rng.normal(size=(count, VECTOR_WIDTH)) * is_bark
        )

    model = sampler.train_model(
        get_fields=lambda _, index: {"organ": ("flower", "bark")[index % 2]},
        sample_vectors=draw_photos,
    )
    weights = model.parts.calibration.fusion.organ_weights
    assert weights["flower"] > 1.5 * weights["stem"]


def test_decide_tolerates_unfamiliar_photos_in_observation():
    sampler = SpeciesSampler()
    model, noise = sampler.train_model(), draw_noise(sampler, 2)
    mixed = np.concatenate([noise, sampler.sample_vectors("Flaora rubra", 1)])
    assert decide_observation(model, mixed).answer.name == "Flaora rubra"
    assert decide_observation(model, noise).answer.rank == "unknown"


def test_decide_reports_outlier_among_photos_of_different_species():
    sampler = SpeciesSampler()
    model, alba = sampler.train_model(), sampler.sample_vectors("Flaora alba", 12)
    for other_species in "Flaora nigra", "Flcura alba":
        photos = np.concatenate([sampler.sample_vectors(other_species, 1), alba])
        for photo_count, expected_index in (2, 1), (3, 0), (5, 0):  # a pair is a tie
            decision = decide_observation(model, photos[:photo_count])
            assert decision.unknown_reason == "disagreement"
            assert (decision.outlier_index, decision.confidence) == (expected_index, None)
            assert decision.unknown_score > 0
        assert decide_observation(model, photos[:5], reject=False).confidence < 0.5
        assert decide_observation(model, photos[[0, *[1] * 9]]).unknown_reason == "disagreement"
        for indices in slice(1, 6), slice(None):  # one species, and one outlier in a long series
            decision = decide_observation(model, photos[indices])
            assert (decision.answer.name, decision.outlier_index) == ("Flaora alba", None)
    mostly_noise = np.concatenate([draw_noise(sampler, 4), alba[:1]])
    assert decide_observation(model, mostly_noise).answer.rank == "unknown"


def test_bayes_factor_matches_equation_and_is_one_for_uninformative_photo():
    rows = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6], [1 / 3] * 3])
    factors = np.exp(compute_log_bayes_factors(np.log(rows), np.ones(3), Fusion(correlation=0)))
    assert factors == pytest.approx([3 * 0.19, 3 * 0.19, 1])


def test_checklist_separates_identical_species_but_does_not_name_noise():
    sampler = SpeciesSampler(noise=5)
    sampler.centres["Flaora alba"] = sampler.centres["Flaora nigra"]
    model = sampler.train_model(photo_count=60)
    allowed = np.isin(model.species, ["Flaora alba", "Flcura alba"])
    decisions = decide_each_photo(model, draw_noise(sampler, 100), allowed=allowed)
    assert all(decision.log_probabilities.max() > np.log(0.5) for decision in decisions)
    assert sum(decision.answer.rank == "species" for decision in decisions) < 15
    sampler.noise = 1  # a model with 50% accuracy can never reach the target precision
    model, photos = sampler.train_model(photo_count=60), sampler.sample_vectors("Flaora alba", 40)
    # Most photos get only the genus without the checklist, and the species with it.
    assert count_answers(model, photos)["genus", "Flaora"] > 20
    assert count_answers(model, photos, allowed=allowed)["species", "Flaora alba"] > 20


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.97])
def test_conformal_threshold_equals_quantile(coverage):
    scores, labels = np.log(np.random.default_rng(0).random(200), dtype="f4"), np.arange(200) % 4
    log_probabilities = scores[:, None] * np.eye(4, dtype="f4")[labels]
    predictor = ConformalPredictor.fit(log_probabilities, labels, np.full(4, 50))
    expected = np.sort(scores)[int((1 - coverage) * 201) - 1]
    assert predictor.get_min_log_probability(coverage) == expected
    with pytest.raises(tepal.TepalError, match=r"200 held-out photos. Ask for 0.995 at most"):
        predictor.get_min_log_probability(0.999)


def test_geographic_prior_separates_identical_species_but_excludes_none():
    sampler = SpeciesSampler(family_count=1)
    sampler.centres["Flaora alba"] = sampler.centres["Flaora nigra"]

    def get_coordinates(name, index):
        latitude = 60.1234 if name.endswith("alba") else 40.4321
        return {"latitude": latitude + index / 10, "longitude": 179.9}

    model, photos = (
        sampler.train_model(photo_count=40, get_fields=get_coordinates),
        sampler.sample_vectors("Flaora alba", 20),
    )
    prior = model.parts.calibration.geographic_prior
    for coordinates, expected in ((61, -179.9), "Flaora alba"), ((41, 179), "Flaora nigra"):
        decisions = decide_each_photo(model, photos, coordinates=coordinates)
        assert sum(decision.answer.name == expected for decision in decisions) >= 14
        assert np.ptp(prior.compute_log_prior(coordinates)) <= np.log(MAX_PRIOR_ODDS) + 1e-5
    assert np.ptp(prior.compute_log_prior((-30, 20))) < 0.01
    out_of_range = decide_observation(
        model, sampler.sample_vectors("Flaura alba", 1), coordinates=(41, 179)
    )
    assert out_of_range.answer.name == "Flaura alba"


def test_fit_geographic_prior_discards_uninformative_coordinates():
    sampler = SpeciesSampler(noise=3)
    model = sampler.train_model(
        get_fields=lambda *_: {"latitude": 40 + 9 * sampler.rng.random(), "longitude": 3.0}
    )
    assert model.parts.calibration.geographic_prior is None


def test_kernel_weights_use_spherical_distance():
    cells = np.array(list(map(get_cell_index, [(0, 179.5), (3.2, -179.5), (90, 180)])))
    weights = compute_kernel_weights(to_unit_vectors(cells), get_cell_index((0.5, -179.5)), 3)
    assert weights == pytest.approx(np.exp([-1 / 18, -0.5, -200]), abs=1e-3)


def test_compute_signatures_preserves_cosines():
    rng = np.random.default_rng(0)
    vectors = normalize_vectors(rng.normal(size=(6, 50_000)) + rng.normal(size=50_000) + 1).astype(
        "f4"
    )
    signatures = compute_signatures(vectors)
    assert signatures.shape == (6, 4096)
    assert signatures @ signatures.T == pytest.approx(vectors @ vectors.T, abs=0.05)


def test_compute_signatures_uses_signs_of_stored_models():
    signs = np.sign(compute_signatures(np.eye(12, 20_000, dtype="f4")).diagonal())
    assert signs.tolist() == [-1, -1, 1, -1, 1, -1, -1, 1, 1, -1, -1, 1]


def test_taxonomy_assigns_majority_family_to_whole_genus():
    taxa = [("Rosa alba", "", "ROSACEAE")] * 2 + [("Rosa alba", "", "Poaceae")]
    taxonomy = Taxonomy.from_names(["Rosa alba", "Rosa canina", "sweet pea", "wild pansy"], taxa)
    assert taxonomy.family == ("Rosaceae", "Rosaceae", "", "")
    assert taxonomy.taxon_indices["genus"].tolist() == [0, 0, 1, 2]

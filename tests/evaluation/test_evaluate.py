from collections import defaultdict

import numpy as np
import pytest
from helpers import write_table
from sklearn.metrics import accuracy_score, balanced_accuracy_score

import tepal


def test_evaluate_matches_scores_computed_from_identify(model, leaves, tmp_path):
    rng = np.random.default_rng(0)
    paths = sorted(leaves.glob("test/*/*"))[3:]
    # Only some species, in another order, and partly wrong: labels must match by name.
    names = [rng.choice([path.parent.name, "star leaf"]) for path in paths]
    rows = [
        (path, name, rng.choice(["Leaf", "bark"]), rng.integers(2), rng.choice(["A", "B", "B"]))
        for path, name in zip(paths, names, strict=True)
    ][::-1]
    table = write_table(tmp_path / "labels.csv", "path species organ observation observer", rows)
    result = tepal.evaluate(model, table)

    paths, names, organs, observations, observers = map(list, zip(*rows, strict=True))
    rankings = [
        [candidate.species for candidate in identification.candidates]
        for identification in model.identify(paths, top=6)
    ]
    predicted_names = [ranking[0] for ranking in rankings]
    ranks = np.array([rankings[i].index(name) + 1 for i, name in enumerate(names)])
    assert 0 < result.top1 < 1
    assert result.top1 == pytest.approx(accuracy_score(names, predicted_names))
    assert result.macro_top1 == pytest.approx(balanced_accuracy_score(names, predicted_names))
    assert result.top5 == np.mean(ranks <= 5)

    reciprocal_ranks = defaultdict(lambda: defaultdict(list))
    for i, rank in enumerate(ranks):
        reciprocal_ranks[observers[i]][names[i], observations[i]].append(1 / rank)
    observer_means = [
        np.mean(list(map(np.mean, by_observation.values())))
        for by_observation in reciprocal_ranks.values()
    ]
    assert result.imageclef_score == pytest.approx(np.mean(observer_means))

    bark_ranks = ranks[np.array(organs) == "bark"]
    assert result.by_organ["bark"].photos == len(bark_ranks)
    assert result.by_organ["bark"].top1 == np.mean(bark_ranks == 1)
    assert list(result.by_frequency) == ["4-10"]
    assert len(result.intervals) == 7
    for name, (low, high) in result.intervals.items():
        assert low <= getattr(result, name) <= high


def test_evaluate_excludes_training_photos_without_test_split(model, leaves, tmp_path):
    rows = [(path, path.parent.name) for path in leaves.glob("*/*/*")]
    result = tepal.evaluate(model, write_table(tmp_path / "labels.csv", "path species", rows))
    assert (result.photos, result.left_out_as_trained) == (18, 48)
    assert result.top1 == tepal.evaluate(model, leaves).top1
    with pytest.raises(tepal.TepalError, match="trained on all"):
        tepal.evaluate(model, leaves / "train")


def test_evaluate_reports_missing_species_overlap_and_bad_files(model_directory, leaves, tmp_path):
    rows = [
        (leaves / "train/star leaf/0.jpg", "Star_leaf", "test"),
        (leaves / "test/star leaf/1.jpg", "Star_leaf", "test"),
        (leaves / "test/star leaf/0.jpg", "fern", "test"),
        ("missing.jpg", "round leaf", "test"),
    ]
    table = write_table(tmp_path / "labels.csv", "path species split", rows)
    result = tepal.evaluate(model_directory, table)
    assert (result.photos, result.left_out_as_trained, result.trained_in_test) == (1, 1, 0)
    assert result.missing_species == {"fern": 1}
    assert (result.top1, result.top1_with_missing) == (1, 0.5)
    assert list(result.skipped) == [str(tmp_path / "missing.jpg")]

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tepal.datasets.labels import encode_labels
from tepal.datasets.records import PhotoRecord
from tepal.datasets.split_groups import assign_groups
from tepal.datasets.splits import NEVER_HELD_OUT, assign_folds, select_fold
from tepal.utils.errors import TepalError


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 8)), min_size=1), st.integers(0, 99))
def test_assign_folds_keeps_groups_together_and_every_species_in_training(photos, seed):
    labels, groups = encode_labels(species for species, _ in photos), encode_labels(photos)
    folds = assign_folds(labels, groups, fold_count=5, rng=np.random.default_rng(seed))
    assert all(len(set(folds[groups == group])) == 1 for group in groups)
    assert all(set(labels[folds != fold]) == set(labels) for fold in range(5))
    for label, fold in zip(labels, folds, strict=True):
        assert (fold == NEVER_HELD_OUT) == (len(set(groups[labels == label])) == 1)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 8)), min_size=1), st.integers(0, 99))
def test_assign_folds_keeps_multi_species_groups_together(photos, seed):
    labels, groups = (encode_labels(keys) for keys in zip(*photos, strict=True))
    folds, repeated_folds = (
        assign_folds(labels, groups, fold_count=5, rng=np.random.default_rng(seed)) for _ in "ab"
    )
    assert np.array_equal(folds, repeated_folds)
    assert all(len(set(folds[groups == group]) - {NEVER_HELD_OUT}) <= 1 for group in groups)
    assert all(set(labels[folds != fold]) == set(labels) for fold in range(5))
    assert not set(labels[folds < 0]) & set(labels[folds >= 0])


@given(st.integers(0, 99), st.integers(1, 8))
def test_select_fold_avoids_dominant_group(seed, other_count):
    groups = np.r_[np.zeros(80, int), 1 + np.arange(20) // 2 % other_count]
    mask = select_fold(np.arange(100) % 2, groups, fold_count=5, rng=np.random.default_rng(seed))
    assert 0 < mask.sum() <= 20


def test_select_fold_with_losses_reduces_variance_without_bias():
    labels, groups = np.arange(400) // 100, np.arange(400) // 2
    losses = np.random.default_rng(0).random(200).repeat(2) ** 4
    losses[:10] = np.nan

    def sample_masks(**options):
        rngs = map(np.random.default_rng, range(300))
        return np.array(
            [select_fold(labels, groups, fold_count=5, rng=rng, **options) for rng in rngs]
        )

    masks, finite_losses = sample_masks(losses=losses), np.nan_to_num(losses)
    assert (masks @ finite_losses).std() < 0.5 * (sample_masks() @ finite_losses).std()
    assert np.abs(masks.mean(axis=0) - 0.2).max() < 0.1
    assert np.array_equal(masks[:, ::2], masks[:, 1::2])


def test_select_fold_with_losses_is_unbiased_in_incomplete_round():
    labels, losses = np.arange(70) // 7, np.arange(70.0)
    rngs = map(np.random.default_rng, range(400))
    masks = [
        select_fold(labels, np.arange(70), fold_count=5, rng=rng, losses=losses) for rng in rngs
    ]
    assert np.mean(masks, axis=0).reshape(10, 7).mean(axis=0) == pytest.approx(0.2, abs=0.025)


def test_assign_folds_stratifies_multi_species_groups():
    rng = np.random.default_rng(0)
    labels, groups = rng.integers(10, size=3000), rng.integers(200, size=3000)
    folds = assign_folds(labels, groups, fold_count=5, rng=rng)
    for label in range(10):
        fractions = np.bincount(folds[labels == label], minlength=5) / (labels == label).sum()
        assert np.abs(fractions - 0.2).max() < 0.03


@given(st.lists(st.tuples(*[st.sampled_from(["", "a", "b", "c"])] * 4), min_size=1, max_size=9))
def test_assign_groups_equals_transitive_closure_of_links(photos):
    photos = [("a", "", "", "z"), *photos]
    records = [
        PhotoRecord(Path(), species, observation=observation, observer=observer)
        for species, observation, _, observer in photos
    ]
    thumbnails = [pixel.encode() * 768 for _, _, pixel, _ in photos]
    groups = assign_groups(records, thumbnails, "observer")

    def are_linked(first, second):
        is_same_observation = bool(first[1]) and first[:2] == second[:2]
        has_same_pixel_or_observer = any(first[i] and first[i] == second[i] for i in (2, 3))
        return first is second or is_same_observation or has_same_pixel_or_observer

    adjacency = np.array([[are_linked(first, second) for second in photos] for first in photos])
    assert np.array_equal(groups[:, None] == groups, np.linalg.matrix_power(adjacency, 10))


def group_by_date(dates):
    records = [PhotoRecord(Path(), "a", date=date) for date in dates.split("|")]
    return assign_groups(records, [b""] * len(records), "date").tolist()


def test_assign_groups_links_equal_dates_in_any_format():
    dates = "2024-03-04T10:00|04/03/2024|4.3.24|4 Mar 2024|2024:03:04 11:00:00|45355|31/03/2024||"
    assert group_by_date(dates) == [0] * 6 + [1, 2, 3]
    assert group_by_date("03/04/2024|3/4/24|04/03/2024") == [0, 0, 1]


@pytest.mark.parametrize(
    ("dates", "message"), [("2024-03-04|04/03/2024", "day or month"), ("", "No photo has")]
)
def test_assign_groups_refuses_ambiguous_or_missing_dates(dates, message):
    with pytest.raises(TepalError, match=message):
        group_by_date(dates)


def test_assign_groups_links_unparsable_dates_by_text_and_warns(caplog):
    """This is no error, because valid records have seasons and ranges as their dates."""
    assert group_by_date("spring|1987/1988|spring|2024-03-04|1987/1988") == [0, 1, 0, 2, 1]
    assert "Cannot read 2 dates" in caplog.text and "1987/1988, spring" in caplog.text


def test_assign_groups_parses_roman_months(caplog):
    dates = "2024-06-03|3.VI.2024|3 vi 2024|03-VI-24|2024.VI.3|6.III.2024|3. Juni 2024"
    assert group_by_date(dates) == [0] * 5 + [1, 2]
    assert "1 date" in caplog.text and "3. Juni 2024" in caplog.text

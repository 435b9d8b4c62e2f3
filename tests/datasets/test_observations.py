import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from tepal.datasets.labels import encode_labels
from tepal.datasets.observations import infer_groups, infer_observations
from tepal.datasets.records import PhotoRecord
from tepal.images.exif import CaptureMetadata

NOON = 1_780_315_200.0  # 1 June 2026
METRE = 1 / 111_195  # in degrees of latitude


def infer_record_groups(
    photo_count, vectors=None, *, labels=None, names=None, capture_metadata=None, **options
):
    """Call `infer_groups` with a record for each label and observation name."""
    labels = [0] * photo_count if labels is None else labels
    records = [
        PhotoRecord(Path(), f"species {label}", observation=name)
        for label, name in zip(labels, names or [""] * photo_count, strict=True)
    ]
    capture_metadata = capture_metadata or [CaptureMetadata()] * photo_count
    return infer_groups(records, capture_metadata, vectors, np.arange(photo_count), **options)


def infer_from_metadata(seconds, metres=None, *, start=NOON, cameras=None, **options):
    capture_metadata = [
        CaptureMetadata(
            None if second is None else start + second,
            (45 + METRE * metres[index], 7) if metres else None,
            cameras[index] if cameras else "",
        )
        for index, second in enumerate(seconds)
    ]
    return infer_record_groups(len(seconds), capture_metadata=capture_metadata, **options).tolist()


def infer_from_vectors(vectors, labels, **options):
    return infer_record_groups(len(vectors), vectors, labels=labels, **options)


def create_bursts(
    species_count=6,
    observation_count=5,
    frame_count=4,
    *,
    frame_noise=0.2,
    observation_noise=1.0,
    offset=0.0,
):
    """Return vectors, species labels and observation labels. `offset` increases all cosines."""
    rng = np.random.default_rng(0)
    labels = np.arange(species_count).repeat(observation_count * frame_count)
    observations = np.arange(species_count * observation_count).repeat(frame_count)
    vectors = (
        offset
        + rng.normal(size=(species_count, 128))[labels]
        + observation_noise
        * rng.normal(size=(species_count * observation_count, 128))[observations]
        + frame_noise * rng.normal(size=(len(labels), 128))
    )
    return vectors.astype(np.float16), labels, observations


def test_time_links_consecutive_photos_of_one_species():
    assert infer_from_metadata([0, 400, 30, 60, 410, None]) == [0, 1, 0, 0, 1, 2]
    assert infer_from_metadata([0, 3, 6, 9], labels=[0, 0, 1, 1]) == [0, 0, 1, 1]


def test_distance_separates_photos_taken_seconds_apart():
    assert infer_from_metadata([0, 5, 10, 15], [0, 10, 200, 205]) == [0, 0, 1, 1]


def test_cameras_are_linked_only_through_coordinates():
    assert infer_from_metadata([0, 2, 4, 6], cameras="abab") == [0, 1, 0, 1]
    assert infer_from_metadata([0, 2, 4, 6], [0, 3, 0, 3], cameras="abab") == [0] * 4


def test_stopped_and_unset_clocks_link_nothing():
    assert infer_from_metadata([0] * 4) == [0, 1, 2, 3]
    assert infer_from_metadata([0, 3, 6], start=946_684_810) == [0, 1, 2]  # 1 January 2000
    assert infer_from_metadata([0, 0, 86_400, 86_400], start=NOON + 43_200) == [0, 1, 2, 3]
    groups = infer_from_metadata([0] * 6 + [99, 99], labels=[0, 0, 1, 1, 2, 2, 2, 2])
    assert groups == [0, 1, 2, 3, 4, 5, 6, 6]


@pytest.mark.parametrize("photo_count", [8, 40, 2000])
def test_continuous_session_is_split_into_several_observations(photo_count):
    sizes = np.bincount(infer_from_metadata(5 * np.arange(photo_count)))
    assert 4 <= sizes.max() <= min(max(photo_count // 2, 6), 61)


def test_long_chain_is_split_at_its_largest_gaps():
    seconds = (40 * np.arange(4)[:, None] + 2 * np.arange(6)).ravel()
    groups = np.reshape(infer_from_metadata(seconds), (4, 6))
    assert (groups == groups[:, :1]).all() and groups.max() > 0


def test_explicit_observations_take_precedence():
    assert infer_from_metadata([0, 1, 4, 2], names=["a", "", "b", "a"]) == [0, 0, 1, 0]
    assert infer_from_metadata([0, 9000], names=["a", "a"]) == [0, 0]
    vectors, labels, _ = create_bursts()
    names = ["a", "b", "c", "d"] + [""] * (len(labels) - 4)
    assert infer_from_vectors(vectors, labels, names=names)[:8].tolist() == [0, 1, 2, 3, 4, 4, 4, 4]


@pytest.mark.parametrize("offset", [0, 2, 10])
@pytest.mark.parametrize("has_labels", [True, False])
def test_similarity_finds_bursts_at_any_scale(offset, has_labels):
    vectors, labels, observations = create_bursts(offset=offset)
    assert np.array_equal(infer_from_vectors(vectors, labels if has_labels else None), observations)


@pytest.mark.parametrize("frame_count", [4, 10, 30])
def test_similarity_finds_bursts_when_each_species_has_one_observation(frame_count):
    vectors, labels, observations = create_bursts(observation_count=1, frame_count=frame_count)
    assert np.array_equal(infer_from_vectors(vectors, labels), observations)


@pytest.mark.parametrize("observation_count", [2, 3, 6])
def test_isolated_or_series_links_leave_two_observations_of_a_small_species(observation_count):
    vectors, labels, _ = create_bursts(
        3, observation_count, frame_count=1, frame_noise=0, observation_noise=0.52
    )
    groups = infer_from_vectors(vectors, labels)
    assert all(len(set(groups[labels == label])) > 1 for label in range(3))


@pytest.mark.parametrize("observation_noise", [0.7, 1, 3])
def test_similarity_keeps_independent_photos_apart(observation_noise):
    vectors, labels, observations = create_bursts(
        observation_count=40, frame_count=1, observation_noise=observation_noise
    )
    assert np.array_equal(infer_from_vectors(vectors, labels), observations)


def test_series_are_linked_but_never_cover_a_species():
    vectors, labels, observations = create_bursts(
        frame_count=20, frame_noise=0.56, observation_noise=0.9
    )
    assert np.array_equal(infer_from_vectors(vectors, labels), observations)
    assert infer_from_vectors(vectors, labels, near_identical_only=True).max() > 0.8 * len(labels)
    vectors, labels, _ = create_bursts(observation_count=1, frame_count=50)
    groups = infer_from_vectors(vectors, labels)
    assert all(len(set(groups[labels == label])) > 1 for label in range(6))


def test_distant_coordinates_outweigh_moderate_similarity():
    vectors, labels, observations = create_bursts(frame_noise=0.42)
    capture_metadata = [CaptureMetadata(None, (0, 7))] * len(labels)
    assert np.array_equal(
        infer_from_vectors(vectors, labels, capture_metadata=capture_metadata), observations
    )
    capture_metadata = [
        CaptureMetadata(None, (1000 * METRE * index, 7)) for index in range(len(labels))
    ]
    groups = infer_from_vectors(
        vectors, labels, capture_metadata=capture_metadata, near_identical_only=True
    )
    assert groups.max() > 0.95 * len(labels)


def test_large_species_is_clustered_in_bounded_memory():
    vectors, labels, observations = create_bursts(species_count=2, observation_count=1500)
    order = np.random.default_rng(0).permutation(len(labels))
    tracemalloc.start()
    groups = infer_from_vectors(vectors[order], labels[order])
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 100e6  # one species' full distance matrix would take 144 MB
    assert encode_labels(zip(groups, observations[order], strict=True)).max() == groups.max()
    assert groups.max() + 1 < 1.02 * 3000


def test_degenerate_inputs_give_one_label_for_each_photo():
    assert infer_from_vectors(np.empty((0, 8)), None).tolist() == []
    assert infer_from_vectors(np.ones((1, 8)), None).tolist() == [0]
    assert infer_from_vectors(np.zeros((2, 8)), np.array([0, 3])).tolist() == [0, 1]


def test_subclasses_of_a_species_are_not_bursts():
    """Each label has 4 distant subclasses, whose photos vary in only 16 dimensions."""
    vectors, _, subclasses = create_bursts(4, 6, 20, frame_noise=0, observation_noise=0.7)
    vectors[:, :16] += 1.6 * np.random.default_rng(1).normal(size=(len(vectors), 16))
    groups = infer_from_vectors(vectors, subclasses % 6, near_identical_only=True)
    assert groups.max() > 0.95 * len(vectors)


def test_infer_observations_treats_nan_times_and_positions_as_unknown():
    times = NOON + np.array([0, 10, np.nan, np.nan, 1000, 1010, 2000, 2010])
    positions = np.full((8, 2), np.nan)
    positions[[0, 2, 6]], positions[7] = (45, 7), (45 + 500 * METRE, 7)
    assert infer_observations(times, positions, None).tolist() == [0, 0, 1, 2, 3, 3, 4, 5]

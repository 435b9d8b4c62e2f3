"""Generate long-tailed data with as many species as Pl@ntNet-300K."""

import numpy as np

SPECIES_COUNT, SUBCLASS_COUNT = 1081, 3
IMBALANCE = 2000  # the ratio of the commonest species' probability to the rarest one's


def sample_photo_counts(photo_count, rng, *, min_count=1, imbalance=IMBALANCE):
    """Divide `photo_count` photos among the species, with at least `min_count` for each."""
    weights = np.geomspace(1, imbalance, SPECIES_COUNT)
    remaining_count = photo_count - min_count * SPECIES_COUNT
    return min_count + rng.multinomial(remaining_count, weights / weights.sum())


def generate_vectors(photo_count, width, rng, *, imbalance=IMBALANCE):
    """Return vectors and their labels. Each species has overlapping subclasses."""
    photo_counts = sample_photo_counts(photo_count, rng, min_count=10, imbalance=imbalance)
    labels = np.arange(SPECIES_COUNT).repeat(photo_counts)
    species_means = rng.normal(size=(SPECIES_COUNT, 1, width))
    means = species_means + 0.5 * rng.normal(size=(SPECIES_COUNT, SUBCLASS_COUNT, width))
    vectors = rng.standard_normal((photo_count, width), np.float32)
    vectors += means.astype(np.float32)[labels, rng.integers(SUBCLASS_COUNT, size=photo_count)]
    vectors *= np.arange(1, width + 1, dtype=np.float32) ** -0.5
    return vectors, labels

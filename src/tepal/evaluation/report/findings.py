"""Compute the report's statistics of each species, and its subclasses (visual clusters)."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tepal.calibration.exemplars import ExemplarIndex
from tepal.datasets.labels import group_by_label
from tepal.datasets.taxonomy.hierarchy import Taxonomy
from tepal.evaluation.metrics import assign_frequency_bands
from tepal.evaluation.predictions import Predictions
from tepal.heads.cross_validation import SUBCLASS_PENALTIES
from tepal.heads.kmeans import cluster_species
from tepal.heads.subclasses import SubclassAssignment, select_by_inertia

MIN_TRAINING_PHOTOS = 4  # a species with fewer needs more photos even if it has no mistake
PRIOR_PHOTO_COUNT = 2  # the weight of the error rate of species with similar training counts


@dataclass(frozen=True)
class SpeciesSummary:
    label: int
    name: str
    common_name: str
    synonyms: tuple[str, ...]
    family: str
    training_count: int
    scored_count: int
    correct_count: int
    confused_with: str  # the most frequent wrong prediction, or ""
    photo_need: float  # the estimated error rate, or 0 with enough photos and no mistake

    @property
    def accuracy(self) -> float:
        return self.correct_count / self.scored_count


def summarize_species(
    taxonomy: Taxonomy, photo_counts: dict[str, int], predictions: Predictions
) -> list[SpeciesSummary]:
    """Return a summary of each species in `photo_counts`, the model's training photos."""
    names, training_counts = list(photo_counts), np.array(list(photo_counts.values()))
    scored_counts = np.bincount(predictions.labels, minlength=len(names))
    error_counts = np.bincount(predictions.labels[~predictions.is_correct], minlength=len(names))
    bands = assign_frequency_bands(photo_counts)
    band_rates = (np.bincount(bands, error_counts) + 0.5) / (np.bincount(bands, scored_counts) + 1)
    prior_counts = PRIOR_PHOTO_COUNT * band_rates[bands]
    photo_needs = (error_counts + prior_counts) / (scored_counts + PRIOR_PHOTO_COUNT)
    photo_needs *= (error_counts > 0) | (training_counts < MIN_TRAINING_PHOTOS)
    confusions = reversed(count_confusions(predictions).most_common())
    confused_with = {label: names[predicted_label] for (label, predicted_label), _ in confusions}
    return [
        SpeciesSummary(
            label=label,
            name=name,
            common_name=taxonomy.common_names[label],
            synonyms=taxonomy.synonyms[label],
            family=taxonomy.family[label],
            training_count=photo_counts[name],
            scored_count=int(scored_counts[label]),
            correct_count=int(scored_counts[label] - error_counts[label]),
            confused_with=confused_with.get(label, ""),
            photo_need=float(photo_needs[label]),
        )
        for label, name in enumerate(names)
    ]


def count_confusions(predictions: Predictions) -> Counter[tuple[int, int]]:
    """Count the mistakes by label and predicted label."""
    pairs = zip(predictions.labels.tolist(), predictions.predicted_labels.tolist(), strict=True)
    return Counter(pair for pair in pairs if pair[0] != pair[1])


def group_by_subclass(exemplars: ExemplarIndex) -> list[dict[int, NDArray[np.intp]]]:
    """Return for each species the indices of each subclass's `exemplars`, the most typical first.

    A head that gains nothing from subclasses has none. They are then clustered here, for display.
    """
    # Exemplars are the training photos that a model stores, and signatures are their embeddings.
    vectors = exemplars.quantized_signatures * exemplars.scales[:, None]
    indices_by_species, subclasses = group_by_label(exemplars.species), exemplars.subclasses.copy()
    if not subclasses.any():
        clusters = cluster_species(vectors, indices_by_species, seed=0)
        count_mask = select_by_inertia(indices_by_species, clusters, min(SUBCLASS_PENALTIES))
        assignment = SubclassAssignment.from_clusters(
            indices_by_species, clusters.labels, count_mask
        )
        species = assignment.subclass_species
        for subclass, indices in enumerate(assignment.photo_indices):
            subclasses[indices] = subclass - np.searchsorted(species, species[subclass])

    def sort_by_typicality(indices: NDArray[np.intp]) -> NDArray[np.intp]:
        return indices[np.argsort(-vectors[indices] @ vectors[indices].mean(axis=0), kind="stable")]

    return [
        {
            subclass: sort_by_typicality(indices[subclasses[indices] == subclass])
            for subclass in np.unique(subclasses[indices]).tolist()
        }
        for indices in indices_by_species
    ]

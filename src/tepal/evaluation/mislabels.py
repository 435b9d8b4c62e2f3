"""Find photos that a head, fitted without them, confidently assigns to another species."""

from collections.abc import Iterator
from math import ceil

import numpy as np
from numpy.typing import NDArray

from tepal.calibration.calibrator_fitter import CalibratorFitter
from tepal.calibration.exemplars import ExemplarIndex, count_exemplars_per_species
from tepal.calibration.mislabels import find_excluded_mislabels, find_mislabels
from tepal.calibration.precision import DEFAULT_PRECISION
from tepal.datasets.labels import group_by_label
from tepal.datasets.splits import assign_folds
from tepal.datasets.taxonomy.hierarchy import Taxonomy
from tepal.heads.cross_validation import fit_prototype_head
from tepal.heads.fitter import HeadFitter
from tepal.heads.folds import FOLD_COUNT
from tepal.heads.subclass_head import SCORING_BLOCK_SIZE
from tepal.heads.temperature import compute_log_softmax
from tepal.utils.arrays import Float32Array, IndexArray


def find_suspected_mislabels(
    vectors: NDArray[np.float16],
    labels: IndexArray,
    groups: IndexArray,
    taxonomy: Taxonomy | None = None,
    *,
    fit_count: int | None = None,
) -> list[tuple[int, int, float]]:
    """Return each such photo's index, predicted label and probability. No fold splits `groups`.

    The head, folds and calibration are those of `train` with default options, so the result
    contains the model's suspected mislabels. Without `taxonomy`, no species share a genus.
    Photos from the index `fit_count` on have conflicting labels, and are only scored.
    """
    fit_count = len(labels) if fit_count is None else fit_count
    all_vectors, all_labels = vectors, labels
    vectors, labels, groups = vectors[:fit_count], labels[:fit_count], groups[:fit_count]
    indices_by_species = group_by_label(labels)
    taxonomy = taxonomy or Taxonomy.from_names(list(map(str, range(len(indices_by_species)))))
    genera = taxonomy.taxon_indices["genus"]
    fit = fit_prototype_head(vectors, labels, groups, genera=genera, subclasses=True, seed=0)
    fit_result = fit.to_fit_result()
    excluded_suspects = find_excluded_mislabels(
        fit_result.classifier, all_vectors, all_labels, fit_count
    )
    if (validation := fit.validation) is None:
        return excluded_suspects

    def iterate_log_probabilities() -> Iterator[tuple[IndexArray, Float32Array]]:
        yield fit.validation_indices, validation.log_probabilities
        # Those are only a sample of a large collection. A fold with other photos is fitted again.
        folds = assign_folds(labels, groups, fold_count=FOLD_COUNT, rng=np.random.default_rng(0))
        remaining = np.setdiff1d(np.flatnonzero(folds >= 0), fit.validation_indices)
        for fold in np.unique(folds[remaining]):
            train_indices = [indices[folds[indices] != fold] for indices in indices_by_species]
            head = HeadFitter(vectors, train_indices, genera=genera, seed=0).fit_head(fit.config)
            held_out = remaining[folds[remaining] == fold]
            for block in np.array_split(held_out, ceil(len(held_out) / SCORING_BLOCK_SIZE)):
                scores = head.compute_scores(vectors[block])
                yield block, compute_log_softmax(scores, validation.temperature)

    suspect_indices, suspect_scores = [], []
    for block, log_probabilities in iterate_log_probabilities():
        rows = [row for row, _, _ in find_mislabels(log_probabilities, labels[block])]
        suspect_indices += block[rows].tolist()
        suspect_scores += list(log_probabilities[rows])

    # Of the exemplars (reference photos), only the signatures (embeddings) and species matter, so
    # the rest are placeholders.
    max_count = count_exemplars_per_species(labels)
    indices = np.concatenate([indices[:max_count] for indices in indices_by_species])
    subclasses, hashes = np.zeros_like(indices), [bytes(1)] * len(indices)
    probabilities = CalibratorFitter(
        signatures=vectors,
        labels=labels,
        groups=groups,
        fit_result=fit_result,
        taxonomy=taxonomy,
        exemplars=ExemplarIndex.from_signatures(
            vectors[indices], labels[indices], subclasses, hashes
        ),
        exemplar_indices=indices,
        precision=DEFAULT_PRECISION,
    ).confirm_mislabels(np.array(suspect_indices, np.intp), np.array(suspect_scores))
    return [
        (suspect_indices[i], int(suspect_scores[i].argmax()), float(probabilities[i]))
        for i in np.flatnonzero(probabilities)
    ] + excluded_suspects

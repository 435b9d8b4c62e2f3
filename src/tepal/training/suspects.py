"""Report the wrong labels that training finds."""

from dataclasses import replace

import numpy as np

from tepal.calibration.components import Calibration
from tepal.calibration.exemplars import ExemplarIndex
from tepal.calibration.mislabels import SuspectedMislabel, find_excluded_mislabels
from tepal.calibration.pipeline import MAX_SUSPECTED_MISLABELS
from tepal.features.training_set import TrainingSet
from tepal.heads.classifier import Classifier
from tepal.heads.fit_result import FitResult
from tepal.utils.arrays import IndexArray
from tepal.utils.logging import logger


def warn_about_label_noise(fit: FitResult, command: str) -> None:
    """Log if the held-out photos of `fit` contradict many labels, which `command` lists."""
    if fit.validation and (noise := fit.validation.label_noise):
        logger.warning(
            "Held-out photos contradict about %.0f%% of the labels, so the model names fewer "
            "photos than it could. To list the clearest cases: %s",
            100 * noise.rate,
            command,
        )


def add_excluded_suspects(
    calibration: Calibration,
    exemplar_indices: IndexArray,
    training_set: TrainingSet,
    classifier: Classifier,
) -> tuple[Calibration, IndexArray]:
    """Add the excluded copies whose label `classifier` contradicts to the suspected mislabels.

    A suspect and the files equal to it become exemplars, by which a report names them. The
    returned exemplar indices refer to `training_set.unfiltered`.
    """
    photos, start, exemplars = (
        training_set.unfiltered,
        len(training_set.records),
        calibration.exemplars,
    )
    assert photos and exemplars
    vectors, labels, hashes = photos.vectors, photos.labels, photos.file_hashes
    suspects = [
        (int(exemplar_indices[index]), species, probability)
        for index, species, probability in calibration.suspected_mislabels
    ]
    suspects += find_excluded_mislabels(classifier, vectors, labels, start)
    suspects = sorted(suspects, key=lambda suspect: -suspect[2])[:MAX_SUSPECTED_MISLABELS]
    suspect_hashes = {hashes[index] for index, _, _ in suspects}
    copies = [index for index in range(start, len(hashes)) if hashes[index] in suspect_hashes]
    subclasses = [
        classifier.head.find_best_subclasses(vectors[[index]], labels[index]) for index in copies
    ]
    indices = np.concatenate([exemplar_indices, np.array(copies, np.intp)])
    order = np.argsort(labels[indices], kind="stable")
    indices = indices[order]
    exemplars = ExemplarIndex.from_signatures(
        vectors[indices],
        labels[indices],
        np.concatenate([exemplars.subclasses, *subclasses])[order],
        [hashes[index] for index in indices],
    )
    positions = {index: position for position, index in enumerate(indices.tolist())}
    mislabels = tuple(
        SuspectedMislabel(positions[index], species, probability)
        for index, species, probability in suspects
    )
    return replace(calibration, exemplars=exemplars, suspected_mislabels=mislabels), indices

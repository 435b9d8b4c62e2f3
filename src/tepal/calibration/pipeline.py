"""Fit all components of a model's `Calibration`, in the same way for every method."""

from collections.abc import Container

import numpy as np

from tepal.calibration.background import BackgroundSet
from tepal.calibration.calibrator_fitter import CalibratorFitter
from tepal.calibration.components import Calibration
from tepal.calibration.conformal import ConformalPredictor
from tepal.calibration.exemplars import select_exemplars
from tepal.calibration.fusion import fit_fusion
from tepal.calibration.geographic_prior import fit_geographic_prior
from tepal.calibration.mislabels import SuspectedMislabel, find_mislabels
from tepal.datasets.taxonomy.hierarchy import Taxonomy
from tepal.features.training_set import TrainingSet
from tepal.heads.fit_result import FitResult
from tepal.utils.arrays import IndexArray

MAX_SUSPECTED_MISLABELS = 1000


def fit_calibration(
    training_set: TrainingSet,
    fit_result: FitResult,
    taxonomy: Taxonomy,
    preferred_ids: Container[str],
    *,
    precision: float,
    background: BackgroundSet | None,
) -> tuple[Calibration, IndexArray]:
    """Return the calibration, and the indices of its exemplars (the training photos it stores).

    `preferred_ids` are photos to favour as exemplars. `background` has photos of other plants.
    """
    validation, validation_indices = fit_result.validation, fit_result.validation_indices
    errors = find_mislabels(validation.log_probabilities, validation.labels) if validation else []
    errors = errors[:MAX_SUSPECTED_MISLABELS]
    error_rows = [row for row, _, _ in errors]
    error_indices = validation_indices[error_rows]
    exemplars, exemplar_indices = select_exemplars(
        training_set, fit_result.head, preferred_ids, required=error_indices
    )
    fitter = CalibratorFitter(
        signatures=training_set.vectors,  # the embeddings
        labels=training_set.labels,
        groups=training_set.groups,
        fit_result=fit_result,
        taxonomy=taxonomy,
        exemplars=exemplars,
        exemplar_indices=exemplar_indices,
        precision=precision,
        background=background,
    )
    rejection = None if fitter.calibrator else fitter.fit_rejection()
    if validation is None:
        return Calibration(exemplars=exemplars, rejection=rejection), exemplar_indices
    log_probabilities, photo_counts = validation.log_probabilities, np.bincount(training_set.labels)
    probabilities = fitter.confirm_mislabels(error_indices, log_probabilities[error_rows])
    positions = np.searchsorted(exemplar_indices, error_indices).tolist()
    mislabels = (
        SuspectedMislabel(positions[i], errors[i][1], float(probabilities[i]))
        for i in np.argsort(-probabilities, kind="stable")
        if probabilities[i]
    )
    calibration = Calibration(
        exemplars=exemplars,
        calibrator=fitter.calibrator,
        rejection=rejection,
        conformal=ConformalPredictor.fit(log_probabilities, validation.labels, photo_counts),
        fusion=fit_fusion(training_set, validation_indices, log_probabilities),
        geographic_prior=fit_geographic_prior(training_set, validation_indices, log_probabilities),
        suspected_mislabels=tuple(mislabels),
    )
    return calibration, exemplar_indices

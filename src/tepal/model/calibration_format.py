"""Convert a model's `Calibration` to and from its manifest entry, tensors and exemplars file.

Exemplars are stored training photos, and signatures are their embeddings. Familiarity measures
whether the model has a photo's taxon, and the background is photos of other plants.
"""

from pathlib import Path

from safetensors.numpy import load

from tepal.calibration.background import BackgroundDetector
from tepal.calibration.calibrator import Calibrator
from tepal.calibration.components import Calibration
from tepal.calibration.confidence import ConfidenceModel, LinearModel
from tepal.calibration.conformal import ConformalPredictor
from tepal.calibration.exemplars import ExemplarIndex
from tepal.calibration.familiarity import FamiliarityThresholds
from tepal.calibration.fusion import Fusion
from tepal.calibration.geographic_prior import GeographicPrior
from tepal.calibration.mislabels import SuspectedMislabel
from tepal.calibration.thresholds import CalibrationSamples
from tepal.model.manifest import (
    CalibrationEntry,
    CalibratorEntry,
    ConfidenceModelEntry,
    FamiliarityEntry,
    FusionEntry,
)
from tepal.utils.stored_files import StoredFile, Tensors


def serialize_calibration(
    calibration: Calibration,
) -> tuple[CalibrationEntry | None, Tensors, StoredFile | None]:
    """Return the entry of `calibration`, its tensors for the head's file, and its exemplars."""
    if not calibration.exemplars:
        return None, {}, None
    exemplars_file = _serialize_exemplars(calibration.exemplars)
    calibrator_entry = rejection_entry = None
    tensors: Tensors = {}
    if calibration.calibrator:
        calibrator_entry, tensors = _serialize_calibrator(calibration.calibrator)
    if prior := calibration.geographic_prior:
        tensors["place.counts"] = prior.counts
    if conformal := calibration.conformal:
        tensors["coverage.logs"] = conformal.log_probabilities
        tensors["coverage.misses"] = conformal.miss_rates
    if rejection := calibration.rejection:
        rejection_entry = FamiliarityEntry(
            rejection.similarity_moments,
            rejection.margin_moments,
            rejection.thresholds,
            rejection.use_relative_scores,
        )
    fusion = calibration.fusion
    entry = CalibrationEntry(
        exemplars_file=exemplars_file.name,
        calibrator=calibrator_entry,
        rejection=rejection_entry,
        fusion=FusionEntry(fusion.correlation, fusion.duplicate_similarity, fusion.organ_weights),
        geographic_bandwidth=prior.bandwidth if prior else None,
        suspected_mislabels=list(calibration.suspected_mislabels),
    )
    return entry, tensors, exemplars_file


def deserialize_calibration(
    entry: CalibrationEntry | None, tensors: Tensors, directory: Path, species_count: int
) -> Calibration:
    """Invert `serialize_calibration` for the model in `directory`."""
    if entry is None:
        return Calibration()
    exemplars = _deserialize_exemplars(StoredFile.from_directory(directory, entry.exemplars_file))
    if exemplars.species[-1] != species_count - 1:
        raise ValueError("its examples do not match the head")
    conformal = prior = rejection = None
    if "coverage.logs" in tensors:
        conformal = ConformalPredictor(tensors["coverage.logs"], tensors["coverage.misses"])
    if entry.geographic_bandwidth:
        prior = GeographicPrior(tensors["place.counts"], species_count, entry.geographic_bandwidth)
    if entry.rejection:
        rejection = FamiliarityThresholds(
            entry.rejection.similarity_moments,
            entry.rejection.margin_moments,
            entry.rejection.thresholds,
            entry.rejection.use_relative_scores,
        )
    fusion = entry.fusion
    return Calibration(
        exemplars=exemplars,
        calibrator=_deserialize_calibrator(entry.calibrator, tensors) if entry.calibrator else None,
        rejection=rejection,
        conformal=conformal,
        fusion=Fusion(fusion.correlation, fusion.duplicate_similarity, fusion.organ_weights),
        geographic_prior=prior,
        suspected_mislabels=tuple(map(SuspectedMislabel._make, entry.suspected_mislabels)),
    )


def _serialize_exemplars(exemplars: ExemplarIndex) -> StoredFile:
    tensors: Tensors = {
        "codes": exemplars.quantized_signatures,
        "steps": exemplars.scales,
        "species": exemplars.species,
        "looks": exemplars.subclasses,
        "hashes": exemplars.hashes,
    }
    return StoredFile.from_tensors(tensors, stem="examples")


def _deserialize_exemplars(file: StoredFile) -> ExemplarIndex:
    tensors = load(file.read())
    return ExemplarIndex(
        quantized_signatures=tensors["codes"],
        scales=tensors["steps"],
        species=tensors["species"],
        subclasses=tensors["looks"],
        hashes=tensors["hashes"],
    )


def _serialize_calibrator(calibrator: Calibrator) -> tuple[CalibratorEntry, Tensors]:
    models = {
        rank: ConfidenceModelEntry(
            model.familiarity,
            model.accuracy,
            model.outlier_similarity,
            model.outlier_slope,
            model.scaling,
        )
        for rank, model in calibrator.models.items()
    }
    tensors: Tensors = {
        "trials.confidences": calibrator.samples.confidences,
        "trials.correct": calibrator.samples.correct,
        "trials.weights": calibrator.samples.weights,
        "trials.assumed_errors": calibrator.samples.assumed_errors,
        "photo_counts": calibrator.photo_counts,
    }
    if calibrator.background:
        tensors["background.direction"] = calibrator.background.direction
    return CalibratorEntry(models, calibrator.precision, calibrator.use_relative_scores), tensors


def _deserialize_calibrator(entry: CalibratorEntry, tensors: Tensors) -> Calibrator:
    models = {
        rank: ConfidenceModel(
            LinearModel(*model.familiarity),
            LinearModel(*model.accuracy),
            model.outlier_similarity,
            model.outlier_slope,
            model.scaling,
        )
        for rank, model in entry.models.items()
    }
    direction = tensors.get("background.direction")
    return Calibrator(
        models=models,
        samples=CalibrationSamples(
            confidences=tensors["trials.confidences"],
            correct=tensors["trials.correct"],
            weights=tensors["trials.weights"],
            assumed_errors=tensors["trials.assumed_errors"],
        ),
        photo_counts=tensors["photo_counts"],
        precision=entry.precision,
        use_relative_scores=entry.use_relative_scores,
        background=None if direction is None else BackgroundDetector(direction),
    )

"""Identify photos: encode, classify, group by observation (one plant) and decide."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import batched, chain, groupby, islice, tee
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from tepal.calibration.calibrator import MIN_CALIBRATION_PHOTOS
from tepal.calibration.components import Calibration
from tepal.calibration.decisions import EXCLUDED_LOG_PROBABILITY, DecisionPolicy, PhotoPrediction
from tepal.calibration.fusion import MAX_OBSERVATION_PHOTOS
from tepal.calibration.precision import check_precision
from tepal.datasets.checklist import Checklist, match_checklist
from tepal.datasets.domains import get_domain
from tepal.datasets.readers.columns import Columns
from tepal.features.encoder import EncodedPhoto, Encoder
from tepal.features.signatures import compute_signatures
from tepal.images.coordinates import Coordinates, require_coordinates
from tepal.model.identification import Candidate, Identification, Neighbour, Why
from tepal.model.inputs import InferenceInput, read_inputs
from tepal.model.parts import ModelParts
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger

BATCH_SIZE = 64
NEIGHBOUR_COUNT = 4


class PredictionOptions(TypedDict, total=False):
    """The keyword arguments of `Model.identify`. `Predictor` has their defaults."""

    top: int
    organ: str | Sequence[str] | None
    together: bool
    reject: bool
    precision: float | None
    coverage: float | None
    checklist: Checklist | None
    at: Coordinates | None
    why: bool
    columns: Columns | None


class ScoredInput(NamedTuple):
    """An input with its `prediction`, or with an `error` if it is unreadable."""

    input: InferenceInput
    name: str
    error: str | None
    prediction: PhotoPrediction | None


@dataclass
class Predictor:
    """Identifies photos with one model and one set of validated `PredictionOptions`."""

    parts: ModelParts  # the model's stored components
    encoder: Encoder
    _: KW_ONLY
    top: int = 5
    organ: str | Sequence[str] | None = None
    together: bool = False
    reject: bool = True
    precision: float | None = None
    coverage: float | None = None
    checklist: Checklist | None = None
    at: Coordinates | None = None
    why: bool = False
    columns: Columns | None = None

    def __post_init__(self) -> None:
        calibration = self.calibration = self.parts.calibration
        self.species = self.parts.taxonomy.species
        if self.organ is not None and not isinstance(self.organ, str):
            self.organ = list(self.organ)
        if self.at is not None:
            self.at = require_coordinates(self.at)
        if self.top < 1:
            raise TepalError(f"top must be at least 1, not {self.top}.")
        if self.why and not calibration.exemplars:
            raise TepalError("This model stores no training photos to explain by. Train again.")
        self.short_list_threshold = None
        if self.coverage is not None:
            self.short_list_threshold = get_min_log_probability(calibration, self.coverage)
        allowed = (
            None if self.checklist is None else match_checklist(self.checklist, self.parts.taxonomy)
        )
        if self.precision is not None:
            check_precision(self.precision)
            if not calibration.calibrator:
                reason = explain_missing_calibration(calibration)
                raise TepalError(f"This model cannot take a precision: {reason}.")
        self.policy = DecisionPolicy(
            calibration, self.parts.taxonomy, allowed, self.reject, self.precision
        )

    def predict(self, photos: Any) -> Iterator[Identification]:
        """Yield one result for each observation in `photos`, in constant memory."""
        self.warn_about_options()
        read_xml = self.together or bool(self.parts.domains.classifiers)
        inputs, inputs_to_encode = tee(
            read_inputs(photos, self.organ, self.columns or {}, read_xml=read_xml)
        )
        encoded_photos = self.encoder.encode(
            (photo_input.photo for photo_input in inputs_to_encode),
            read_coordinates=bool(self.calibration.geographic_prior) and not self.at,
        )
        batches = batched(zip(encoded_photos, inputs, strict=True), BATCH_SIZE)
        scored_inputs = chain.from_iterable(map(self.score_batch, batches))
        for _, observation in groupby(
            scored_inputs, lambda scored: self.together or scored.input.observation_key
        ):
            yield self.build_identification(list(islice(observation, MAX_OBSERVATION_PHOTOS + 1)))

    def score_batch(
        self, batch: Sequence[tuple[EncodedPhoto, InferenceInput]]
    ) -> Iterator[ScoredInput]:
        """Apply the classifiers to the readable photos of `batch`, and yield all in order."""
        vectors = np.array([photo.vector for photo, _ in batch if photo.vector is not None])
        organs = [photo_input.organ for photo, photo_input in batch if photo.vector is not None]
        outputs: Iterator[tuple[Any, Any]] = iter(())
        if organs:
            log_probabilities = self.parts.compute_log_probabilities(vectors, organs)
            # A signature is the embedding, reduced in dimension if it is very wide.
            outputs = zip(log_probabilities, compute_signatures(vectors), strict=True)
        for photo, photo_input in batch:
            prediction = None
            if photo.vector is not None:
                coordinates = self.at or photo_input.coordinates or photo.coordinates
                prediction = PhotoPrediction(*next(outputs), photo_input.organ, coordinates)
            yield ScoredInput(photo_input._replace(photo=b""), photo.name, photo.error, prediction)

    def build_identification(
        self, photos: list[ScoredInput], top: int | None = None
    ) -> Identification:
        """Fuse the `photos` of one observation. `top` overrides the number of candidates."""
        if len(photos) > MAX_OBSERVATION_PHOTOS:
            raise TepalError(
                f"One plant can have {MAX_OBSERVATION_PHOTOS:,} photos, but that of "
                f"{photos[0].name} has more. Give each plant its own observation in a table."
            )
        observation_names = {photo.input.observation for photo in photos}
        observation = (observation_names.pop() or None) if len(observation_names) == 1 else None
        readable = [(photo.name, photo.prediction) for photo in photos if photo.prediction]
        skipped = tuple((photo.name, photo.error or "") for photo in photos if not photo.prediction)
        if not readable:
            names, errors = zip(*skipped, strict=True)
            return Identification(
                names, None, error=errors[0], observation=observation, skipped=skipped
            )
        decision = self.policy.decide([prediction for _, prediction in readable])
        scores = decision.log_probabilities
        ranking = np.argsort(-scores, kind="stable")
        ranking = ranking[: np.count_nonzero(scores > EXCLUDED_LOG_PROBABILITY / 2)]
        short_list = None
        if self.short_list_threshold is not None:
            short_list_indices = ranking[scores[ranking] >= self.short_list_threshold]
            short_list = self._list_candidates(scores, short_list_indices)
        return Identification(
            tuple(name for name, _ in readable),
            decision.answer,
            self._list_candidates(scores, ranking[: top or self.top]),
            confidence=decision.confidence,
            unknown_score=decision.unknown_score,
            unknown_reason=decision.unknown_reason,
            outlier_index=decision.outlier_index,
            observation=observation,
            short_list=short_list,
            why=tuple(self.explain(*photo, ranking[0]) for photo in readable) if self.why else None,
            skipped=skipped or None,
        )

    def explain(
        self, name: str, prediction: PhotoPrediction, species: int, *, as_examples: bool = False
    ) -> Why:
        """Return a photo's best subclass (cluster, or look) of `species`, and nearest exemplars.

        Those are stored training photos. With `as_examples`, they are among the calibration's
        `example_indices`, and of that subclass if it has any.
        """
        exemplars, head = self.calibration.exemplars, self.parts.classifier.head
        assert exemplars
        subclass = int(head.find_best_subclasses(prediction.signature[None], species)[0])
        species_slice = exemplars.get_species_slice(species)
        subclasses = exemplars.subclasses[species_slice]
        [similarities] = exemplars.compute_similarities(prediction.signature[None], species_slice)
        ranking = np.argsort(-similarities, kind="stable")
        if as_examples:
            example_indices = self.calibration.example_indices[species]
            ranking = ranking[np.isin(species_slice.start + ranking, example_indices)]
            if subclass in subclasses[ranking]:
                ranking = ranking[subclasses[ranking] == subclass]
        neighbours = []
        for index in ranking[:NEIGHBOUR_COUNT]:
            photo_id = exemplars.get_photo_id(species_slice.start + index)
            picture = self.parts.stored_and_private_pictures.get(photo_id)
            neighbour = Neighbour(
                id=photo_id,
                species=self.species[species],
                look=int(subclasses[index]) + 1,
                similarity=min(float(similarities[index]), 1),
                credit=picture.credit if picture else "",
                file=self.parts.get_photo_path(photo_id, self.species[species]),
            )
            neighbours.append(neighbour)
        subclass_count = int((head.subclass_species == species).sum())
        return Why(name, subclass + 1, subclass_count, tuple(neighbours))

    def warn_about_options(self) -> None:
        """Log the options that this model cannot use, and whether it is uncalibrated."""
        # A domain is a kind of photo, such as flowers, that may have its own classifier.
        domains, organ, calibration = self.parts.domains, self.organ, self.calibration
        has_one_organ = isinstance(organ, str) and organ and not self.together
        if has_one_organ and get_domain(str(organ), domains.routing) not in domains.classifiers:
            logger.warning("The model has no classifier for %r, so its general one is used.", organ)
        if self.at and not calibration.geographic_prior:
            logger.warning(
                "The coordinates are not used: in training they were missing or no help."
            )
        if not calibration.calibrator:
            logger.warning(
                "This model %s: %s.",
                "has no calibrated confidence"
                if calibration.rejection
                else "always names a species",
                explain_missing_calibration(calibration),
            )

    def _list_candidates(
        self, log_probabilities: NDArray[np.float32], indices: NDArray[np.intp]
    ) -> tuple[Candidate, ...]:
        common_names, synonyms = self.parts.taxonomy.common_names, self.parts.taxonomy.synonyms
        probabilities = np.exp(log_probabilities[indices]).tolist()
        return tuple(
            Candidate(
                self.species[label], probability, common_names[label] or None, synonyms[label]
            )
            for label, probability in zip(indices.tolist(), probabilities, strict=True)
        )


def get_min_log_probability(calibration: Calibration, coverage: float) -> float:
    """Return the log-probability from which a species is on a short list with `coverage`."""
    if not 0 < coverage < 1:
        raise TepalError(f"coverage must lie between 0 and 1, as 0.95 does, not {coverage}.")
    if not calibration.conformal:
        reason = explain_missing_calibration(calibration)
        raise TepalError(f"This model cannot calibrate a coverage: {reason}.")
    return calibration.conformal.get_min_log_probability(coverage)


def explain_missing_calibration(calibration: Calibration) -> str:
    """Return why a model has no calibrator, and the fix, for the end of a message."""
    validation_count = len(calibration.conformal.log_probabilities) if calibration.conformal else 0
    if calibration.exemplars and validation_count < MIN_CALIBRATION_PHOTOS:
        return "it had too few photos to hold out. Train on more"
    return "an earlier Tepal trained it. Train again"

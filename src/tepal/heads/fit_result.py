"""The result of fitting a head."""

from dataclasses import dataclass, field
from typing import Any

from tepal.heads.base import Head
from tepal.heads.classifier import Classifier, DomainClassifiers
from tepal.heads.temperature import DEFAULT_TEMPERATURE
from tepal.heads.validation import MIN_VALIDATION_PHOTOS, ValidationResult
from tepal.utils.arrays import Float32Array, IndexArray
from tepal.utils.logging import logger


@dataclass(frozen=True)
class FitResult:
    """The heads that a method has fitted to its encoder's vectors, with their validation."""

    head: Head
    validation: ValidationResult | None  # None if no photo could be held out
    validation_indices: IndexArray  # in the training set, of each row of `validation`
    settings: dict[str, Any]  # for the model's manifest.json
    domains: DomainClassifiers = field(default_factory=DomainClassifiers)  # by photo type
    curves: list[dict[str, float]] = field(default_factory=list)  # the metrics of each epoch
    # The validation scores from heads fitted without each photo's species, if those differ.
    leave_species_out_scores: Float32Array | None = None
    # Whether the cosine to the nearest training photo is too noisy to detect unknown species.
    has_noisy_vectors: bool = False

    def warn_if_uncalibrated(self, message_prefix: str) -> None:
        if self.validation is None:
            logger.warning(
                "%s probabilities are not calibrated: that takes two observations of a species, "
                "and one of them held out.",
                message_prefix,
            )
        elif self.validation.estimate.photos < MIN_VALIDATION_PHOTOS:
            logger.warning(
                "%s probabilities, thresholds and estimate are rough: few photos were held out.",
                message_prefix,
            )

    @property
    def classifier(self) -> Classifier:
        if self.validation is None:
            return Classifier(self.head, DEFAULT_TEMPERATURE, None)
        return Classifier(self.head, self.validation.temperature, self.validation.estimate)

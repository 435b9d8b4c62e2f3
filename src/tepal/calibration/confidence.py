"""The probability that the top taxon of one rank is correct, allowing for unknown species."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from tepal.calibration.features import ConfidenceFeatures
from tepal.calibration.logistic import compute_logit, compute_sigmoid, fit_logistic
from tepal.utils.arrays import BoolArray, FloatArray

# For the fields of `ConfidenceFeatures`, with similarities in standard deviations.
FAMILIARITY_PRIOR = (1.0, 0.0, 0.0, 0.0, 1.0)
ACCURACY_PRIOR = (0.0, 1.5, 0.0, 0.0, 0.0)
OUTLIER_DEVIATIONS = 3.0
OUTLIER_SLOPE = 4.0  # logits per standard deviation
MIN_DEVIATION = 1e-6
MIN_SCALED_LOGIT = 0.0  # lower confidences are never named, and are excluded from the scaling
MAX_ODDS_GAIN = 4.0  # of the accuracy over the taxon's probability among the model's species


class LinearModel(NamedTuple):
    """The logit of a probability, from `ConfidenceFeatures`."""

    coefficients: list[float]
    intercept: float

    @classmethod
    def fit(
        cls,
        features: ConfidenceFeatures,
        targets: BoolArray,
        weights: FloatArray,
        prior_means: tuple[float, ...],
    ) -> Self:
        """Fit to `targets`, starting from `prior_means`. A weight of 0 excludes a sample."""
        design = features.to_design_matrix()
        deviation = max(float(features.similarity.std()), MIN_DEVIATION)
        scales = np.array([deviation, 1, deviation, 1, 1])
        centre = np.average(design, axis=0, weights=weights)
        z_scores = (design - centre) / scales
        coefficients, intercept = fit_logistic(z_scores, targets, weights, np.array(prior_means))
        coefficients = coefficients / scales
        return cls(coefficients.tolist(), intercept - float(centre @ coefficients))

    def compute_logits(self, features: ConfidenceFeatures) -> FloatArray:
        return features.to_design_matrix() @ np.array(self.coefficients) + self.intercept


class ConfidenceEstimate(NamedTuple):
    """Probabilities, with one value for each observation (the photos of one plant)."""

    confidence: FloatArray  # that the top taxon is correct
    familiarity: FloatArray  # that the model has the true taxon
    accuracy: FloatArray  # that the top taxon is correct, given that

    @property
    def is_unfamiliar(self) -> BoolArray:
        """Whether a wrong answer is more likely due to a missing taxon than to a confusion."""
        return 1 - self.familiarity > self.familiarity * (1 - self.accuracy)


@dataclass(frozen=True)
class ConfidenceModel:
    """P(correct) = P(the model has the true taxon) × P(the top taxon is correct, given that).

    The first has an outlier factor, which falls to 0 below the range of known species'
    similarities. The samples lack such outliers if the model's species are few and far apart.
    """

    familiarity: LinearModel
    accuracy: LinearModel
    outlier_similarity: float  # where the outlier factor is 0.5
    outlier_slope: float
    scaling: tuple[float, float] = (1.0, 0.0)  # the slope and intercept for the product's logit

    @classmethod
    def fit(
        cls,
        features: ConfidenceFeatures,
        is_known: BoolArray,
        is_correct: BoolArray,
        weights: FloatArray,
    ) -> Self:
        """Fit to samples. `weights` sum to about the number of distinct photos."""
        similarities = features.similarity[is_known]
        # The second factor widens the range that few photos give.
        similarity_std = max(float(similarities.std()), MIN_DEVIATION) * (1 + 5 / len(similarities))
        unscaled = cls(
            LinearModel.fit(features, is_known, weights, FAMILIARITY_PRIOR),
            LinearModel.fit(features, is_correct, weights * is_known, ACCURACY_PRIOR),
            float(similarities.mean()) - OUTLIER_DEVIATIONS * similarity_std,
            OUTLIER_SLOPE / similarity_std,
        )
        # The factors share their inputs, so their product counts the same uncertainty twice.
        logits = compute_logit(unscaled.predict(features).confidence)
        mask = logits > MIN_SCALED_LOGIT
        [slope], intercept = fit_logistic(
            logits[mask, None], is_correct[mask], weights[mask], np.ones(1)
        )
        return replace(unscaled, scaling=(float(slope), intercept)) if slope > 1 else unscaled

    def predict(self, features: ConfidenceFeatures, prior_gain: float = 0) -> ConfidenceEstimate:
        """Return the probabilities for `features`.

        `prior_gain` is the change in the top log-odds from a geographic prior or a checklist. It
        affects only the accuracy, because a prior cannot make an observation familiar.
        """
        outlier_logits = self.outlier_slope * (features.similarity - self.outlier_similarity)
        familiarity = compute_sigmoid(self.familiarity.compute_logits(features))
        familiarity *= compute_sigmoid(outlier_logits)
        max_logits = features.log_odds + np.log(MAX_ODDS_GAIN)
        logits = np.minimum(self.accuracy.compute_logits(features), max_logits) + prior_gain
        accuracy, (slope, intercept) = compute_sigmoid(logits), self.scaling
        confidence = compute_sigmoid(slope * compute_logit(familiarity * accuracy) + intercept)
        return ConfidenceEstimate(confidence, familiarity, accuracy)

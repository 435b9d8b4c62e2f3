"""The confidence model of each rank, with the samples from which its threshold is selected."""

from dataclasses import dataclass

from tepal.calibration.background import BackgroundDetector
from tepal.calibration.confidence import ConfidenceModel
from tepal.calibration.thresholds import AnswerRate, CalibrationSamples
from tepal.datasets.records import RANKS
from tepal.utils.arrays import IndexArray

MIN_CALIBRATION_PHOTOS = 5  # held-out photos


@dataclass(frozen=True, kw_only=True)
class Calibrator:
    models: dict[str, ConfidenceModel]  # by rank; a rank without one is never answered
    samples: CalibrationSamples
    photo_counts: IndexArray  # of each species in training
    precision: float  # the default target for the fraction of correct answers
    use_relative_scores: bool  # whether similarity is a mean-centred log-probability, not a cosine
    background: BackgroundDetector | None = None  # detects photos of other plants

    def select_thresholds(self, precision: float | None = None) -> dict[str, float]:
        """Return each rank's threshold for `precision`, or for the default target."""
        results = self.samples.select_thresholds(precision or self.precision)
        return {rank: threshold for rank, (threshold, _) in zip(RANKS, results, strict=True)}

    def estimate_answer_rates(self) -> dict[str, AnswerRate]:
        """Return the samples' rates at the default target, by rank and for `unknown`."""
        results = self.samples.select_thresholds(self.precision)
        rates = {rank: rate for rank, (_, rate) in zip(RANKS, results, strict=True)}
        unknown_fraction = max(1 - sum(rate.share for rate in rates.values()), 0)
        return rates | {"unknown": AnswerRate(unknown_fraction, None)}

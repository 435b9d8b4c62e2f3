"""The result of `tepal.evaluate`. The attribute names are also its documented JSON keys."""

from dataclasses import asdict, dataclass
from typing import Any

from tepal.calibration.thresholds import AnswerRate


@dataclass(frozen=True)
class SubsetScores:
    """The attributes of `Evaluation` with these names, for a subset of the photos."""

    photos: int
    species: int
    top1: float
    top5: float
    macro_top1: float
    imageclef_score: float


@dataclass(frozen=True)
class ObservationScores:
    """The number of `observations` (plants), and `Evaluation`'s rates on their fused photos."""

    observations: int
    top1: float
    top5: float
    macro_top1: float
    ece: float


@dataclass(frozen=True)
class ShortListScores:
    """The coverage that was `asked` for and `covered`, and the `mean_length` of the short lists."""

    asked: float
    covered: float
    mean_length: float


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """A model's rates, as fractions of the scored photos: those of species that the model has.

    Attributes:
        photos: The number of scored photos.
        species: The number of species among them.
        top1: The share of photos whose species is the first candidate.
        top5: The share of photos whose species is among the first five candidates.
        macro_top1: `top1`, averaged over species.
        macro_top5: `top5`, averaged over species.
        average_k: The share of photos whose species is listed by one probability threshold.
        macro_average_k: `average_k`, averaged over species.
        imageclef_score: The reciprocal rank, averaged per observation and then per observer.
        k: The mean number of species that the threshold of `average_k` lists for a photo.
        ece: The expected calibration error.
        intervals: The 95% interval of each rate from `top1` to `imageclef_score`.
        by_frequency: Scores by the number of training photos of the species.
        by_organ: Scores by organ, if any photo has one.
        by_background: Scores for "sheet" (a plain background) and "natural", if any is a sheet.
        by_observation: Scores of whole observations, or None if none has several photos.
        answers: The share and the accuracy of the answers at each rank.
        short_lists: Scores of the conformal prediction sets, or None without `coverage`.
        missing_species: The photo count of each species that the model lacks.
        top1_with_missing: `top1` with those photos counted as wrong.
        left_out_as_trained: The number of photos not scored because they overlap with training.
        trained_in_test: The number of scored test photos that may show a training plant.
        skipped: The error message for each unreadable file.
    """

    photos: int
    species: int
    top1: float
    top5: float
    macro_top1: float
    macro_top5: float
    average_k: float
    macro_average_k: float
    imageclef_score: float
    k: int
    ece: float
    intervals: dict[str, tuple[float, float]]
    by_frequency: dict[str, SubsetScores]
    by_organ: dict[str, SubsetScores]
    by_background: dict[str, SubsetScores]
    by_observation: ObservationScores | None
    answers: dict[str, AnswerRate]
    short_lists: ShortListScores | None
    missing_species: dict[str, int]
    top1_with_missing: float
    left_out_as_trained: int
    trained_in_test: int
    skipped: dict[str, str]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

"""`tepal.evaluate`: score a model on labelled photos.

An observation is the photos of one plant. A domain is a photo's background in ImageCLEF's sense:
sheet (a leaf on a plain surface) or natural.
"""

import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tepal.calibration.decisions import DecisionPolicy
from tepal.calibration.fusion import MAX_OBSERVATION_PHOTOS
from tepal.calibration.thresholds import AnswerRate
from tepal.datasets.domains import NATURAL, SHEET, get_domain
from tepal.datasets.labels import compute_balanced_weights
from tepal.datasets.readers.columns import Columns
from tepal.datasets.records import RANKS
from tepal.datasets.source import get_source_name, read_source, select_evaluation_records
from tepal.datasets.source_types import LabelLocation, Source
from tepal.datasets.split_groups import group_by_observation
from tepal.evaluation import metrics
from tepal.evaluation.predictions import Predictions, predict_records
from tepal.evaluation.report.files import check_report_directory, write_report
from tepal.evaluation.report.page import Report
from tepal.evaluation.report.suspects import find_suspects
from tepal.evaluation.results import Evaluation, ObservationScores, ShortListScores, SubsetScores
from tepal.model.model import Model, load
from tepal.model.predictor import get_min_log_probability
from tepal.utils.errors import TepalError


def evaluate(
    model: Model | str | os.PathLike[str],
    source: Source,
    *,
    k: int = 5,
    coverage: float | None = None,
    report: str | os.PathLike[str] | None = None,
    labels: LabelLocation | None = None,
    columns: Columns | None = None,
    progress: bool = False,
) -> Evaluation:
    """Score the test split or, without one, all photos that the model was not trained on.

    Args:
        model: A model, or its directory.
        source: Labelled photos, as in `tepal.train`.
        k: The mean list length for `Evaluation.average_k`.
        coverage: The target coverage, such as 0.95, for `Evaluation.short_lists`.
        report: A directory to write an HTML report to.
        labels: Where a directory has its species, as in `tepal.train`.
        columns: A table's column name for each field, such as `{"path": "Foto"}`.
        progress: Whether to show progress bars on standard error.
    """
    if k < 1:
        raise TepalError(f"k must be at least 1, not {k}.")
    if not isinstance(model, Model):
        model = load(model)
    calibration = model.parts.calibration  # `parts` has the model's stored components
    threshold = None if coverage is None else get_min_log_probability(calibration, coverage)
    if report is not None:
        check_report_directory(Path(report))
    all_records = read_source(source, columns, labels)
    source = get_source_name(source)
    records, has_test = select_evaluation_records(all_records)
    predictions = predict_records(model, records, source, is_test=has_test, progress=progress)

    true_labels, is_correct = predictions.labels, predictions.is_correct
    missing_counts = predictions.missing_species_counts
    short_lists = None
    if coverage and threshold is not None:
        is_listed = predictions.log_probabilities >= threshold
        covered = float(is_listed[np.arange(len(true_labels)), true_labels].mean())
        short_lists = ShortListScores(coverage, covered, float(is_listed.sum() / len(true_labels)))
    rates = _estimate_rates(predictions, k)
    band_names = list(metrics.FREQUENCY_BANDS)
    species_bands = metrics.assign_frequency_bands(model.parts.photo_counts)
    bands = [band_names[band] for band in species_bands[true_labels]]
    organs = [record.organ or "not given" for record in predictions.records]
    has_organs = any(record.organ for record in predictions.records)
    domains = [get_domain(record.organ, "background") or "" for record in predictions.records]
    domain_names = [SHEET, NATURAL] if SHEET in domains else []
    policy = DecisionPolicy(calibration, model.parts.taxonomy)
    result = Evaluation(
        photos=len(true_labels),
        species=len(np.unique(true_labels)),
        **{name: mean for name, (mean, _) in rates.items()},
        k=k,
        ece=metrics.compute_calibration_error(predictions.confidences, is_correct),
        intervals={name: interval for name, (_, interval) in rates.items()},
        by_frequency=_score_subsets(predictions, bands, band_names),
        by_organ=_score_subsets(predictions, organs, sorted(set(organs)) if has_organs else []),
        by_background=_score_subsets(predictions, domains, domain_names),
        by_observation=_score_observations(predictions, policy.species_policy),
        answers=_compute_answer_rates(predictions, policy),
        short_lists=short_lists,
        missing_species=dict(sorted(missing_counts.items())),
        top1_with_missing=int(is_correct.sum()) / (len(true_labels) + missing_counts.total()),
        left_out_as_trained=predictions.omitted_overlap_count,
        trained_in_test=predictions.scored_overlap_count,
        skipped=predictions.skipped,
    )
    if report is not None:
        suspects = find_suspects(model.parts, all_records)
        write_report(Report(model, predictions, result, Path(source), suspects), Path(report))
    return result


def _estimate_rates(predictions: Predictions, k: int) -> dict[str, tuple[float, metrics.Interval]]:
    ranks, labels, observations = predictions.ranks, predictions.labels, predictions.observations
    is_listed = metrics.is_in_average_k(predictions.log_probabilities, labels, k)
    weightings = {"": np.ones(len(labels)), "macro_": compute_balanced_weights(labels)}
    rates = {
        prefix + name: metrics.estimate_rate(outcomes, weights, observations)
        for prefix, weights in weightings.items()
        for name, outcomes in (("top1", ranks == 1), ("top5", ranks <= 5), ("average_k", is_listed))
    }
    weights = metrics.compute_imageclef_weights(predictions.observers, observations)
    return rates | {"imageclef_score": metrics.estimate_rate(1 / ranks, weights, observations)}


def _score_subsets(
    predictions: Predictions, photo_categories: list[str], categories: list[str]
) -> dict[str, SubsetScores]:
    """Return the scores of each of `categories` that occurs in `photo_categories`."""

    def score_subset(mask: NDArray[np.bool_]) -> SubsetScores:
        labels, ranks = predictions.labels[mask], predictions.ranks[mask]
        observers, observations = predictions.observers[mask], predictions.observations[mask]
        weights = metrics.compute_imageclef_weights(observers, observations)
        return SubsetScores(
            photos=len(labels),
            species=len(np.unique(labels)),
            **metrics.compute_accuracies(ranks, labels),
            imageclef_score=float(np.average(1 / ranks, weights=weights)),
        )

    column = np.array(photo_categories)
    return {name: score_subset(column == name) for name in categories if name in column}


def _score_observations(
    predictions: Predictions, policy: DecisionPolicy
) -> ObservationScores | None:
    observations = group_by_observation(predictions.records)
    if len(observations) >= len(set(predictions.file_hashes)):
        return None
    decisions = (
        predictions.decide(policy, indices[:MAX_OBSERVATION_PHOTOS]) for indices in observations
    )
    log_probabilities = np.array([decision.log_probabilities for decision in decisions])
    labels = predictions.labels[[indices[0] for indices in observations]]
    ranks = metrics.compute_ranks(log_probabilities, labels)
    return ObservationScores(
        observations=len(observations),
        **metrics.compute_accuracies(ranks, labels),
        ece=metrics.compute_calibration_error(np.exp(log_probabilities.max(axis=1)), ranks == 1),
    )


def _compute_answer_rates(
    predictions: Predictions, policy: DecisionPolicy
) -> dict[str, AnswerRate]:
    outcomes_by_rank: dict[str, list[bool]] = {rank: [] for rank in (*RANKS, "unknown")}
    for index, label in enumerate(predictions.labels):
        answer = predictions.decide(policy, [index]).answer
        outcomes_by_rank[answer.rank].append(
            answer.rank in RANKS and getattr(policy.taxonomy, answer.rank)[label] == answer.name
        )
    return {
        rank: AnswerRate(
            len(outcomes) / len(predictions.labels),
            float(np.mean(outcomes)) if outcomes and rank in RANKS else None,
        )
        for rank, outcomes in outcomes_by_rank.items()
    }

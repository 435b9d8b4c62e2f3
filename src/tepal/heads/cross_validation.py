"""Tune a prototype (nearest-mean) head by cross-validation, then fit it on all photos.

It has a prototype for each subclass, which is a k-means cluster of one species' photos.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from tepal.datasets.domains import Routing
from tepal.datasets.labels import compute_balanced_weights, group_by_label
from tepal.datasets.taxonomy.hierarchy import Taxonomy
from tepal.features.training_set import TrainingSet
from tepal.heads.classifier import AccuracyEstimate
from tepal.heads.fit_result import FitResult
from tepal.heads.fitter import HeadConfig, HeadFitter
from tepal.heads.folds import FOLD_COUNT, Folds
from tepal.heads.leave_species_out import score_omitted_species
from tepal.heads.logistic import is_affordable
from tepal.heads.routing import fit_domain_classifiers
from tepal.heads.subclass_head import SubclassHead
from tepal.heads.validation import ValidationResult, compute_estimate, select_best_config
from tepal.utils.arrays import BoolArray, Float32Array, FloatArray, IndexArray
from tepal.utils.logging import logger
from tepal.utils.parallel import count_cores, limit_blas_threads

RIDGES = (0.005, 0.03, 0.25, 2.0, 20.0)
SUBCLASS_PENALTIES = (1.5, 0.6)
SUBCLASS_WEIGHTS = (0.5, 1.0)
GENUS_WEIGHTS = (0.75,)
LOGISTIC_RATIOS = (0.5, 1.0, 4.0)  # the spread of its scores, relative to the prototypes'
# With fewer, a lower Brier score is only more confidence, which makes rejection less reliable.
MIN_ERRORS_FOR_LOGISTIC = 10
ERROR_PSEUDOCOUNT = 5  # so that a few errors do not suggest a steep learning curve


@dataclass(frozen=True)
class PrototypeFit:
    head: SubclassHead
    config: HeadConfig
    validation: ValidationResult | None  # None if no photo could be held out
    validation_indices: IndexArray
    leave_species_out_scores: Float32Array | None = None  # as in `FitResult`

    def to_fit_result(self, **manifest_settings: Any) -> FitResult:
        """Return the result, with the hyperparameters added to `manifest_settings`."""
        manifest_settings |= {
            "ridge": self.config.ridge,
            "look_price": self.config.subclass_penalty,
            "trust": self.config.subclass_weight,
            "genus_weight": self.config.genus_weight,
            "logistic_weight": round(self.config.logistic_weight, 3),
        }
        return FitResult(
            self.head,
            self.validation,
            self.validation_indices,
            manifest_settings,
            leave_species_out_scores=self.leave_species_out_scores,
        )


def fit_routed_prototype_heads(
    training_set: TrainingSet, routing: Routing, *, subclasses: bool, seed: int
) -> FitResult:
    """Fit the general head and, with `routing`, one for each domain (photo type, e.g. flower)."""
    logger.info("Tuning by cross-validation.")
    genera = get_genus_indices(training_set)

    def fit_domain(domain: str | None, indices: IndexArray, labels: IndexArray) -> FitResult:
        return fit_prototype_head(
            training_set.vectors[indices] if domain else training_set.vectors,
            labels,
            training_set.groups[indices],
            genera=genera[np.unique(training_set.labels[indices])],
            subclasses=subclasses,
            seed=seed,
        ).to_fit_result()

    return fit_domain_classifiers(training_set, routing, fit_domain)


def get_genus_indices(training_set: TrainingSet) -> IndexArray:
    """Return an index for each species, which it shares with the others of its genus."""
    return Taxonomy.from_records(training_set.records).taxon_indices["genus"]


def fit_prototype_head(
    vectors: FloatArray,
    labels: IndexArray,
    groups: IndexArray,
    *,
    genera: IndexArray | None = None,
    subclasses: bool,
    seed: int,
) -> PrototypeFit:
    """Tune and fit one head.

    `labels` are consecutive from 0, no fold splits one of `groups`, and `genera` has the genus
    index of each species.
    """
    create_fitter = partial(HeadFitter, vectors, genera=genera, seed=seed)
    folds = Folds.create(labels, groups, seed)
    validation_indices = np.concatenate([*folds.validation_indices, np.empty(0, np.intp)])
    config, validation, omitted_scores = HeadConfig(), None, None
    # On matrices of this size, a thread for each fold is faster than the threads of BLAS.
    worker_count = max(min(count_cores(), len(folds.validation_indices)), 1)
    with (
        limit_blas_threads(count_cores() // worker_count),
        ThreadPoolExecutor(worker_count) as pool,
    ):
        fitter = create_fitter(group_by_label(labels))
        if folds.validation_indices:
            search_space = _SearchSpace(
                subclasses=subclasses,
                genus=genera is not None and len(np.unique(genera)) < len(genera),
                logistic=is_affordable(labels),
            )
            tuner = _Tuner(vectors, labels, folds, create_fitter, pool, search_space)
            config = tuner.select_config()
            validation = replace(tuner.validate(config), estimate=tuner.estimate_accuracy(config))
            omitted_scores = score_omitted_species(fitter, config, labels, validation_indices, pool)
        head = fitter.fit_head(config)
    return PrototypeFit(head, config, validation, validation_indices, omitted_scores)


class _SearchSpace(NamedTuple):
    subclasses: bool
    genus: bool
    logistic: bool


class _Tuner:
    """Scores each config once on all `folds`. A row is one held-out photo of one fold."""

    def __init__(
        self,
        vectors: FloatArray,
        labels: IndexArray,
        folds: Folds,
        create_fitter: Callable[[list[IndexArray]], HeadFitter],
        pool: Executor,
        search_space: _SearchSpace,
    ) -> None:
        self.vectors, self.folds, self.pool = vectors, folds, pool
        self.create_fitter, self.search_space = create_fitter, search_space
        self.fitters = list(map(create_fitter, folds.train_indices))
        self.row_labels = labels[np.concatenate(folds.validation_indices)]
        self.photo_counts = np.bincount(labels)
        self._results: dict[HeadConfig, ValidationResult] = {}

    def validate(self, config: HeadConfig) -> ValidationResult:
        if config not in self._results:
            if config.logistic_weight:
                scores = self.validate(replace(config, logistic_weight=0.0)).scores
                scores = scores + config.logistic_weight * self._logistic_scores
            else:
                scores = self._score_heads(self.fitters, config)
            result = ValidationResult.from_scores(scores, self.row_labels, self.photo_counts)
            self._results[config] = result
        return self._results[config]

    def select_config(self, rows: BoolArray | slice = slice(None)) -> HeadConfig:
        """Search coordinate-wise on `rows`, leaving a default only for a significant gain."""

        def validate_rows(config: HeadConfig) -> ValidationResult:
            return replace(self.validate(config), losses=self.validate(config).losses[rows])

        def tune(config: HeadConfig, **values: Iterable[float]) -> HeadConfig:
            combinations = (
                dict(zip(values, each, strict=True)) for each in product(*values.values())
            )
            candidates = (replace(config, **combination) for combination in combinations)
            return select_best_config(config, candidates, validate_rows)

        config = tune(HeadConfig(), ridge=RIDGES)
        if self.search_space.subclasses:
            config = tune(
                config, subclass_penalty=SUBCLASS_PENALTIES, subclass_weight=SUBCLASS_WEIGHTS
            )
            config = tune(config, ridge=RIDGES)
        if self.search_space.genus:
            config = tune(config, genus_weight=GENUS_WEIGHTS)
        error_count = np.sum(~self._find_correct_rows(self.validate(config).scores)[rows])
        if self.search_space.logistic and error_count >= MIN_ERRORS_FOR_LOGISTIC:
            spread, logistic_spread = (
                float(scores.std(axis=1).mean())
                for scores in (self.validate(config).scores, self._logistic_scores)
            )
            scale = spread / max(logistic_spread, 1e-6)
            config = tune(config, logistic_weight=[scale * ratio for ratio in LOGISTIC_RATIOS])
        return config

    def estimate_accuracy(self, config: HeadConfig) -> AccuracyEstimate:
        """Return the accuracy to expect from `config`, fitted on all photos.

        Each fold is scored with the config that the other folds select, so that tuning does not
        flatter the result. The errors are then extrapolated along the learning curve.
        """
        row_counts = list(map(len, self.folds.validation_indices))
        row_folds = np.arange(len(row_counts)).repeat(row_counts)
        is_correct = self._find_correct_rows(self.validate(config).scores)
        for fold in range(len(row_counts)) if len(row_counts) > 1 else ():
            scores = self.validate(self.select_config(row_folds != fold)).scores
            is_correct[row_folds == fold] = self._find_correct_rows(scores)[row_folds == fold]
        estimate = compute_estimate(is_correct, self.row_labels, self.photo_counts)
        if len(row_counts) < FOLD_COUNT:  # so many photos that a fifth more gains little
            return estimate
        factor = self._extrapolate_errors(HeadConfig(config.ridge), row_folds)
        return replace(
            estimate,
            top1=1 - factor * (1 - estimate.top1),
            macro_top1=1 - factor * (1 - estimate.macro_top1),
        )

    def _extrapolate_errors(self, config: HeadConfig, row_folds: IndexArray) -> float:
        """Return the errors with five fifths of the photos, relative to those with four.

        It assumes that they fall as a power of the number of photos, as from three fifths to four.
        """
        reduced_indices = self.folds.omit_next_fold()
        reduced_scores = self._score_heads(map(self.create_fitter, reduced_indices), config)
        weights = compute_balanced_weights(self.row_labels)
        weights = weights / weights.mean()
        errors, reduced_errors = (
            weights @ ~self._find_correct_rows(scores) + ERROR_PSEUDOCOUNT
            for scores in (self.validate(config).scores, reduced_scores)
        )
        counts, reduced_counts = (
            np.array([list(map(len, fold)) for fold in indices])[row_folds, self.row_labels]
            for indices in (self.folds.train_indices, reduced_indices)
        )
        measured_step = weights @ np.log(counts / reduced_counts)
        remaining_step = weights @ np.log(self.photo_counts[self.row_labels] / counts)
        exponent = min(float(remaining_step / (measured_step or 1)), 1)
        return min(float(errors / reduced_errors), 1) ** exponent

    def _find_correct_rows(self, scores: Float32Array) -> BoolArray:
        return scores.argmax(axis=1) == self.row_labels

    def _score_heads(self, fitters: Iterable[HeadFitter], config: HeadConfig) -> Float32Array:
        def score_fold(fitter: HeadFitter, indices: IndexArray) -> Float32Array:
            return fitter.fit_head(config).compute_scores(self.vectors[indices])

        return np.concatenate([*self.pool.map(score_fold, fitters, self.folds.validation_indices)])

    @cached_property
    def _logistic_scores(self) -> Float32Array:
        def score_fold(fitter: HeadFitter, indices: IndexArray) -> Float32Array:
            weights, bias = fitter.fit_logistic_regression()
            return self.vectors[indices].astype(np.float32) @ weights.T + bias

        folds = self.fitters, self.folds.validation_indices
        return np.concatenate([*self.pool.map(score_fold, *folds)])

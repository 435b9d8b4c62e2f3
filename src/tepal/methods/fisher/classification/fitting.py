"""Tune linear classifiers on the validation photos, refit them on all photos, and fuse them."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from tepal.datasets.labels import encode_one_hot
from tepal.heads.fit_result import FitResult
from tepal.heads.temperature import DEFAULT_TEMPERATURE
from tepal.heads.validation import ValidationResult, select_best_config
from tepal.methods.fisher.classification.feature_store import DiskFeatureStore
from tepal.methods.fisher.classification.head import LinearHead
from tepal.methods.fisher.classification.ridge import (
    BlockCoordinateRidge,
    compute_leave_species_out_scores,
    solve_dual,
)
from tepal.utils.arrays import BoolArray, Float32Array, IndexArray
from tepal.utils.quantization import quantize_rows

MAX_EXACT_PHOTOS = 4096
RIDGES = (0.02, 0.2, 1.0)  # relative to a vector's squared norm; tuning starts at the first
BALANCE_EXPONENTS = (0.25, 0.0, 0.5, 0.75)  # of 1 / class frequency; tuning starts at the first
SCORE_SCALE = 40  # brings least-squares scores to the range that the default temperature suits


@dataclass(frozen=True)
class ClassifierFitter:
    """Fits the vectors at `indices` in `store`. Every label must have a training photo."""

    store: DiskFeatureStore
    indices: IndexArray
    labels: IndexArray
    validation_mask: BoolArray
    seed: int

    def fit(self, range_groups: list[list[tuple[int, int]]]) -> FitResult:
        """Fit one classifier to each group of (start, stop) column ranges, and fuse them.

        Up to a constant, the mean of their log-probabilities is the mean of their calibrated
        scores, so the fusion is one linear head.
        """
        weights, scores, ridges, exponents = zip(*map(self._fit_group, range_groups), strict=True)
        codes, scales = quantize_rows(np.hstack(weights) if len(weights) > 1 else weights[0])
        scales = scales / np.float32(len(weights))
        validation_scores, leave_species_out_scores = np.mean(scores, axis=0)
        return FitResult(
            LinearHead(codes, scales, np.concatenate(range_groups), self.store.width),
            self._validate(validation_scores) if self.validation_mask.any() else None,
            np.flatnonzero(self.validation_mask),
            {"classifier_ridges": ridges, "classifier_balances": exponents},
            leave_species_out_scores=leave_species_out_scores,
            has_noisy_vectors=True,
        )

    def _fit_group(
        self, column_ranges: list[tuple[int, int]]
    ) -> tuple[Float32Array, Float32Array, float, float]:
        """Return calibrated weights and validation scores, the ridge and the balance exponent.

        The scores are a pair: with all species, and without each photo's species. The regression
        pushes a training species' scores for other species to 0, but cannot for an unknown plant.
        """
        solve = self._solve_exactly if len(self.labels) <= MAX_EXACT_PHOTOS else self._solve_blocks
        weights, scores, ridge = solve(np.array(column_ranges))
        exponent, scale = BALANCE_EXPONENTS[0], 1.0
        train_labels = self.labels[~self.validation_mask]

        @cache
        def validate_exponent(exponent: float) -> ValidationResult:
            return self._validate(scores[0] * _compute_class_gains(train_labels, exponent))

        if self.validation_mask.any():
            exponent = select_best_config(exponent, BALANCE_EXPONENTS, validate_exponent)
            scale = DEFAULT_TEMPERATURE / validate_exponent(exponent).approximate_temperature
        weights *= scale * _compute_class_gains(self.labels, exponent)[:, None]
        scores = scale * scores * _compute_class_gains(train_labels, exponent)
        return weights, scores, ridge, exponent

    def _solve_exactly(self, column_ranges: IndexArray) -> tuple[Float32Array, Float32Array, float]:
        """Return the weights from all photos, the pair of validation scores, and the ridge."""
        vectors, labels = self.store.read(self.indices, column_ranges), self.labels
        validation_mask, train_mask = self.validation_mask, ~self.validation_mask
        gram, squared_norm = vectors.compute_gram(), vectors.compute_mean_squared_norm()
        targets = encode_one_hot(labels, int(labels.max()) + 1)

        @cache
        def compute_scores(ridge: float) -> Float32Array:
            train_gram = gram[np.ix_(train_mask, train_mask)]
            duals = solve_dual(train_gram, targets[train_mask], ridge * squared_norm)
            return gram[np.ix_(validation_mask, train_mask)] @ duals

        validate = cache(lambda ridge: self._validate(SCORE_SCALE * compute_scores(ridge)))
        ridge = RIDGES[0]
        if validation_mask.any():
            ridge = select_best_config(ridge, RIDGES, validate)
        weights = np.zeros((targets.shape[1], vectors.codes.shape[1]), np.float32)
        vectors.update_weights(weights, solve_dual(gram, targets, ridge * squared_norm))
        leave_species_out_scores = compute_leave_species_out_scores(
            gram, labels, validation_mask, ridge * squared_norm
        )
        return weights, np.stack([compute_scores(ridge), leave_species_out_scores]), ridge

    def _solve_blocks(self, column_ranges: IndexArray) -> tuple[Float32Array, Float32Array, float]:
        """Approximate `_solve_exactly`, omitting no species. Lower the ridge while that helps."""
        rng, min_loss = np.random.default_rng(self.seed), np.inf
        solver = BlockCoordinateRidge(
            lambda block: self.store.read(self.indices[block], column_ranges),
            self.labels,
            np.diff(column_ranges).sum(),
        )
        sample_indices = rng.choice(self.indices, 256)
        squared_norm = self.store.read(sample_indices, column_ranges).compute_mean_squared_norm()
        for ridge in sorted(RIDGES, reverse=True):
            solver.fit(np.flatnonzero(~self.validation_mask), ridge * squared_norm, rng)
            scores = solver.compute_scores(np.flatnonzero(self.validation_mask))
            loss = self._validate(SCORE_SCALE * scores).losses.sum() if len(scores) else 0.0
            if loss > min_loss:
                break
            min_loss, best_scores, best_ridge = loss, scores, ridge
        solver.fit(np.arange(len(self.labels)), best_ridge * squared_norm, rng)
        return solver.weights, np.stack([best_scores, best_scores]), best_ridge

    def _validate(self, scores: Float32Array) -> ValidationResult:
        validation_labels = self.labels[self.validation_mask]
        return ValidationResult.from_scores(scores, validation_labels, np.bincount(self.labels))


def _compute_class_gains(labels: IndexArray, exponent: float) -> Float32Array:
    """Return factors that offset the lower least-squares scores of species with few `labels`."""
    log_counts = np.log(np.bincount(labels))
    return (SCORE_SCALE * np.exp(exponent * (log_counts.mean() - log_counts))).astype(np.float32)

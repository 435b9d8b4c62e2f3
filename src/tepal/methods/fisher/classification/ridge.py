"""Ridge regression on one-hot labels. It is solved in the dual, because vectors are very wide."""

from collections.abc import Callable
from math import ceil

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from tepal.datasets.labels import encode_one_hot
from tepal.methods.fisher.classification.quantized_matrix import QuantizedMatrix
from tepal.utils.arrays import BoolArray, Float32Array, IndexArray

BLOCK_SIZE, EPOCH_COUNT = 1024, 2


def solve_dual(gram: Float32Array, targets: Float32Array, ridge: float) -> Float32Array:
    """Return the coefficient of each photo's vector in each species' weights."""
    regularized = gram.copy()
    regularized[np.diag_indices(len(gram))] += ridge
    factor = cho_factor(regularized.T, overwrite_a=True, check_finite=False)
    return cho_solve(factor, targets, check_finite=False)


def compute_leave_species_out_scores(
    gram: Float32Array, labels: IndexArray, validation_mask: BoolArray, ridge: float
) -> Float32Array:
    """Score each validation photo by a regression on the training photos of the other species.

    With A the inverse of the regularised Gram matrix, removing the photos B changes the dual
    coefficients by -A[:, B] A[B, B]⁻¹ duals[B], so one inverse serves every species.
    """
    train_mask = ~validation_mask
    train_labels, cross_gram = labels[train_mask], gram[np.ix_(validation_mask, train_mask)]
    identity = np.eye(len(train_labels), dtype=np.float32)
    inverse = solve_dual(gram[np.ix_(train_mask, train_mask)], identity, ridge)
    duals = inverse @ encode_one_hot(train_labels, int(labels.max()) + 1)
    scores, projected = cross_gram @ duals, cross_gram @ inverse
    for species in np.unique(labels[validation_mask]):
        rows, removed = labels[validation_mask] == species, train_labels == species
        correction = np.linalg.solve(inverse[np.ix_(removed, removed)], duals[removed])
        scores[rows] -= projected[np.ix_(rows, removed)] @ correction
    return scores


class BlockCoordinateRidge:
    """Dual block coordinate descent, for more photos than one Gram matrix can hold."""

    def __init__(
        self, read_vectors: Callable[[IndexArray], QuantizedMatrix], labels: IndexArray, width: int
    ) -> None:
        self.read_vectors, self.labels = read_vectors, labels
        self.weights = np.zeros((labels.max() + 1, width), np.float32)
        self.duals = np.zeros((len(labels), len(self.weights)), np.float32)

    def fit(self, indices: IndexArray, ridge: float, rng: np.random.Generator) -> None:
        """Fit the photos at `indices`, starting from the current solution."""
        for _ in range(EPOCH_COUNT):
            for block in map(np.sort, _split_blocks(rng.permutation(indices))):
                vectors = self.read_vectors(block)
                targets = encode_one_hot(self.labels[block], len(self.weights))
                residuals = targets - vectors.compute_scores(self.weights)
                residuals = residuals - ridge * self.duals[block]
                update = solve_dual(vectors.compute_gram(), residuals, ridge)
                self.duals[block] += update
                vectors.update_weights(self.weights, update)

    def compute_scores(self, indices: IndexArray) -> Float32Array:
        matrices = map(self.read_vectors, _split_blocks(indices))
        scores = [matrix.compute_scores(self.weights) for matrix in matrices]
        return np.concatenate([np.empty((0, len(self.weights)), np.float32), *scores])


def _split_blocks(indices: IndexArray) -> list[IndexArray]:
    return np.array_split(indices, ceil(len(indices) / BLOCK_SIZE)) if len(indices) else []

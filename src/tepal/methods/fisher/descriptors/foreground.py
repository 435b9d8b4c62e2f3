"""Weight descriptors by their similarity to those at the centres of the training photos.

This is the setting `focus`. It uses appearance alone, so it also finds a plant that is off centre.
"""

from dataclasses import dataclass

import numpy as np

from tepal.methods.fisher.matmul import multiply_matrices
from tepal.utils.arrays import Float32Array

RIDGE = 1e-3  # relative to the mean variance
SIGMOID_MIDPOINT, SIGMOID_SLOPE = 0.5, 2  # for scores that are standardised within a photo


@dataclass(frozen=True)
class ForegroundModel:
    """The log-ratio, up to a constant, of a Gaussian of central descriptors to one of all."""

    quadratic: Float32Array
    linear: Float32Array

    @classmethod
    def fit(cls, centre_samples: Float32Array, samples: Float32Array) -> "ForegroundModel":
        ridge = np.eye(samples.shape[1]) * (RIDGE * samples.var(axis=0).mean() + 1e-9)
        centre_precision = np.linalg.inv(np.cov(centre_samples.T, bias=True) + ridge)
        precision = np.linalg.inv(np.cov(samples.T, bias=True) + ridge)
        quadratic = (precision - centre_precision) / 2
        linear = centre_precision @ centre_samples.mean(axis=0) - precision @ samples.mean(axis=0)
        return cls(quadratic.astype(np.float32), linear.astype(np.float32))

    def __call__(self, grid: Float32Array) -> Float32Array:
        """Return a weight from 0 to 1 for each descriptor of `grid`, smoothed over 3 × 3."""
        rows = grid.reshape(-1, grid.shape[-1])
        logits = np.einsum("ij,ij->i", multiply_matrices(rows, self.quadratic) + self.linear, rows)
        logits = np.pad(logits.reshape(grid.shape[:-1]), [(0, 0), (1, 1), (1, 1)], mode="edge")
        logits = logits[:, :-2] + logits[:, 1:-1] + logits[:, 2:]
        logits = logits[:, :, :-2] + logits[:, :, 1:-1] + logits[:, :, 2:]
        scores = (logits - logits.mean()) / (logits.std() + np.float32(1e-3))
        return 1 / (1 + np.exp(np.minimum(SIGMOID_SLOPE * (SIGMOID_MIDPOINT - scores), 20)))

"""Principal components of descriptors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tepal.methods.fisher.matmul import multiply_matrices
from tepal.utils.arrays import Float32Array


@dataclass(frozen=True)
class Pca:
    mean: Float32Array
    axes: Float32Array  # (input width, width), in order of decreasing variance

    @classmethod
    def fit(cls, samples: Float32Array, width: int) -> "Pca":
        """Fit `width` components to `samples`, or all if they have fewer dimensions."""
        mean = samples.mean(axis=0, dtype=np.float64).astype(np.float32)
        centred = samples - mean
        axes = np.linalg.eigh((centred.T @ centred).astype(np.float64))[1][:, ::-1][:, :width]
        axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
        return cls(mean, axes.astype(np.float32, order="C"))

    @classmethod
    def create_identity(cls, width: int) -> "Pca":
        return cls(np.zeros(width, np.float32), np.eye(width, dtype=np.float32))

    @cached_property
    def _projected_mean(self) -> Float32Array:
        return multiply_matrices(self.mean[None], self.axes)

    def __call__(self, descriptors: Float32Array) -> Float32Array:
        reduced = multiply_matrices(descriptors.reshape(-1, len(self.mean)), self.axes)
        reduced -= self._projected_mean
        return reduced.reshape(*descriptors.shape[:-1], -1)

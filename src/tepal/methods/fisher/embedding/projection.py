"""Apply a polynomial embedding: a linear map of products of descriptor values (Nakayama, 2013)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tepal.methods.fisher.embedding.polynomials import Polynomials
from tepal.utils.arrays import Float32Array
from tepal.utils.quantization import quantize_rows


@dataclass(frozen=True)
class Embedding:
    polynomials: Polynomials
    components: Float32Array  # Aᵀ, (width, terms)
    bias: Float32Array
    normalize: bool  # whether latent descriptors are L2-normalised

    def __call__(self, grid: Float32Array, *, int8: bool, worker_count: int = 1) -> Float32Array:
        rows = self.polynomials.gather_neighbourhoods(grid)
        latent = self.embed_rows(rows, int8=int8, worker_count=worker_count)
        return latent.reshape(*grid.shape[:-1], -1)

    def embed_rows(self, rows: Float32Array, *, int8: bool, worker_count: int = 1) -> Float32Array:
        """Return the latent descriptors of `rows`, each a descriptor and its neighbours."""
        latent = self.project_rows(rows, int8=int8, worker_count=worker_count)
        if self.normalize:
            latent /= np.sqrt(np.einsum("ij,ij->i", latent, latent) + np.float32(1e-12))[:, None]
        return latent

    def project_rows(
        self, rows: Float32Array, *, int8: bool, worker_count: int = 1
    ) -> Float32Array:
        """Return the latent descriptors before normalisation (Eq. 9)."""
        int8 = int8 and self.polynomials.supports_int8()
        weights, scales = self._quantized_components if int8 else (self.components, 1)
        latent = self.polynomials.project(rows, weights, worker_count=worker_count)
        latent *= scales
        latent += self.bias
        return latent

    @cached_property
    def _quantized_components(self) -> tuple[NDArray[np.int8], Float32Array]:
        return quantize_rows(self.components)

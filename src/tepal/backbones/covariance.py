"""Second-order pooling: the square root of the covariance of a ViT's patch tokens.

The tokens that enter the last block are projected to a few directions. Their covariance describes
texture, which the class token and the token mean discard (Li et al., 2018, iSQRT-COV). Each engine
outputs its upper triangle as extra rows, zero-padded to the width of the other features.
"""

from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any, Self

import numpy as np
from safetensors.numpy import load

from tepal.utils.arrays import Float32Array, IndexArray
from tepal.utils.parallel import limit_blas_threads
from tepal.utils.stored_files import StoredFile, Tensors

MAX_RANK = 61  # its triangle has 1,891 values, which fill five rows of ViT-S and two of ViT-L
COVARIANCE_WEIGHT = 1.25  # against 1 for all first-order features together
NEWTON_SCHULZ_STEPS = 8  # part of the model format
EPSILON = 1e-12


def compute_unit_roots(matrices: Any, identity: Any) -> Any:
    """Return the square roots, at unit norm, of `matrices`: an array or tensor of three axes."""

    def scale_to_unit_norm(batch: Any) -> Any:
        return batch / ((batch * batch).sum((1, 2))[:, None, None] ** 0.5 + EPSILON)

    root, inverse_root = scale_to_unit_norm(matrices), identity
    for _ in range(NEWTON_SCHULZ_STEPS):
        step = 1.5 * identity - 0.5 * inverse_root @ root
        root, inverse_root = root @ step, step @ inverse_root
    return scale_to_unit_norm(root)


@dataclass(frozen=True)
class PatchCovariance:
    """The `file` with the projection, and the norm `weight` of the pooled feature."""

    file: StoredFile
    weight: float

    @classmethod
    def from_weights(cls, weights: Tensors, block_index: int, size: int) -> Self | None:
        """Select the directions that the value layer of the block `block_index` amplifies most.

        They need no photos, so cached vectors serve any training set. They are stored, because
        recomputed eigenvectors could differ in sign and order between machines. The result is
        None if inputs of `size` pixels have too few patches for a covariance of full rank.
        """
        block = f"blocks.{block_index}"
        if not {f"{block}.attn.qkv.weight", "patch_embed.proj.weight"} <= weights.keys():
            return None
        width, *_, patch_size = weights["patch_embed.proj.weight"].shape
        rank = min(MAX_RANK, width // 4)
        if (size // patch_size) ** 2 <= rank:
            return None
        value_weight = np.split(weights[f"{block}.attn.qkv.weight"], 3)[2].astype(np.float64)
        value_weight = value_weight * weights.get(f"{block}.norm1.weight", 1)
        value_weight -= value_weight.mean(axis=1, keepdims=True)  # the tokens are centred
        with limit_blas_threads(1):  # so that rounding does not depend on the number of cores
            projection = np.linalg.eigh(value_weight.T @ value_weight)[1][:, -rank:]
        tensors: Tensors = {"projection": projection.astype(np.float32)}
        return cls(StoredFile.from_tensors(tensors, stem="backbone"), COVARIANCE_WEIGHT)

    @cached_property
    def projection(self) -> Float32Array:
        """The orthonormal directions, (width, rank)."""
        return load(self.file.read())["projection"]

    def build_output_layout(self) -> tuple[IndexArray, Float32Array]:
        """Return, as (rows, width), each output's index in the flat matrix and its factor.

        The factors give the triangle the Frobenius norm of the matrix, and zero the padding.
        """
        width, rank = self.projection.shape
        rows, columns = np.triu_indices(rank)
        padding = 0, ceil(len(rows) / width) * width - len(rows)
        indices = np.pad(rows * rank + columns, padding)
        factors = np.pad(np.where(rows == columns, 1, 2**0.5), padding).astype(np.float32)
        return indices.reshape(-1, width), factors.reshape(-1, width)

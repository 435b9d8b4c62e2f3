"""The loss for refining an embedding: how well Fisher vectors separate the species of a batch.

Each stage returns its output and its backward pass: a function from the loss's gradient by that
output to the gradient by the input. Importing torch would take longer than many training runs.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from tepal.datasets.labels import encode_one_hot
from tepal.methods.fisher.defaults import EQUALIZATION, TEMPERATURE
from tepal.methods.fisher.encoding.mixture import LOGIT_CUTOFF, Mixture
from tepal.methods.fisher.encoding.vectors import compute_gradients
from tepal.utils.arrays import Float32Array, IndexArray

type Backward = Callable[[Float32Array], Float32Array]

SQRT_EPSILON, EQUALIZATION_EPSILON = 0.02, 0.1  # they keep the gradients finite at 0
RIDGE = 0.5
SCORE_SCALE = 20


def normalize_rows(
    rows: Float32Array, power: float = 1, epsilon: float = 1e-12
) -> tuple[Float32Array, Backward]:
    """Divide each of `rows` by its norm to the `power`."""
    squared_norms = np.einsum("...i,...i", rows, rows)[..., None] + epsilon
    scales = squared_norms ** (-power / 2)

    def backward(grad: Float32Array) -> Float32Array:
        radial = np.einsum("...i,...i", rows, grad)[..., None] * power / squared_norms
        return scales * (grad - radial * rows)

    return rows * scales, backward


def encode_photos(latent: Float32Array, mixture: Mixture) -> tuple[Float32Array, Backward]:
    """Return Fisher vectors of (photos, descriptors, width) `latent`, with a smooth square root."""
    sums, backward_statistics = _compute_statistics(latent, mixture)
    photo_count, descriptor_count, width = latent.shape
    gradients = compute_gradients(mixture, sums[..., -1], sums[..., :width], sums[..., width:-1])
    halves = np.hsplit(gradients.astype(np.float32), 2)
    blocks: Float32Array = np.dstack([half.reshape(photo_count, -1, width) for half in halves])
    magnitudes = np.abs(blocks) + SQRT_EPSILON
    scales = np.reciprocal(np.sqrt(magnitudes))
    vectors, backward_norm = normalize_rows(blocks * scales, EQUALIZATION, EQUALIZATION_EPSILON)

    def backward(grad: Float32Array) -> Float32Array:
        grad = backward_norm(grad.reshape(blocks.shape))
        grad *= scales * (1 + SQRT_EPSILON / magnitudes) / 2
        means = (mixture.means - mixture.centre).astype(np.float32)
        variances = mixture.variances.astype(np.float32)
        scale = descriptor_count * np.sqrt(mixture.weights, dtype=np.float32)[:, None]
        grad_mean = grad[..., :width] / (scale * np.sqrt(variances))
        grad_square = grad[..., width:] / (scale * 2**0.5 * variances)
        grad_count = (grad_square * (means**2 - variances) - grad_mean * means).sum(axis=-1)
        grad_sum = grad_mean - 2 * means * grad_square
        return backward_statistics(np.dstack([grad_sum, grad_square, grad_count]))

    return vectors.reshape(photo_count, -1), backward


def _compute_statistics(latent: Float32Array, mixture: Mixture) -> tuple[Float32Array, Backward]:
    """Return (photos, Gaussians, 2 × width + 1): the sums of [x, x², 1], weighted by posteriors."""
    centred, width = latent - mixture.centre, latent.shape[-1]
    powers = np.concatenate([centred, centred * centred, np.ones_like(centred[..., :1])], -1)
    coefficients = np.vstack(mixture.log_density)
    logits = coefficients.T @ powers.mT
    logits -= logits.max(axis=1, keepdims=True)
    posteriors = np.exp(np.maximum(logits, -LOGIT_CUTOFF) / TEMPERATURE) * (logits > -LOGIT_CUTOFF)
    posteriors /= posteriors.sum(axis=1, keepdims=True)

    def backward(grad: Float32Array) -> Float32Array:
        grad_logits = grad @ powers.mT * posteriors
        grad_logits -= posteriors * grad_logits.sum(axis=1, keepdims=True)
        grad_powers = posteriors.mT @ grad[..., :-1]
        grad_powers += grad_logits.mT @ (coefficients[:-1].T / TEMPERATURE)
        return grad_powers[..., :width] + 2 * centred * grad_powers[..., width:]

    return posteriors @ powers, backward


def compute_loss_gradient(vectors: Float32Array, labels: IndexArray) -> Float32Array:
    """Return the gradient by `vectors` of the cross-entropy of leave-one-out ridge regression.

    A photo that is the only one of its species serves only as a negative.
    """
    normalized, backward_norm = normalize_rows(vectors - vectors.mean(axis=0))
    species, batch_labels = np.unique(labels, return_inverse=True)
    targets = encode_one_hot(batch_labels, len(species))
    inverse = np.linalg.inv(normalized @ normalized.T + RIDGE * np.eye(len(labels)))
    diagonal = inverse.diagonal()[:, None]
    residuals = inverse @ targets / diagonal  # the exact leave-one-out residuals
    grad_scores = SCORE_SCALE * (softmax(SCORE_SCALE * (targets - residuals), axis=1) - targets)
    grad_scores *= (targets @ targets.sum(axis=0) > 1)[:, None] / (diagonal * len(labels))
    grad_inverse = np.diag((grad_scores * residuals).sum(axis=1)) - grad_scores @ targets.T
    grad_gram = -inverse @ (grad_inverse + grad_inverse.T) @ inverse
    grad = backward_norm(grad_gram.astype(np.float32) @ normalized)
    return grad - grad.mean(axis=0)

"""A multinomial logistic regression for small training sets, solved on their Gram matrix."""

import numpy as np

from tepal.datasets.labels import compute_balanced_weights, encode_one_hot
from tepal.utils.arrays import Float32Array, FloatArray, IndexArray

INVERSE_PENALTY = 100.0  # for centred vectors with a mean squared norm of 1
ITERATION_COUNT = 40  # more gain no accuracy
# In photos² × species, which is the cost of an iteration: 2,200 photos of 100 species.
MAX_PROBLEM_SIZE = 5e8
MAX_PHOTOS = 5000


def is_affordable(labels: IndexArray) -> bool:
    species_count = int(labels.max()) + 1
    return len(labels) <= MAX_PHOTOS and len(labels) ** 2 * species_count <= MAX_PROBLEM_SIZE


def fit_logistic_regression(
    vectors: FloatArray, labels: IndexArray, *, iteration_count: int = ITERATION_COUNT
) -> tuple[Float32Array, Float32Array]:
    """Return the weights (species, width) and biases, with every species weighted equally."""
    balanced_weights = compute_balanced_weights(labels)
    photo_weights = (balanced_weights / balanced_weights.mean()).astype(np.float32)[:, None]
    features = vectors.astype(np.float32)
    centre = (features * photo_weights).mean(axis=0)
    features -= centre
    gram = features @ features.T
    mean_squared_norm = max(gram.diagonal().mean(), np.float32(1e-12))
    gram /= mean_squared_norm
    targets = encode_one_hot(labels, int(labels.max()) + 1)
    # The softmax's curvature starts at 1 / species, and stays near that along the top direction.
    curvature = max(1 / targets.shape[1], 0.1) * _estimate_top_eigenvalue(gram, photo_weights)
    step_size = 1 / (curvature + 1 / INVERSE_PENALTY)

    coefficients = lookahead = np.zeros_like(targets)  # the weights are coefficientsᵀ × features
    for iteration in range(iteration_count):  # Nesterov's accelerated gradient descent
        logits = gram @ lookahead
        probabilities = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -30))
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        gradient = (probabilities - targets) * photo_weights + lookahead / INVERSE_PENALTY
        previous, coefficients = coefficients, lookahead - step_size * gradient
        lookahead = coefficients + iteration / (iteration + 3) * (coefficients - previous)
    weights = coefficients.T @ features / mean_squared_norm
    return weights, -weights @ centre


def _estimate_top_eigenvalue(gram: Float32Array, photo_weights: Float32Array) -> float:
    """Return that of `gram` × diag(`photo_weights`), by power iteration."""
    vector, eigenvalue = gram[:, [gram.diagonal().argmax()]], 0.0
    for _ in range(20):
        vector = gram @ (photo_weights * vector / (float(np.linalg.norm(vector)) or 1.0))
        eigenvalue = float(np.linalg.norm(vector))
    return eigenvalue

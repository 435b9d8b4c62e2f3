"""Logistic regression with non-negative coefficients and a Gaussian prior."""

import numpy as np

from tepal.utils.arrays import BoolArray, FloatArray

PRIOR_PRECISION = 0.25  # the inverse of a coefficient's variance
INTERCEPT_PRIOR_PRECISION = 0.05
MAX_ITERATIONS = 100
MAX_STEP = 1.0
EPSILON = 1e-6
TOLERANCE = 1e-7


def compute_sigmoid(logits: FloatArray) -> FloatArray:
    return np.exp(-np.logaddexp(0, -logits))


def compute_logit(probabilities: FloatArray) -> FloatArray:
    """Return the log-odds of `probabilities`, clipped to [`EPSILON`, 1 - `EPSILON`]."""
    clipped = np.clip(probabilities, EPSILON, 1 - EPSILON)
    return np.log(clipped / (1 - clipped))


def fit_logistic(
    features: FloatArray, targets: BoolArray, weights: FloatArray, prior_means: FloatArray
) -> tuple[FloatArray, float]:
    """Return the coefficients and the intercept with the highest posterior density.

    Each coefficient's prior is centred on its entry of `prior_means`. The solver is Newton's
    method, projected onto the non-negative coefficients; scipy.optimize is slow to import.
    """
    design = np.column_stack([features, np.ones(len(features))])
    means = np.append(prior_means, 0.0)
    precisions = np.append(np.full(len(prior_means), PRIOR_PRECISION), INTERCEPT_PRIOR_PRECISION)
    lower_bounds = np.append(np.zeros(len(prior_means)), -np.inf)
    parameters = means.copy()
    for _ in range(MAX_ITERATIONS):
        predicted = compute_sigmoid(design @ parameters)
        gradient = design.T @ (weights * (targets - predicted)) - precisions * (parameters - means)
        hessian = (design.T * (weights * predicted * (1 - predicted))) @ design
        hessian += np.diag(precisions)
        is_free = (parameters > lower_bounds) | (gradient > 0)
        step = np.linalg.solve(hessian[np.ix_(is_free, is_free)], gradient[is_free])
        step_size = np.abs(step).max()
        parameters[is_free] += step / max(step_size / MAX_STEP, 1)
        parameters = np.maximum(parameters, lower_bounds)
        if step_size < TOLERANCE:
            break
    return parameters[:-1], float(parameters[-1])

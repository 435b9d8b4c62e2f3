"""Regularised canonical correlation analysis against one-hot labels (Nakayama, Eq. 7)."""

import numpy as np
from scipy.linalg import cho_solve, cholesky

from tepal.utils.arrays import Float32Array, Float64Array

MIN_RELATIVE_EIGENVALUE = 1e-5  # relative to the largest squared correlation of a round


def compute_canonical_directions(
    covariance: Float32Array,
    class_means: Float32Array,
    priors: Float64Array,
    *,
    ridge: float,
    max_count: int,
) -> Float64Array:
    """Return A, whose at most `max_count` columns have Aᵀ (C_pp + ridge) A = 1 on the diagonal.

    C_pp is the inputs' `covariance`, whose lower triangle is read and overwritten. `ridge` is
    relative to the mean variance. For one-hot labels l, C_pl C_ll⁻¹ C_lp is the covariance of the
    class means, so one round gives at most one direction fewer than there are classes. Each further
    round is confined to the subspace orthogonal to the previous directions.
    """
    size = len(covariance)
    covariance[np.diag_indices(size)] += ridge * (covariance.trace() / size or 1)
    factor = cholesky(covariance.T, overwrite_a=True, check_finite=False), False

    def solve(columns: Float64Array) -> Float64Array:
        return cho_solve(factor, columns.astype(np.float32), check_finite=False).astype(np.float64)

    weighted_means = ((class_means - priors @ class_means) * np.sqrt(priors)[:, None]).T
    constrained_means = solved_means = solve(weighted_means)
    directions = basis = solved_basis = np.empty((size, 0))
    while (remaining_count := min(max_count, size) - directions.shape[1]) > 0:
        # The eigenvalues are the squared canonical correlations.
        eigenvalues, eigenvectors = np.linalg.eigh(weighted_means.T @ constrained_means)
        rank = int((eigenvalues > max(MIN_RELATIVE_EIGENVALUE * eigenvalues[-1], 1e-12)).sum())
        if not (count := min(rank, remaining_count, len(priors) - 1)):
            break
        coefficients = (eigenvectors[:, -count:] / np.sqrt(eigenvalues[-count:]))[:, ::-1]
        new_directions = constrained_means @ coefficients
        directions = np.hstack([directions, new_directions])
        if count < remaining_count:
            new_basis = np.linalg.qr(np.hstack([basis, new_directions])).Q[:, -count:]
            basis = np.hstack([basis, new_basis])
            solved_basis = np.hstack([solved_basis, solve(new_basis)])
            # The Lagrange multipliers of the constraint basisᵀ a = 0.
            multipliers = np.linalg.solve(basis.T @ solved_basis, basis.T @ solved_means)
            constrained_means = solved_means - solved_basis @ multipliers
    return directions

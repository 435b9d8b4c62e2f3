"""A mixture of Gaussians with diagonal covariances, and its fit by expectation-maximisation."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tepal.methods.fisher.jit import compile_kernel
from tepal.methods.fisher.matmul import multiply_matrices
from tepal.utils.arrays import Float32Array, Float64Array
from tepal.utils.parallel import map_ordered

BLOCK_ROWS = 2048
MIN_ROWS_PER_WORKER = 4096  # with fewer, starting a thread costs more than it saves
LOGIT_CUTOFF = 11.0  # a posterior whose logarithm is this far below the maximum is 0
MIN_RELATIVE_VARIANCE = 0.01  # relative to the variance of all samples in that dimension
KMEANS_SAMPLE_COUNT = 4096


class SufficientStatistics(NamedTuple):
    """Sums over descriptors, weighted by each Gaussian's posterior, about the mixture's centre."""

    counts: Float64Array  # (Gaussians,)
    sums: Float64Array  # (Gaussians, width)
    square_sums: Float64Array
    log_likelihood: float  # unweighted, and valid only at temperature 1


@dataclass(frozen=True)
class Mixture:
    weights: Float64Array
    means: Float64Array
    variances: Float64Array

    @cached_property
    def centre(self) -> Float32Array:
        """The mean, which is subtracted from descriptors so that their squares suit float32."""
        return (self.weights @ self.means).astype(np.float32)

    @cached_property
    def log_density(self) -> tuple[Float32Array, Float32Array]:
        """The coefficients and intercepts of each weighted log-density in [x, x²], x centred."""
        means = self.means - self.centre
        coefficients = np.hstack([means, np.full_like(means, -0.5)]) / np.tile(self.variances, 2)
        constants = (means**2 / self.variances + np.log(2 * np.pi * self.variances)).sum(axis=1)
        intercepts = np.log(self.weights) - constants / 2
        return coefficients.T.astype(np.float32, order="C"), intercepts.astype(np.float32)

    def compute_statistics(
        self,
        rows: Float32Array,
        weights: Float32Array | None = None,
        *,
        temperature: float = 1,
        worker_count: int = 1,
    ) -> SufficientStatistics:
        """Sum `rows` by `weights`. `temperature` divides the log-posteriors above the cutoff."""
        row_weights = np.ones(len(rows), np.float32) if weights is None else weights
        (coefficients, intercepts), scale = self.log_density, 1 / temperature
        width, shard_count = rows.shape[1], min(worker_count, len(rows) // MIN_ROWS_PER_WORKER + 1)

        def sum_shard(shard: int) -> Float64Array:
            totals = np.zeros((len(intercepts), 2 * width + 2))
            for start in range(0, len(rows), BLOCK_ROWS)[shard::shard_count]:
                block = slice(start, start + BLOCK_ROWS)
                powers = _compute_powers(rows[block], self.centre)
                logits = multiply_matrices(powers, coefficients)
                _add_statistics(powers, row_weights[block], logits, intercepts, scale, totals)
            return totals

        shard_totals = map_ordered(
            sum_shard, range(shard_count), worker_count=shard_count, prefetch_count=shard_count
        )
        sums = np.sum(list(shard_totals), axis=0)
        return SufficientStatistics(sums[:, -2], sums[:, :width], sums[:, width:-2], sums[0, -1])


def fit_mixture(
    samples: Float32Array,
    gaussian_count: int,
    *,
    rng: np.random.Generator,
    max_iterations: int = 100,
    tolerance: float = 1e-2,
    worker_count: int = 1,
) -> Mixture:
    """Iterate until the mean log-likelihood of `samples` gains less than `tolerance`.

    Variances have a floor, so no Gaussian can collapse on the identical descriptors of a blank
    background. One that loses all its samples is reinitialised beside the heaviest.
    """
    variance = samples.var(axis=0, dtype=np.float64)
    min_variance = MIN_RELATIVE_VARIANCE * np.maximum(variance, 1e-3 * variance.max() + 1e-8)
    means = _initialize_means(samples, gaussian_count, rng)
    variances = np.full(means.shape, 0.1 * variance.mean() + min_variance.max())
    mixture = Mixture(np.full(gaussian_count, 1 / gaussian_count), means, variances)
    previous_log_likelihood = -np.inf
    for _ in range(max_iterations):
        statistics = mixture.compute_statistics(samples, worker_count=worker_count)
        counts, divisors = statistics.counts, np.maximum(statistics.counts, 1e-10)[:, None]
        means = statistics.sums / divisors
        variances = np.maximum(statistics.square_sums / divisors - means**2, min_variance)
        for empty in np.flatnonzero(counts < 0.01):
            heaviest = counts.argmax()
            means[empty] = rng.normal(means[heaviest], 0.1 * np.sqrt(variances[heaviest]))
            variances[empty], counts[[empty, heaviest]] = variances[heaviest], counts[heaviest] / 2
        mixture = Mixture(counts / counts.sum(), means + mixture.centre, variances)
        if statistics.log_likelihood - previous_log_likelihood < tolerance * len(samples):
            break
        previous_log_likelihood = statistics.log_likelihood
    return mixture


def _initialize_means(samples: Float32Array, count: int, rng: np.random.Generator) -> Float64Array:
    """Select `count` of the `samples` by k-means++."""
    rows = samples[rng.choice(len(samples), min(KMEANS_SAMPLE_COUNT, len(samples)), replace=False)]
    indices, squared_distances = [0], np.full(len(rows), np.inf)
    for _ in range(count - 1):
        deltas = rows - rows[indices[-1]]
        squared_distances = np.minimum(squared_distances, np.einsum("ij,ij->i", deltas, deltas))
        threshold = rng.random() * squared_distances.sum() * 0.999999
        indices.append(int(squared_distances.cumsum().searchsorted(threshold)))
    return rows[indices].astype(np.float64)


@compile_kernel
def _compute_powers(rows: Float32Array, centre: Float32Array) -> Float32Array:
    """Return [x, x²] for each x in `rows - centre`."""
    width = len(centre)
    powers = np.empty((len(rows), 2, width), np.float32)
    for row in range(len(rows)):
        for i in range(width):
            powers[row, 0, i] = rows[row, i] - centre[i]
        for i in range(width):
            powers[row, 1, i] = (rows[row, i] - centre[i]) ** 2
    return powers.reshape(len(rows), 2 * width)


@compile_kernel
def _add_statistics(
    powers: Float32Array,
    weights: Float32Array,
    logits: Float32Array,
    intercepts: Float32Array,
    scale: float,
    out: Float64Array,
) -> None:
    """Add to `out` the weighted `powers`, then the counts, and the log-likelihood at [0, -1].

    `scale` is the inverse temperature. Only the few Gaussians above the cutoff are visited.
    """
    gaussian_count, width = len(intercepts), powers.shape[1]
    block_sums = np.zeros((gaussian_count, width), np.float32)
    active, odds = np.empty(gaussian_count + 1, np.uint32), np.empty(gaussian_count, np.float32)
    for row in range(len(powers)):
        max_logit = np.float32(-1e38)
        for k in range(gaussian_count):
            logits[row, k] += intercepts[k]
            max_logit = logits[row, k] if logits[row, k] > max_logit else max_logit
        active_count, total = np.uint32(0), np.float32(0)
        for k in range(gaussian_count):
            active[active_count] = k
            active_count += np.uint32(logits[row, k] - max_logit > np.float32(-LOGIT_CUTOFF))
        for j in range(active_count):
            odds[j] = np.exp(np.float32(scale) * (logits[row, active[j]] - max_logit))
            total += odds[j]
        for j in range(active_count):
            gaussian, posterior = active[j], weights[row] * odds[j] / total
            out[gaussian, width] += posterior
            for i in range(width):
                block_sums[gaussian, i] += posterior * powers[row, i]
        out[0, -1] += max_logit + np.log(total)
    for k in range(gaussian_count):
        for i in range(width):
            out[k, i] += block_sums[k, i]

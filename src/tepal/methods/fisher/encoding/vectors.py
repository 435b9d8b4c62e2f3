"""Fisher vectors (Perronnin et al., 2010), laid out as VLFeat's: all means, then all variances."""

import numpy as np

from tepal.methods.fisher.arrays import crop_centre
from tepal.methods.fisher.encoding.mixture import Mixture
from tepal.utils.arrays import Float32Array, Float64Array

type Sums = Float64Array | Float32Array


def compute_vector_width(
    gaussian_count: int, descriptor_width: int, band_count: int, include_centre: bool
) -> int:
    return 2 * gaussian_count * descriptor_width * (1 + band_count + bool(include_centre))


def compute_fisher_vector(
    grid: Float32Array,
    mixture: Mixture,
    *,
    band_count: int,
    include_centre: bool = False,
    normalize: bool = True,
    weights: Float32Array | None = None,
    temperature: float = 1,
    equalization: float = 0,
    worker_count: int = 1,
) -> Float32Array:
    """Encode regions of `grid`: the whole, `band_count` horizontal bands, and the central ninth.

    `weights` has one entry for each descriptor, and `temperature` softens the posteriors.
    `normalize` takes a signed square root, divides each Gaussian's block by its norm to the power
    `equalization`, and gives the regions equal norms and the whole vector a unit norm.
    """

    def split_regions(array: Float32Array) -> list[Float32Array]:
        regions = np.array_split(array, band_count, axis=-3) if band_count else [array]
        regions += [crop_centre(array)] if include_centre else []
        return [np.ascontiguousarray(region).reshape(-1, array.shape[-1]) for region in regions]

    weights = np.ones(grid.shape[:-1], np.float32) if weights is None else weights
    regions = zip(split_regions(grid), split_regions(weights[..., None]), strict=True)
    statistics = [
        mixture.compute_statistics(
            rows, row_weights[:, 0], temperature=temperature, worker_count=worker_count
        )[:3]
        for rows, row_weights in regions
    ]
    moments = [np.stack(sums) for sums in zip(*statistics, strict=True)]
    if band_count:  # the bands add up to the whole photo
        moments = [np.insert(sums, 0, sums[:band_count].sum(axis=0), axis=0) for sums in moments]
    vectors = compute_gradients(mixture, *moments).astype(np.float32)
    if normalize:
        squares = np.abs(vectors).reshape(len(vectors), 2, *mixture.means.shape)  # after the root
        if equalization:
            squares /= (squares.sum(axis=(1, 3), keepdims=True) + np.float32(1e-3)) ** equalization
        squares = squares.reshape(vectors.shape)
        norms = np.sqrt(len(vectors) * squares.sum(axis=1, keepdims=True) + np.float32(1e-20))
        vectors = np.copysign(np.sqrt(squares), vectors) / norms
    return vectors.ravel()


def compute_gradients(
    mixture: Mixture, counts: Sums, sums: Sums, square_sums: Sums
) -> Float64Array:
    """Return each region's gradient of the mean log-likelihood by the Gaussians' means and std."""
    counts, means = counts[:, :, None], mixture.means - mixture.centre
    grad_mean = (sums - counts * means) / np.sqrt(mixture.variances)
    grad_std = (square_sums - 2 * means * sums + counts * means**2) / mixture.variances - counts
    scale = np.maximum(counts.sum(axis=1, keepdims=True), 1) * np.sqrt(mixture.weights)[:, None]
    return np.hstack([grad_mean / scale, grad_std / (2**0.5 * scale)]).reshape(len(counts), -1)

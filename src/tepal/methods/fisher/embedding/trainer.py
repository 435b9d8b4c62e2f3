"""Fit a polynomial embedding by canonical correlation analysis (CCA), then by gradient descent."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import ssyrk

from tepal.datasets.labels import encode_labels, group_by_label
from tepal.methods.fisher.arrays import sample_descriptors
from tepal.methods.fisher.descriptors.pca import Pca
from tepal.methods.fisher.embedding.cca import compute_canonical_directions
from tepal.methods.fisher.embedding.polynomials import Polynomials
from tepal.methods.fisher.embedding.projection import Embedding
from tepal.methods.fisher.embedding.refinement import QuantizedPhoto, refine_embedding
from tepal.utils.arrays import Float32Array, Float64Array
from tepal.utils.parallel import count_cores
from tepal.utils.quantization import quantize_rows

COVARIANCE_STRIDE = 3  # the covariance is the largest cost, and with a ridge it needs fewer samples
MAX_DECORRELATION_SAMPLES = 20_000
MAX_REFINEMENT_SAMPLES_PER_PHOTO, MAX_REFINEMENT_BYTES = 1000, 300_000_000


class PhotoSummary(NamedTuple):
    label: int
    mean: Float32Array  # of all its polynomial vectors, not only the sampled ones
    samples: Float32Array  # neighbourhoods: each a descriptor followed by its neighbours
    quantized_photo: QuantizedPhoto | None  # for refinement by gradient descent


@dataclass(frozen=True, kw_only=True)
class EmbeddingTrainer:
    """Fits an `Embedding` from a summary of each photo, so that no grid stays in memory.

    CCA's `ridge` acts on descriptors divided by their std to the power `whitening`, with the
    first-order terms multiplied by `linear_gain`. Variation between the photos of a class does not
    average out over descriptors, so its covariance is added with `photo_covariance_weight`.
    """

    polynomials: Polynomials
    photo_count: int
    sample_count: int  # from all photos together
    width: int
    ridge: float
    whitening: float
    linear_gain: float
    photo_covariance_weight: float
    normalize: bool
    refine_epochs: int
    int8: bool

    def summarize_photo(
        self,
        label: int,
        grid: Float32Array,
        rng: np.random.Generator,
        weights: Float32Array | None = None,
    ) -> PhotoSummary:
        rows, quantized_photo = self.polynomials.gather_neighbourhoods(grid), None
        samples = sample_descriptors(rows, ceil(self.sample_count / self.photo_count), rng, weights)
        # Refinement starts from the descriptor itself, so that must be as wide as the embedding.
        if self.refine_epochs and self.width <= grid.shape[-1]:
            count = ceil(MAX_REFINEMENT_BYTES / (self.photo_count * rows.shape[1]))
            count = min(count, MAX_REFINEMENT_SAMPLES_PER_PHOTO)
            codes, scales = quantize_rows(sample_descriptors(rows, count, rng, weights))
            quantized_photo = QuantizedPhoto(label, codes, scales)
        mean = self.polynomials.compute_mean(rows, weights)
        return PhotoSummary(label, mean, samples, quantized_photo)

    def fit(
        self, summaries: Iterable[PhotoSummary], rng: np.random.Generator
    ) -> tuple[Embedding, Float32Array]:
        """Return the embedding, and the sampled neighbourhoods of all `summaries`."""
        labels, mean_list, sample_list, photos = zip(*summaries, strict=True)
        means, samples = np.stack(mean_list), np.concatenate(sample_list)
        del mean_list, sample_list  # release their memory before the covariance is allocated
        int8, worker_count = self.int8 and self.polynomials.supports_int8(), count_cores()
        components = self._fit_cca(labels, means, samples, int8)
        # A diagonal mixture needs uncorrelated coordinates, which CCA's ridge and rounds prevent.
        rows = samples[:: ceil(len(samples) / MAX_DECORRELATION_SAMPLES)]
        latent = self.polynomials.project(rows, components, worker_count=worker_count)
        pca = Pca.fit(latent, self.width)
        components, bias = pca.axes.T @ components, -pca.mean @ pca.axes
        embedding = Embedding(self.polynomials, components, bias, self.normalize)
        if photos[0] is not None:
            embedding = refine_embedding(
                embedding, photos, samples, self.refine_epochs, rng, int8, worker_count
            )
        return embedding, samples

    def _fit_cca(
        self, labels: Sequence[int], means: Float32Array, samples: Float32Array, int8: bool
    ) -> Float32Array:
        """Return the components. The photos' `means` are centred on their class means in place."""
        classes = group_by_label(encode_labels(labels))
        priors = np.array([len(indices) for indices in classes]) / len(labels)
        class_means = np.stack([means[indices].mean(axis=0) for indices in classes])
        for indices, class_mean in zip(classes, class_means, strict=True):
            means[indices] -= class_mean
        covariance = self.polynomials.compute_covariance(
            samples[::COVARIANCE_STRIDE], int8=int8, worker_count=count_cores()
        )
        if weight := self.photo_covariance_weight / len(means):
            covariance = ssyrk(weight, means.T, 1, covariance.T, overwrite_c=True).T
        scales = self.polynomials.compute_term_scales(
            1 - self.whitening, linear_gain=self.linear_gain
        )
        covariance *= scales
        covariance *= scales[:, None]
        directions = compute_canonical_directions(
            covariance, class_means * scales, priors, ridge=self.ridge, max_count=self.width
        )
        return _complete_basis(directions.T * scales, self.width)


def _complete_basis(directions: Float64Array, width: int) -> Float32Array:
    """Extend `directions` to `width` rows with orthogonal directions among the first terms."""
    count, components = len(directions), np.zeros((width, directions.shape[1]), np.float32)
    basis = np.linalg.qr(directions[:, :width].T, mode="complete").Q
    components[:count], components[count : len(basis), :width] = directions, basis.T[count:]
    return components

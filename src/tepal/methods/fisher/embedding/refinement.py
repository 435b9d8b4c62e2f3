"""Refine an embedding by gradient descent, so that its Fisher vectors separate the species.

Canonical correlation analysis (CCA) separates the means of the embedded descriptors. A Fisher
vector encodes much more, and for it CCA's directions are often no better than PCA's.
The Fisher vectors here have the default settings, whatever the encoder's are.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import reduce
from itertools import chain, islice
from math import ceil
from operator import call
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import orthogonal_procrustes

from tepal.datasets.labels import encode_labels, group_by_label
from tepal.methods.fisher import defaults
from tepal.methods.fisher.arrays import sample_descriptors
from tepal.methods.fisher.embedding import loss
from tepal.methods.fisher.embedding.projection import Embedding
from tepal.methods.fisher.encoding.mixture import fit_mixture
from tepal.utils.arrays import Float32Array
from tepal.utils.parallel import limit_blas_threads

TARGET_BATCH_SIZE = 96  # photos, divided between the species if there are few
MAX_BATCH_SIZE = 192  # many species get a larger batch, because they are each other's negatives
MIN_PHOTOS_PER_SPECIES, DESCRIPTORS_PER_PHOTO = 3, 320  # in a batch
CHUNK_SIZE = 8  # photos in a worker's task
MIXTURE_SAMPLE_COUNT = 30_000
MIXTURE_FIT_SCHEDULE = (0, 0.2, 0.5)  # fractions of the steps
INITIAL_CCA_WEIGHT = 0.25
LEARNING_RATE = 0.06  # relative to the mean norm of the components
NEIGHBOUR_RATE_FACTOR, RATE_STD_POWER = 0.3, 0.75
ADAM_BETA1, ADAM_BETA2 = 0.9, 0.99


class QuantizedPhoto(NamedTuple):
    """A sample of a photo's neighbourhoods (each a descriptor and its neighbours), in int8."""

    label: int
    codes: NDArray[np.int8]
    scales: Float32Array

    def sample_rows(self, count: int, rng: np.random.Generator) -> Float32Array:
        indices = np.resize(rng.permutation(len(self.codes)), count)
        return self.codes[indices] * self.scales[indices, None]


def refine_embedding(
    embedding: Embedding,
    photos: Sequence[QuantizedPhoto],
    samples: Float32Array,
    epochs: int,
    rng: np.random.Generator,
    int8: bool,
    worker_count: int,
) -> Embedding:
    """Refine an `embedding` no wider than its descriptor. `samples` are neighbourhoods."""
    polynomials, mean = embedding.polynomials, embedding.polynomials.compute_mean(samples)
    samples = sample_descriptors(samples, MIXTURE_SAMPLE_COUNT, rng)

    def forward(
        chunk: list[QuantizedPhoto], chunk_rng: np.random.Generator
    ) -> tuple[Float32Array, loss.Backward]:
        """Return a vector for each photo of `chunk`, and the backward pass to the components."""
        count = min(DESCRIPTORS_PER_PHOTO, max(len(photo.codes) for photo in chunk))
        rows = np.concatenate([photo.sample_rows(count, chunk_rng) for photo in chunk])
        latent = embedding.project_rows(rows, int8=int8)
        latent, backward_norm = loss.normalize_rows(latent, 1 if embedding.normalize else 0)
        grids = latent.reshape(len(chunk), count, -1)
        vectors, backward_encoding = loss.encode_photos(grids, mixture)

        def backward(grad_vectors: Float32Array) -> Float32Array:
            grad_latent = backward_norm(backward_encoding(grad_vectors).reshape(latent.shape))
            grad_components = polynomials.compute_weighted_sums(rows, grad_latent, int8=int8)
            return grad_components - np.outer(grad_latent.sum(axis=0), mean)

        return vectors, backward

    def compute_gradient(batch: list[QuantizedPhoto]) -> Float32Array:
        starts = range(0, len(batch), CHUNK_SIZE)
        labels = np.array([photo.label for photo in batch])
        chunks = [batch[start : start + CHUNK_SIZE] for start in starts]
        vectors, backwards = zip(*pool.map(forward, chunks, rng.spawn(len(chunks))), strict=True)
        grad_vectors = loss.compute_loss_gradient(np.concatenate(vectors), labels)
        return reduce(np.add, pool.map(call, backwards, np.split(grad_vectors, starts[1:])))

    def replace_components(components: Float32Array) -> Embedding:
        return replace(embedding, components=components, bias=-components @ mean)

    embedding = replace_components(_initialize_components(embedding, samples, int8, worker_count))
    mean_norm = np.linalg.norm(embedding.components, axis=1).mean()
    rates = polynomials.compute_term_scales(RATE_STD_POWER, neighbour_gain=NEIGHBOUR_RATE_FACTOR)
    rates *= LEARNING_RATE * mean_norm / np.linalg.norm(rates)
    batch_size, batches = _create_batches(photos, rng)
    step_count = ceil(epochs * len(photos) / batch_size)
    first_moment, second_moment = np.zeros((2, *embedding.components.shape), np.float32)
    with limit_blas_threads(1), ThreadPoolExecutor(worker_count) as pool:
        for step, batch in enumerate(islice(batches, step_count)):
            if step in {int(fraction * step_count) for fraction in MIXTURE_FIT_SCHEDULE}:
                latent = embedding.embed_rows(samples, int8=int8, worker_count=worker_count)
                mixture = fit_mixture(
                    latent, defaults.GAUSSIAN_COUNT, rng=rng, worker_count=worker_count
                )
            gradient = compute_gradient(batch)
            first_moment += (1 - ADAM_BETA1) * (gradient - first_moment)
            second_moment += (1 - ADAM_BETA2) * (np.square(gradient) - second_moment)
            step_size = (1 - ADAM_BETA2 ** (step + 1)) ** 0.5 / (1 - ADAM_BETA1 ** (step + 1))
            step_size *= min(1, 2 * (1 - step / step_count))  # linear decay in the second half
            update = step_size * rates * first_moment / (np.sqrt(second_moment) + 1e-9)
            embedding = replace_components(embedding.components - update)
    return embedding


def _initialize_components(
    embedding: Embedding, samples: Float32Array, int8: bool, worker_count: int
) -> Float32Array:
    """Blend the descriptor, whose axes suit a diagonal mixture, with CCA rotated onto them."""
    width, identity = len(embedding.components), np.zeros_like(embedding.components)
    std = embedding.polynomials.std[:width]
    identity[:, :width], descriptors = np.diag(std), samples[:, :width] * std
    latent = embedding.project_rows(samples, int8=int8, worker_count=worker_count)
    scale = descriptors.std() / max(latent.std(), 1e-9)
    rotation = orthogonal_procrustes(latent, descriptors)[0] * scale
    cca_term = INITIAL_CCA_WEIGHT * rotation.T @ embedding.components
    return cca_term + (1 - INITIAL_CCA_WEIGHT) * identity


def _create_batches(
    photos: Sequence[QuantizedPhoto], rng: np.random.Generator
) -> tuple[int, Iterator[list[QuantizedPhoto]]]:
    """Return the batch size, and an infinite iterator of batches with a few photos per species.

    No photo repeats within a batch, because its copy would leak its label to the regression.
    """
    classes = group_by_label(encode_labels(photo.label for photo in photos))
    max_per_species = max(MIN_PHOTOS_PER_SPECIES, TARGET_BATCH_SIZE // len(classes))
    size = min(sum(min(len(indices), max_per_species) for indices in classes), MAX_BATCH_SIZE)

    def sample_batch() -> list[QuantizedPhoto]:
        labels = rng.permutation(len(classes))
        groups = (rng.permutation(classes[label])[:max_per_species] for label in labels)
        return [photos[index] for index in islice(chain.from_iterable(groups), size)]

    return size, iter(sample_batch, None)

"""Fit each part's PCA, foreground model, embedding and mixture to samples of the photos.

Together these are its codebook. A part is a descriptor kind with a projection, such as "sift:2".
"""

from collections.abc import Callable
from enum import IntEnum
from functools import cache
from math import ceil

import msgspec
import numpy as np
from numpy.typing import NDArray

from tepal.datasets.labels import group_by_label
from tepal.methods.fisher.arrays import crop_centre, sample_descriptors
from tepal.methods.fisher.codebooks.codebook import Codebook, Extractor
from tepal.methods.fisher.codebooks.encoder import Codebooks
from tepal.methods.fisher.config import FisherConfig
from tepal.methods.fisher.descriptors.extraction import extract_descriptors
from tepal.methods.fisher.descriptors.foreground import ForegroundModel
from tepal.methods.fisher.descriptors.pca import Pca
from tepal.methods.fisher.embedding.polynomials import Polynomials
from tepal.methods.fisher.embedding.projection import Embedding
from tepal.methods.fisher.embedding.trainer import EmbeddingTrainer, PhotoSummary
from tepal.methods.fisher.encoding.mixture import fit_mixture
from tepal.methods.fisher.schema import EncoderSpec
from tepal.methods.options import TrainingOptions
from tepal.utils.arrays import Float32Array, IndexArray
from tepal.utils.logging import logger
from tepal.utils.parallel import count_cores, map_parallel

MAX_PCA_PHOTOS = 400
EMBEDDING_PHOTO_COUNT, MIN_EMBEDDING_PHOTOS_PER_SPECIES = 2000, 8


class RandomStream(IntEnum):
    MIXTURE, PCA_PHOTOS, PCA_SAMPLES, EMBEDDING, EMBEDDING_SAMPLES, FOREGROUND_SAMPLES = range(6)


class CodebookFitter:
    """Fits codebooks to the photos at `train_indices`, which index `labels` and `load_pixels`."""

    def __init__(
        self,
        config: FisherConfig,
        options: TrainingOptions,
        load_pixels: Callable[[int], NDArray[np.uint8]],
        labels: IndexArray,
        train_indices: IndexArray,
    ) -> None:
        self.config, self.options, self.load_pixels = config, options, load_pixels
        self.labels, self.train_indices = labels, train_indices
        settings = config.to_settings()  # a manifest uses the same keys
        self.spec = msgspec.convert(settings | {"sampling": settings}, EncoderSpec)
        shuffled_indices = self._create_rng(RandomStream.PCA_PHOTOS).permutation(train_indices)
        self.pca_indices = shuffled_indices[:MAX_PCA_PHOTOS].tolist()
        self.samples_per_photo = ceil(config.projection.sample_count / len(self.pca_indices))

    def fit(self, part_names: list[str]) -> Codebooks:
        """Fit each of `part_names`. A part's codebook does not depend on the other parts."""
        encoding, parts, fit_extractor = self.config.encoding, {}, cache(self._fit_extractor)
        for name in part_names:
            logger.info("Learning the codebook of %s.", name)
            kind, projection = name.split(":")
            (extractor, samples), embedding = fit_extractor(kind), None
            if projection != "pca":
                embedding, samples = self._fit_embedding(extractor, samples, int(projection))
            elif extractor.foreground:
                samples = self._sample_foreground(extractor)
            rng = self._create_rng(RandomStream.MIXTURE)
            mixture = fit_mixture(
                samples, encoding.gaussian_count, rng=rng, worker_count=count_cores()
            )
            parts[name] = Codebook(extractor, embedding, mixture)
        return Codebooks(self.spec, parts)

    def _fit_extractor(self, kind: str) -> tuple[Extractor, Float32Array]:
        """Return the extractor of `kind`, and a uniform sample of its descriptors after PCA."""

        def sample_photo(index: int) -> tuple[Float32Array, Float32Array]:
            grid = extract_descriptors(self.load_pixels(index), kind, self.spec.grid_spec)
            rng, count = self._create_rng(RandomStream.PCA_SAMPLES, index), self.samples_per_photo
            samples = sample_descriptors(grid, count, rng)
            return samples, sample_descriptors(crop_centre(grid), ceil(count / 2), rng)

        photo_samples = map_parallel(sample_photo, self.pca_indices, progress=False)
        samples, centre_samples = map(np.concatenate, zip(*photo_samples, strict=True))
        # As in Nakayama (2013), a narrow descriptor such as self-similarity is not transformed.
        width, pca_width = samples.shape[1], self.config.projection.pca_width
        pca = Pca.create_identity(width) if width <= pca_width else Pca.fit(samples, pca_width)
        samples, foreground = pca(samples), None
        if self.config.encoding.weight_foreground:
            foreground = ForegroundModel.fit(pca(centre_samples), samples)
        return Extractor(kind, pca, foreground), samples

    def _sample_foreground(self, extractor: Extractor) -> Float32Array:
        """Return descriptors after PCA, sampled in proportion to their foreground weights."""

        def sample_photo(index: int) -> Float32Array:
            grid, weights = extractor(self.load_pixels(index), self.spec.grid_spec)
            rng = self._create_rng(RandomStream.FOREGROUND_SAMPLES, index)
            return sample_descriptors(grid, self.samples_per_photo, rng, weights)

        return np.concatenate(list(map_parallel(sample_photo, self.pca_indices, progress=False)))

    def _fit_embedding(
        self, extractor: Extractor, samples: Float32Array, neighbour_count: int
    ) -> tuple[Embedding, Float32Array]:
        """Return the embedding, and a sample of its latent descriptors."""
        projection, embedding_config = self.config.projection, self.config.embedding
        rng = self._create_rng(RandomStream.EMBEDDING)
        offset = max(round(projection.neighbour_offset / self.spec.grid_spec.stride), 1)
        quota = EMBEDDING_PHOTO_COUNT // (int(self.labels.max()) + 1)
        quota = max(quota, MIN_EMBEDDING_PHOTOS_PER_SPECIES)
        classes = group_by_label(self.labels[self.train_indices])
        selected = np.concatenate(
            [rng.permutation(photo_indices)[:quota] for photo_indices in classes]
        )
        clip_limit = embedding_config.clip_limit or None
        trainer = EmbeddingTrainer(
            polynomials=Polynomials.fit(samples, neighbour_count, offset, clip_limit),
            photo_count=len(selected),
            sample_count=projection.sample_count,
            width=projection.latent_width,
            int8=not self.options.float32,
            **embedding_config.model_dump(exclude={"clip_limit"}),
        )

        def summarize_photo(index: int) -> PhotoSummary:
            grid, weights = extractor(self.load_pixels(index), self.spec.grid_spec)
            photo_rng = self._create_rng(RandomStream.EMBEDDING_SAMPLES, index)
            return trainer.summarize_photo(self.labels[index], grid, photo_rng, weights)

        indices = self.train_indices[selected].tolist()
        summaries = map_parallel(summarize_photo, indices, progress=self.options.progress)
        embedding, rows = trainer.fit(summaries, rng)
        return embedding, embedding.embed_rows(rows, int8=trainer.int8, worker_count=count_cores())

    def _create_rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([int(self.options.seed), *stream])

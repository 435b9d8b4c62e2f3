"""Train the `fisher` method: fit the codebooks, encode the photos, and fit the classifiers.

A part is a descriptor kind with a projection, and its codebook adds a Gaussian mixture.
A domain is a photo type with its own classifier. A signature is a count sketch of a wide vector.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tepal.datasets.domains import get_domain
from tepal.datasets.records import PhotoRecord
from tepal.datasets.splits import select_validation_photos
from tepal.features.encoder import EncodedPhoto
from tepal.features.inspection import inspect_file
from tepal.features.pixel_cache import PixelCache
from tepal.features.signatures import compute_signatures
from tepal.features.training_set import build_training_set
from tepal.heads.fit_result import FitResult
from tepal.heads.routing import fit_domain_classifiers
from tepal.methods.base import TrainingResult
from tepal.methods.fisher.classification.feature_store import open_feature_store
from tepal.methods.fisher.classification.fitting import ClassifierFitter
from tepal.methods.fisher.codebooks.encoder import FisherEncoder
from tepal.methods.fisher.codebooks.fitting import CodebookFitter
from tepal.methods.fisher.config import FisherConfig
from tepal.methods.fisher.encoding.vectors import compute_vector_width
from tepal.methods.options import TrainingOptions
from tepal.utils.arrays import Float32Array, IndexArray
from tepal.utils.logging import logger
from tepal.utils.parallel import map_parallel
from tepal.utils.quantization import quantize_rows

PIXEL_CACHE_BYTES = 1e9


def train_fisher(
    records: list[PhotoRecord], options: TrainingOptions, config: FisherConfig
) -> TrainingResult:
    seed, size, encoding = int(options.seed), config.extraction.size, config.encoding
    domains = sorted({get_domain(record.organ, config.routing) or "" for record in records})
    parts = list(dict.fromkeys(part for name in ("", *domains) for part in config.get_parts(name)))
    latent_width = sum(
        config.get_reduced_width(part) if part.endswith(":pca") else config.projection.latent_width
        for part in parts
    )
    width = compute_vector_width(
        encoding.gaussian_count, latent_width, encoding.band_count, encoding.include_centre
    )
    pixel_cache = PixelCache(size, max_bytes=PIXEL_CACHE_BYTES, keep_aspect_ratio=True)

    def inspect_photo(path: Path) -> EncodedPhoto:
        photo, pixels = inspect_file(path, size)
        if pixels is not None:
            pixel_cache.put(photo.file_hash, pixels)
        return photo

    def load_pixels(index: int) -> NDArray[np.uint8]:
        return pixel_cache.get(training_set.paths[index], training_set.file_hashes[index])

    def encode_photo(index: int) -> tuple[NDArray[np.int8], Float32Array, NDArray[Any]]:
        vectors = encoder.compute_vectors(load_pixels(index)[None])
        return *quantize_rows(vectors), compute_signatures(vectors)[0]

    def fit_classifier(domain: str | None, indices: IndexArray, labels: IndexArray) -> FitResult:
        column_ranges = [codebooks.column_ranges[part] for part in config.get_parts(domain)]
        range_groups = (
            [column_ranges]
            if config.fusion == "early"
            else [[column_range] for column_range in column_ranges]
        )
        is_scorable = validation_mask[indices] & np.isin(labels, labels[~validation_mask[indices]])
        return ClassifierFitter(store, indices, labels, is_scorable, seed).fit(range_groups)

    with open_feature_store(len(records) * width) as store:
        # Photos of one plant are grouped by histograms, because the codebooks need the split first.
        inspect_photos = partial(map_parallel, inspect_photo, progress=options.progress)
        training_set = build_training_set(
            inspect_photos, records, options.source, device="cpu", split_by=options.split_by
        )
        labels, rng = training_set.labels, np.random.default_rng(seed)
        validation_mask = select_validation_photos(
            labels, training_set.groups, training_set.validation_mask, rng=rng
        )
        # The embedding learns from labels, so it must not see the validation photos.
        train_indices = np.flatnonzero(~validation_mask)
        codebooks = CodebookFitter(config, options, load_pixels, labels, train_indices).fit(parts)
        encoder = FisherEncoder(codebooks, float32=options.float32)

        logger.info("Encoding the photos.")
        signature_width = compute_signatures(np.ones((1, width))).shape[1]
        signatures = np.empty((len(labels), signature_width), np.float16)
        encoded_photos = map_parallel(encode_photo, range(len(labels)), progress=options.progress)
        for index, (codes, scales, signature) in enumerate(encoded_photos):
            store.append(codes, scales)
            signatures[index] = signature
        pixel_cache.clear()

        logger.info("Tuning the classifiers on held-out plants.")
        fit = fit_domain_classifiers(training_set, config.routing, fit_classifier)
    fit = replace(fit, settings={"subclasses": "off"} | config.to_settings() | fit.settings)
    return TrainingResult(encoder, replace(training_set, vectors=signatures), fit)

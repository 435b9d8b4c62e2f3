"""Resolve `--quality`, `--backbone` and `--size` to a network, and announce what it will cost."""

import time

import numpy as np

from tepal.backbones.encoder import BackboneEncoder
from tepal.backbones.preparation import prepare_backbone
from tepal.backbones.quality import BEST_LEVEL, FAST_LEVEL, QualityLevel
from tepal.backbones.registry import BUILTIN_BACKBONES
from tepal.backbones.sources import is_downloaded
from tepal.backbones.spec import Backbone
from tepal.methods.options import FitOptions
from tepal.utils.logging import logger
from tepal.utils.parallel import count_cores
from tepal.utils.text import format_count


def prepare_requested_backbone(name: str | None, options: FitOptions, photo_count: int) -> Backbone:
    """Return the backbone `name`, or else that of `options.quality`, where `auto` starts fast."""
    if name is None and options.quality == "best" and options.weights is None:
        level = BEST_LEVEL
        if options.size:  # the cost is about proportional to the number of patches
            cost = level.cost * (options.size / level.size) ** 2
            level = level._replace(size=options.size, cost=cost)
        fast_encoder = BackboneEncoder(prepare_backbone(FAST_LEVEL.backbone), device=options.device)
        return prepare_level(level, fast_encoder, photo_count + options.background_photo_count)
    return prepare_backbone(name or FAST_LEVEL.backbone, weights=options.weights, size=options.size)


def prepare_level(level: QualityLevel, fast_encoder: BackboneEncoder, photo_count: int) -> Backbone:
    """Log the download and the time that `photo_count` photos need, and prepare the backbone."""
    entry = BUILTIN_BACKBONES[level.backbone]
    minutes = photo_count * level.cost * _measure_seconds_per_photo(fast_encoder) / 60
    logger.info(
        "Using %s at %d pixels: %sup to about %s for %s. --quality fast trains and identifies "
        "about %d times as fast.",
        level.backbone,
        level.size,
        "" if is_downloaded(entry.source) else f"a download of {entry.megabytes:,} MB, then ",
        format_count(max(round(minutes), 1), "minute"),
        format_count(photo_count, "photo"),
        level.cost,
    )
    return prepare_backbone(level.backbone, size=level.size)


def _measure_seconds_per_photo(encoder: BackboneEncoder) -> float:
    """Time `encoder` on all cores. Only the announced duration depends on the result."""
    photos = np.zeros((4 * max(count_cores(), encoder.batch_size), 32, 32, 3), np.uint8)
    list(encoder.encode(photos[:1]))  # the first run allocates
    start = time.perf_counter()
    list(encoder.encode(photos))
    return (time.perf_counter() - start) / len(photos)

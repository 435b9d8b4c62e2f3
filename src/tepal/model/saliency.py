"""Occlusion saliency: how much a species' score drops when each part of a photo is hidden.

A ViT hides a window by pooling only the patch tokens outside it, so one inference serves all
windows. Any other encoder needs an inference for each, on a copy in which the window is grey.
"""

from itertools import product
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from tepal.backbones.encoder import BackboneEncoder
from tepal.features.encoder import Encoder
from tepal.heads.base import Head
from tepal.images.decoding import Photo, decode_photo, read_photo_content
from tepal.utils.parallel import map_parallel

WINDOWS_PER_SIDE = 6
WINDOW_FRACTION = 3 / 8  # of a side. A ViT's output barely changes for a smaller window.
OCCLUSION_GREY = 124
MAP_SIZE = 64
OUTPUT_SIZE = 448
OVERLAY_COLOUR = (8, 12, 48)


def supports_masks(encoder: Encoder) -> TypeGuard[BackboneEncoder]:
    """Return whether a saliency map takes one inference with `encoder`."""
    return isinstance(encoder, BackboneEncoder) and encoder.supports_masks


def create_saliency_map(
    encoder: Encoder, head: Head, photo: Photo, species: int | None
) -> Image.Image:
    """Return `photo`, darkened where it is no evidence for `species` (None for the top one)."""
    content = read_photo_content(photo)
    scores = head.compute_scores(_compute_occluded_vectors(encoder, content))
    margins = scores[:, scores[0].argmax() if species is None else species] - scores.mean(axis=1)
    saliency = _compute_saliency(margins[0] - margins[1:])
    image = Image.fromarray(decode_photo(content, OUTPUT_SIZE, keep_aspect_ratio=True))
    mask = Image.fromarray((255 * (0.15 + 0.85 * saliency**1.5)).astype(np.uint8))
    mask = mask.filter(ImageFilter.GaussianBlur(2)).resize(image.size, Image.Resampling.BICUBIC)
    return Image.composite(image, Image.new("RGB", image.size, OVERLAY_COLOUR), mask)


def _compute_occluded_vectors(encoder: Encoder, content: Any) -> NDArray[np.float32]:
    """Return the vector of the photo `content`, and then one with each window hidden."""
    if supports_masks(encoder):
        # `encoder.decode_photo` would start to load a session without the tokens as outputs.
        pixels = decode_photo(content, encoder.size)
        return encoder.compute_masked_vectors(pixels, _create_masks(MAP_SIZE, MAP_SIZE))
    pixels = encoder.decode_photo(content)
    views = np.where(_create_masks(*pixels.shape[:2])[..., None], np.uint8(OCCLUSION_GREY), pixels)
    batches = np.split(views, range(encoder.batch_size, len(views), encoder.batch_size))
    return np.concatenate(list(map_parallel(encoder.compute_vectors, batches, progress=False)))


def _compute_saliency(score_drops: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return each pixel's mean of the `score_drops` of its windows, scaled from 0 to 1."""
    masks = _create_masks(MAP_SIZE, MAP_SIZE)[1:].astype(np.float32)
    means = np.maximum(np.tensordot(score_drops, masks, 1) / masks.sum(axis=0), 0)
    return means / max(means.max(), 1e-9)


def _create_masks(height: int, width: int) -> NDArray[np.bool_]:
    """Return an empty mask, and then one that is True inside each window."""

    def list_slices(length: int) -> list[slice]:
        side = round(WINDOW_FRACTION * length)
        starts = np.linspace(0, length - side, WINDOWS_PER_SIDE).astype(int)
        return [slice(start, start + side) for start in starts]

    masks = np.zeros((1 + WINDOWS_PER_SIDE**2, height, width), np.bool_)
    windows = product(list_slices(height), list_slices(width))
    for mask, window in zip(masks[1:], windows, strict=True):
        mask[window] = True
    return masks

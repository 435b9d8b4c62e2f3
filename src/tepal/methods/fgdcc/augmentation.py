"""Augment a whole batch at once, on the training device. A view is an augmented photo.

All parameters are drawn on the host, so augmentation never synchronises with the device.
RandAugment has the operations and magnitudes of timm's `rand-m9-mstd0.5-inc1`.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torchvision.transforms.v2.functional import equalize

from tepal.methods.fgdcc.config import AugmentationConfig

LAYER_COUNT = 2  # of RandAugment; each layer applies to half of the photos
FILL_VALUE = 120.0  # of the pixels that a geometric operation uncovers


class ViewParameters(NamedTuple):
    """The augmentation of each photo in a batch, in coordinates from -1 to 1."""

    affine: Tensor  # (photos, 2, 3): from the view to the crop
    crop_box: Tensor  # (photos, 2, 2): the centre and the half size
    erased_box: Tensor  # likewise
    operations: Tensor  # (photos, layers): an index into COLOUR_OPERATIONS, or larger for none
    magnitudes: Tensor  # (photos, layers): from -1 to 1


def _to_greyscale(images: Tensor) -> Tensor:
    return 0.299 * images[:, :1] + 0.587 * images[:, 1:2] + 0.114 * images[:, 2:]


def _apply_blur(images: Tensor) -> Tensor:
    box_means = functional.avg_pool2d(images, 3, stride=1, padding=1, count_include_pad=False)
    return (9 * box_means + 4 * images) / 13


def _stretch_contrast(images: Tensor) -> Tensor:
    low, high = images.amin((2, 3), keepdim=True), images.amax((2, 3), keepdim=True)
    return torch.where(high > low, (images - low) * 255 / (high - low), images)


def _extrapolate_from(baseline: Tensor, images: Tensor, magnitude: Tensor) -> Tensor:
    return images + 0.9 * magnitude * (images - baseline)


# Each maps images `x` with values from 0 to 255, and their magnitudes `m`, to images.
COLOUR_OPERATIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "autocontrast": lambda x, _: _stretch_contrast(x),
    "equalise": lambda x, _: equalize(x.to(torch.uint8)).float(),
    "invert": lambda x, _: 255 - x,
    "posterise": lambda x, m: x - x % 2 ** (4 + (4 * m.abs()).floor()),
    "solarise": lambda x, m: torch.where(x < 256 * (1 - m.abs()), x, 255 - x),
    "solarise_add": lambda x, m: x + (x < 128) * 110 * m.abs(),
    "colour": lambda x, m: _extrapolate_from(_to_greyscale(x), x, m),
    "contrast": lambda x, m: _extrapolate_from(_to_greyscale(x).mean((2, 3), keepdim=True), x, m),
    "brightness": lambda x, m: x * (1 + 0.9 * m),
    "sharpness": lambda x, m: _extrapolate_from(_apply_blur(x), x, m),
}
# Shear and translation along x and y: the row and column in the affine matrix, and the maximum.
_AFFINE_OPERATIONS = ((0, 1, 0.3), (1, 0, 0.3), (0, 2, 0.9), (1, 2, 0.9))
_ROTATION_INDEX = len(COLOUR_OPERATIONS) + len(_AFFINE_OPERATIONS)  # the last operation


def compute_decode_size(config: AugmentationConfig, train_size: int) -> int:
    """Return the image size at which the average crop has `train_size` without resampling."""
    return round(train_size / ((1 + config.min_crop_area) / 2) ** 0.5)


def sample_views(
    config: AugmentationConfig, count: int, rng: np.random.Generator
) -> ViewParameters:
    affine = _build_rotations(rng.integers(4, size=count) * np.pi / 2 * config.quarter_turns)
    affine[:, 0] *= rng.choice([-1, 1], (count, 1))
    shape = count, LAYER_COUNT
    operations = rng.integers(2 * (_ROTATION_INDEX + 1), size=shape)
    if not config.randaugment_magnitude:
        operations[:] = _ROTATION_INDEX + 1
    magnitudes = np.clip(rng.normal(config.randaugment_magnitude, 0.5, shape), 0, 10) / 10
    magnitudes *= rng.choice([-1, 1], shape)
    for operation, magnitude in zip(operations.T, magnitudes.T, strict=True):
        transform = _build_rotations((operation == _ROTATION_INDEX) * magnitude * np.pi / 6)
        for index, (row, column, maximum) in enumerate(_AFFINE_OPERATIONS, len(COLOUR_OPERATIONS)):
            transform[:, row, column] += (operation == index) * magnitude * maximum
        affine = affine @ transform
    crop_box = _sample_boxes(rng.uniform(config.min_crop_area, 1, count), 4 / 3, rng)
    areas = rng.uniform(0.02, 1 / 3, count) * (rng.random(count) < config.erasing_probability)
    fields = affine[:, :2], crop_box, _sample_boxes(areas, 1 / 0.3, rng), operations, magnitudes
    tensors = map(torch.tensor, fields)
    return ViewParameters(*(t.float() if t.is_floating_point() else t for t in tensors))


def augment_batch(
    pixels: Tensor, host_views: ViewParameters, config: AugmentationConfig, size: int
) -> Tensor:
    """Map uint8 `pixels` of shape (photos, side, side, 3) to views of (photos, size, size, 3)."""
    views = ViewParameters(*(field.to(pixels.device, non_blocking=True) for field in host_views))
    x, y = _compute_pixel_centres(size, pixels.device)
    affine, crop_box, erased_box = (field[:, None, None] for field in views[:3])
    grid = affine[..., 0] * x + affine[..., 1] * y + affine[..., 2]  # (photos, size, size, 2)
    images = functional.grid_sample(
        pixels.permute(0, 3, 1, 2).float(),
        crop_box[..., 0, :] + crop_box[..., 1, :] * grid,
        padding_mode="border",
        align_corners=False,
    ).round()
    if config.randaugment_magnitude:
        for layer in range(LAYER_COUNT):
            counts = host_views.operations[:, layer].bincount(minlength=len(COLOUR_OPERATIONS))
            groups = views.operations[:, layer].argsort().split(counts.tolist())
            for operation, indices in zip(COLOUR_OPERATIONS.values(), groups, strict=False):
                if len(indices):
                    magnitudes = views.magnitudes[indices, layer, None, None, None]
                    transformed = operation(images[indices], magnitudes).clamp(0, 255).round()
                    images.index_copy_(0, indices, transformed)
        images = images.masked_fill((grid.abs() > 1).any(dim=3)[:, None], FILL_VALUE)
    images = images.permute(0, 2, 3, 1)
    if config.erasing_probability:
        in_columns = (x - erased_box[..., 0, :1]).abs() < erased_box[..., 1, :1]
        in_rows = (y - erased_box[..., 0, 1:]).abs() < erased_box[..., 1, 1:]
        images = torch.where(in_columns & in_rows, _create_noise(size, images.device), images)
    return images.to(torch.uint8).contiguous()


def _compute_pixel_centres(size: int, device: torch.device | str) -> tuple[Tensor, Tensor]:
    """Return x and y from -1 to 1, which broadcast to (size, size, 1)."""
    centres = (2 * torch.arange(size, device=device) + 1) / size - 1
    return centres[None, :, None], centres[:, None, None]


@cache
def _create_noise(size: int, device: torch.device) -> Tensor:
    """Return the fill of erased boxes. The CPU computes it, because the hash amplifies rounding."""
    x, y = _compute_pixel_centres(size, "cpu")
    return (255 * ((43758.5 * (12.99 * x + 78.23 * y + torch.arange(3)).sin()) % 1)).to(device)


def _build_rotations(angles: np.ndarray) -> np.ndarray:
    matrices = np.tile(np.eye(3), (len(angles), 1, 1))
    matrices[:, 0, 0] = matrices[:, 1, 1] = np.cos(angles)
    matrices[:, 0, 1], matrices[:, 1, 0] = -np.sin(angles), np.sin(angles)
    return matrices


def _sample_boxes(areas: np.ndarray, max_aspect: float, rng: np.random.Generator) -> np.ndarray:
    """Return the centres and half sizes of boxes in the frame that cover the fractions `areas`."""
    max_log_aspect = np.log(np.minimum(max_aspect, 1 / np.maximum(areas, 1e-9)))
    stretch = np.exp(rng.uniform(-max_log_aspect, max_log_aspect) / 2)
    half_sizes = np.sqrt(areas)[:, None] * np.stack([stretch, 1 / stretch], axis=1)
    return np.stack([(1 - half_sizes) * rng.uniform(-1, 1, half_sizes.shape), half_sizes], axis=1)

"""A descriptor that needs no network and no training, for finding photos of one scene."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_SIDE = 64
# The bin count, bin width and lower bound of log(red/green), log(blue/green) and log(brightness).
_COLOUR_BINS, _BIN_WIDTHS, _COLOUR_MINIMA = (12, 14, 4), (0.08, 0.12, 0.5), (-0.48, -1.32, -1.25)
_ORIENTATION_BINS, _MAGNITUDE_BINS = 8, 6
_TEXTURE_WEIGHT = 2


def compute_histograms(pixels: NDArray[np.uint8]) -> NDArray[np.float16]:
    """Return colour and gradient histograms of RGB `pixels` as one unit vector.

    Both use ratios of intensities and no coordinates, so exposure and framing change them little.
    """
    resized = Image.fromarray(pixels).resize((_SIDE, _SIDE), Image.Resampling.BOX)
    rgb = np.asarray(resized, np.float32) + 4  # limits the noise of ratios in shadows
    brightness = rgb.mean(axis=2)
    ratios = rgb[..., 0] / rgb[..., 1], rgb[..., 2] / rgb[..., 1], brightness / brightness.mean()
    colour_bins = (np.log(np.stack(ratios, axis=2)) - _COLOUR_MINIMA) // _BIN_WIDTHS
    vertical, horizontal = np.gradient(np.log(brightness))
    orientations = np.arctan2(vertical, horizontal) // (np.pi / _ORIENTATION_BINS)
    magnitudes = np.log2(np.hypot(vertical, horizontal) + 1e-4) + 7
    texture_bins = np.stack([orientations % _ORIENTATION_BINS, magnitudes], axis=2)
    colours = _count_bins(colour_bins, _COLOUR_BINS)
    textures = _count_bins(texture_bins, (_ORIENTATION_BINS, _MAGNITUDE_BINS))
    vector = np.concatenate([np.sqrt(colours), _TEXTURE_WEIGHT * np.sqrt(textures)])
    return (vector / np.linalg.norm(vector)).astype(np.float16)


def _count_bins(bins: NDArray[np.floating], shape: tuple[int, ...]) -> NDArray[np.intp]:
    coordinates = tuple(bins.reshape(-1, len(shape)).astype(np.intp).T)
    indices = np.ravel_multi_index(coordinates, shape, mode="clip")
    return np.bincount(indices, minlength=int(np.prod(shape)))

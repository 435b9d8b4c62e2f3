"""Convert any pixel format and colour profile to 8-bit sRGB."""

import io
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

_STRIP_PIXELS = 1 << 20


def convert_for_resizing(image: Image.Image) -> Image.Image:
    """Return `image` in a mode that Pillow resizes with interpolation: L, RGB, RGBA or CMYK."""
    if image.mode.startswith("I") or image.mode == "F":  # Pillow would clip these at 255
        return _scale_to_eight_bits(image)
    if image.has_transparency_data:
        return image if image.mode == "RGBA" else image.convert("RGBA")
    return image if image.mode in ("L", "RGB", "CMYK") else image.convert("RGB")


def _scale_to_eight_bits(image: Image.Image) -> Image.Image:
    """Convert an integer or float greyscale image to L, in strips to bound the memory."""
    strip_height = max(1, _STRIP_PIXELS // image.width)

    def iterate_strips() -> Iterator[tuple[int, NDArray[np.float32]]]:
        for top in range(0, image.height, strip_height):
            strip = image.crop((0, top, image.width, min(top + strip_height, image.height)))
            yield top, np.nan_to_num(np.asarray(strip, dtype=np.float32))

    max_intensity = max(float(intensities.max()) for _, intensities in iterate_strips())
    if image.mode == "F" and max_intensity < 2:
        scale = 255.0
    else:  # cameras and scanners put 10, 12 or 14 bits in 16, and the file does not say so
        bits = next((bits for bits in (8, 10, 12, 14) if max_intensity < 2**bits), 16)
        scale = 255 / (2**bits - 1)
    scaled = Image.new("L", image.size)
    for top, intensities in iterate_strips():
        intensities *= scale
        scaled.paste(Image.fromarray(np.rint(intensities.clip(0, 255)).astype(np.uint8)), (0, top))
    return scaled


def convert_to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Apply the ICC `profile`. Transparent pixels become white, like a herbarium sheet."""
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    if profile and (transform := _build_srgb_transform(profile, image.mode)):
        return transform.apply(image)
    return image.convert("RGB")


@lru_cache(maxsize=16)
def _build_srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        return ImageCms.buildTransform(
            ImageCms.getOpenProfile(io.BytesIO(profile)),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            flags=ImageCms.Flags.NOCACHE,  # lets threads share the transform
        )
    except ImageCms.PyCMSError:  # a broken or mismatched profile; viewers ignore it too
        return None

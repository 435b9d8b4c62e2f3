"""Estimate from a photo's header how much memory decoding it takes."""

import struct

from PIL import ExifTags, Image, JpegImagePlugin, TiffImagePlugin

_START_OF_SCAN = 0xDA


def estimate_decode_bytes(image: Image.Image) -> int:
    """Return the approximate peak memory of loading, converting and resizing `image`.

    `Image.draft` may have reduced `image`. The figures per pixel were measured with Pillow 13.
    """
    pixel_count = image.width * image.height
    # The image, its converted copy and the codec's buffers, each in bytes per pixel.
    stored_size = 1 if image.mode in ("1", "L", "P") else 2 if image.mode.startswith("I;16") else 4
    if image.mode.startswith("I") or image.mode == "F":
        converted_size = 1
    elif image.has_transparency_data:  # to RGBA, then premultiplied for resizing
        converted_size = 4 if image.mode == "RGBA" else 8
    else:
        converted_size = 0 if image.mode in ("L", "RGB", "CMYK") else 4
    codec_size = 0
    if image.format == "WEBP":
        codec_size = 8
    elif image.format == "AVIF":
        codec_size = 12 if image.has_transparency_data else 9
    elif image.format == "HEIF":
        is_basic = image.info.get("bit_depth", 8) == 8 and image.info.get("chroma", 420) == 420
        codec_size = 4 if is_basic and not image.has_transparency_data else 12
    elif image.format == "PNG" and getattr(image, "is_animated", False):
        codec_size = 2 * stored_size  # the canvas that the next frame is disposed to, and its crop
    extra_bytes = pixel_count * max(converted_size, codec_size)
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        if image.tag_v2.get(ExifTags.Base.Orientation, 1) != 1:  # transposed while loading
            extra_bytes = max(extra_bytes, pixel_count * stored_size)
        extra_bytes = max(extra_bytes, _estimate_tiff_buffer_bytes(image))
    return pixel_count * stored_size + extra_bytes


def estimate_jpeg_coefficient_bytes(image: Image.Image, content: bytes) -> int:
    """Return the size of the buffer that libjpeg needs for a file with several scans, or 0.

    It holds every DCT coefficient at full scale, so call this before `Image.draft`.
    """
    if not isinstance(image, JpegImagePlugin.JpegImageFile) or not image.layer:
        return 0
    if not image.info.get("progressive") and _count_first_scan_components(content) >= image.layers:
        return 0
    sampling_factors = [horizontal * vertical for _, horizontal, vertical, _ in image.layer]
    return 2 * image.width * image.height * sum(sampling_factors) // max(*sampling_factors, 1)


def _count_first_scan_components(content: bytes) -> int:
    """Return the number of components in the first scan, or 0 if the markers are irregular."""
    offset = 2
    while offset + 5 <= len(content) and content[offset] == 0xFF:
        marker, length, component_count = struct.unpack_from(">BHB", content, offset + 1)
        if marker == _START_OF_SCAN:
            return component_count
        offset += 1 if marker == 0xFF else 2 + length
    return 0


def _estimate_tiff_buffer_bytes(image: TiffImagePlugin.TiffImageFile) -> int:
    """Return the size of one strip or tile, libtiff's unit. A tile may exceed the image."""
    if image.info.get("compression") == "raw":
        return 0
    tags = image.tag_v2
    strip_height = min(tags.get(TiffImagePlugin.ROWSPERSTRIP, image.height), image.height)
    width = tags.get(TiffImagePlugin.TILEWIDTH, image.width)
    height = tags.get(TiffImagePlugin.TILELENGTH, strip_height)
    sample_bits = max(tags.get(TiffImagePlugin.BITSPERSAMPLE, (1,)))
    return int(width * height * sample_bits * tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1)) // 8

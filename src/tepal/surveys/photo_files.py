"""Read the file of a survey's photo, which may have been moved or replaced since it was added."""

import math

from PIL import Image

from tepal.images.decoding import MAX_ASPECT_RATIO, decode_with_aspect_ratio, open_image, read_photo
from tepal.images.identity import hash_image_data
from tepal.surveys.records import SurveyPhoto
from tepal.utils.errors import PhotoError

UPLOAD_MARKER_NAME = ".inaturalist-upload"  # an empty file among the copies that `records` wrote
MISSING_PHOTO_HINT = "Connect its drive, or run tepal survey again with the photo's new location."


def read_survey_photo(photo: SurveyPhoto) -> bytes:
    """Return the file's content, or raise `PhotoError` if it no longer has the photo's image."""
    content = read_photo(photo.path)
    if hash_image_data(content).hex() != photo.image_hash:  # cameras reuse file names
        raise PhotoError("the file now has a different image")
    return content


def resize_photo(content: bytes, max_pixels: int) -> Image.Image:
    """Return the file `content` upright and in sRGB, with at most about `max_pixels`."""
    side = math.sqrt(min(math.prod(open_image(content).size), max_pixels))
    pixels, aspect_ratio = decode_with_aspect_ratio(content, side, keep_aspect_ratio=True)
    image = Image.fromarray(pixels)
    if aspect_ratio > MAX_ASPECT_RATIO:  # the decoder distorts panoramas
        return image.resize((image.width, math.ceil(image.width / aspect_ratio)))
    if aspect_ratio < 1 / MAX_ASPECT_RATIO:
        return image.resize((math.ceil(image.height * aspect_ratio), image.height))
    return image

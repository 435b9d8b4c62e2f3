"""Convert photo files of any supported format to JPEGs that a browser can show."""

from typing import Literal

from tepal.images.decoding import open_image
from tepal.images.pictures import encode_jpeg
from tepal.surveys.photo_files import MISSING_PHOTO_HINT, read_survey_photo, resize_photo
from tepal.surveys.records import SurveyPhoto
from tepal.utils.errors import PhotoError

type PhotoSize = Literal["thumbnail", "preview", "full"]

# The preview's limit is what libjpeg decodes from 24 megapixels at a quarter of the scale.
MAX_PIXELS: dict[PhotoSize, int] = {"thumbnail": 80_000, "preview": 1_500_000, "full": 65_000_000}
JPEG_QUALITIES: dict[PhotoSize, int] = {"thumbnail": 80, "preview": 85, "full": 92}


def render_survey_photo(photo: SurveyPhoto, size: PhotoSize) -> bytes:
    """Return `photo` as a JPEG. Raise `PhotoError` if its path no longer has that image."""
    try:
        return render_jpeg(read_survey_photo(photo), size)
    except PhotoError as error:
        raise PhotoError(f"Cannot show {photo.path}: {error}. {MISSING_PHOTO_HINT}") from error


def render_jpeg(content: bytes, size: PhotoSize) -> bytes:
    """Return the photo file `content` as a JPEG of at most `MAX_PIXELS[size]`."""
    header = open_image(content)
    pixel_count = header.width * header.height
    if size == "full" and header.format in ("JPEG", "MPO") and pixel_count <= MAX_PIXELS[size]:
        return content  # a browser applies the orientation and the colour profile itself
    return encode_jpeg(resize_photo(content, MAX_PIXELS[size]), JPEG_QUALITIES[size])

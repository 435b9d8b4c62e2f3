"""Create the file contents of 12-megapixel photos from the small photos of the data sets."""

import io

from PIL import Image
from pillow_heif import register_heif_opener

COLUMN_COUNT, ROW_COUNT, TILE_SIZE = 12, 9, 336

register_heif_opener()


def create_mosaic_jpeg(data_directory):
    """Return a JPEG with far more detail than a typical photo."""
    mosaic, paths = Image.new("RGB", (4000, 3000)), sorted(data_directory.glob("trees/photos/*"))
    for index in range(COLUMN_COUNT * ROW_COUNT):
        row, column = divmod(index, COLUMN_COUNT)
        mosaic.paste(Image.open(paths[index]), (TILE_SIZE * column, TILE_SIZE * row))
    return encode_image(mosaic, "JPEG", quality=90)


def create_large_photos(data_directory):
    """Return, by description, the mosaic and three encodings of a phone's photo."""
    image = Image.open(data_directory / "photo-forms/exif-samples/IMG_5195.HEIC")
    image = image.convert("RGB").resize((3000, 4000))
    heif_options = {"quality": 55, "enc_params": {"preset": "ultrafast"}}
    return {
        "phone photo": encode_image(image, "JPEG", quality=95),
        "mosaic": create_mosaic_jpeg(data_directory),
        "HEIC with a thumbnail": encode_image(image, "HEIF", thumbnails=[416], **heif_options),
        "HEIC without": encode_image(image, "HEIF", thumbnails=[], **heif_options),
    }


def encode_image(image, image_format, **options):
    image.save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()

"""Pictures (small JPEGs) of training photos with their credits, and the file that stores them."""

import json
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load

from tepal.utils.stored_files import StoredFile, Tensors


class Picture(NamedTuple):
    jpeg: bytes
    author: str
    licence: str
    organ: str

    @property
    def credit(self) -> str:
        return ", ".join(filter(None, (self.author, self.licence)))


def encode_pictures(pictures: dict[str, Picture]) -> StoredFile:
    """Return the model's file for `pictures`, whose keys are photo ids (file hashes)."""
    index = {
        photo_id: [len(picture.jpeg), picture.author, picture.licence, picture.organ]
        for photo_id, picture in pictures.items()
    }
    tensors: Tensors = {
        "index": np.frombuffer(json.dumps(index).encode(), np.uint8),
        "jpegs": np.frombuffer(b"".join(picture.jpeg for picture in pictures.values()), np.uint8),
    }
    return StoredFile.from_tensors(tensors, stem="pictures")


def read_pictures(file: StoredFile | None) -> dict[str, Picture]:
    """Invert `encode_pictures`. Without a `file` there are none."""
    if file is None:
        return {}
    tensors, pictures, start = load(file.read()), {}, 0
    for photo_id, (length, *metadata) in json.loads(tensors["index"].tobytes()).items():
        pictures[photo_id] = Picture(tensors["jpegs"][start : start + length].tobytes(), *metadata)
        start += length
    return pictures

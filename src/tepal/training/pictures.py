"""Create a picture (small JPEG) of each exemplar: a training photo that a model stores."""

import os
from collections.abc import Mapping
from itertools import batched, chain

import numpy as np
from numpy.typing import NDArray

from tepal.datasets.records import NO_FILE
from tepal.features.encoder import Encoder
from tepal.features.training_set import TrainingSet
from tepal.model.pictures import Picture
from tepal.model.private_index import PrivatePhoto
from tepal.utils.parallel import map_parallel

BATCH_SIZE = 32  # most pictures are cached, and too quick for one task each


def collect_private_photos(
    encoder: Encoder,
    training_set: TrainingSet,
    exemplar_indices: NDArray[np.intp],
    known_photos: Mapping[str, PrivatePhoto],
) -> dict[str, PrivatePhoto]:
    """Return the picture and path of each exemplar that has a file or is in `known_photos`.

    A known photo that is given again without a credit keeps its earlier credit.
    """
    paths, hashes, photos = training_set.paths, training_set.file_hashes, dict(known_photos)
    file_indices = [index for index in exemplar_indices.tolist() if paths[index] is not NO_FILE]

    def create_jpegs(indices: tuple[int, ...]) -> list[bytes]:
        return [encoder.create_picture(paths[index], hashes[index]) for index in indices]

    batches = list(batched(file_indices, BATCH_SIZE))
    jpegs = chain.from_iterable(map_parallel(create_jpegs, batches, progress=False))
    for index, jpeg in zip(file_indices, jpegs, strict=True):
        if jpeg:
            record, photo_id = training_set.records[index], hashes[index].hex()
            picture = Picture(jpeg, record.author, record.licence, record.organ)
            if not picture.credit and photo_id in known_photos:
                picture = known_photos[photo_id].picture
            path = os.path.abspath(record.path)
            other_paths = photos[photo_id].species_paths if photo_id in photos else {}
            photos[photo_id] = PrivatePhoto(picture, path, {**other_paths, record.species: path})
    exemplar_ids = (hashes[index].hex() for index in exemplar_indices)
    return {photo_id: photos[photo_id] for photo_id in exemplar_ids if photo_id in photos}

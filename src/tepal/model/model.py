"""A trained identifier.

An observation is the photos of one plant. The private index is the user's local database of
training photos' small JPEGs and paths, which is outside any model.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Unpack

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tepal.calibration.thresholds import AnswerRate
from tepal.features.encoder import Encoder
from tepal.heads.classifier import AccuracyEstimate
from tepal.images.decoding import Photo
from tepal.model.identification import Identification
from tepal.model.inputs import iterate_photos
from tepal.model.parts import ModelParts
from tepal.model.pictures import Picture
from tepal.model.predictor import PredictionOptions, Predictor
from tepal.model.saliency import create_saliency_map
from tepal.model.saving import save_model
from tepal.model.serialization import read_model
from tepal.utils.errors import PhotoError, TepalError


class Model:
    """A trained identifier, from `tepal.train` or `tepal.load`. Threads may share one.

    Attributes:
        species: The species' names, in the order of the columns of `log_probabilities`.
    """

    def __init__(self, parts: ModelParts, encoder: Encoder) -> None:
        self.parts, self.encoder = parts, encoder  # `parts` has everything that is saved
        self.species = tuple(parts.photo_counts)

    @property
    def common_names(self) -> dict[str, str]:
        """The common name of each species that has one."""
        pairs = zip(self.species, self.parts.taxonomy.common_names, strict=True)
        return {species: name for species, name in pairs if name}

    @property
    def synonyms(self) -> dict[str, tuple[str, ...]]:
        """The other scientific names of each species that has any."""
        pairs = zip(self.species, self.parts.taxonomy.synonyms, strict=True)
        return {species: names for species, names in pairs if names}

    @property
    def estimate(self) -> AccuracyEstimate | None:
        """The validation accuracy, or None if no species had two observations."""
        return self.parts.classifier.estimate

    @property
    def answer_rates(self) -> dict[str, AnswerRate] | None:
        """The expected share and precision of answers at each rank and of "unknown".

        It assumes photos like those of training, about a fifth of them of species that the model
        lacks. It is None if the model has no calibrated confidence.
        """
        calibrator = self.parts.calibration.calibrator
        return calibrator.estimate_answer_rates() if calibrator else None

    @property
    def pictures(self) -> dict[str, Picture]:
        """Small JPEGs of training photos by `Neighbour.id`, from the model or the private index."""
        return self.parts.stored_and_private_pictures

    def identify(
        self, photos: Photo | Iterable[Photo], **options: Unpack[PredictionOptions]
    ) -> list[Identification]:
        """Return one result for each photo or observation, in order.

        Args:
            photos: Paths of photos, directories or tables; bytes; files; images; or arrays.
            top: The number of candidates, 5 by default.
            organ: The organ in all the photos, or a list with one for each.
            together: Whether all the photos show one plant.
            reject: False always names a species, and never a genus, a family or "unknown".
            precision: The target for the share of correct answers, in place of the model's.
            coverage: Adds a `short_list` that holds the true species this often, such as 0.95.
            checklist: The only species that may be named, as a file or a list of names.
            at: The latitude and longitude in degrees, in place of each photo's own.
            why: Whether to add the nearest training photos.
            columns: A table's column name for each field, such as `{"path": "Foto"}`.
        """
        return list(self.identify_each(photos, **options))

    def identify_each(
        self, photos: Photo | Iterable[Photo], **options: Unpack[PredictionOptions]
    ) -> Iterator[Identification]:
        """Yield the results of `identify` for `photos` and `options`, in constant memory."""
        return Predictor(self.parts, self.encoder, **options).predict(photos)

    def heat_map(self, photo: Photo, species: str | None = None) -> Image.Image:
        """Return `photo`, bright where it is evidence for `species` or else for the top one."""
        label = None if species is None else self.parts.taxonomy.find_label(species)
        if species is not None and label is None:
            raise TepalError(f"The model has no species {species!r}.")
        return create_saliency_map(self.encoder, self.parts.classifier.head, photo, label)

    def embed(self, photos: Photo | Iterable[Photo]) -> NDArray[np.float32]:
        """Return a unit vector for each of `photos`; raise `PhotoError` if one is unreadable."""
        vectors = []
        for photo in self.encoder.encode(iterate_photos(photos)):
            if photo.vector is None:
                raise PhotoError(f"Cannot read {photo.name}: {photo.error}.")
            vectors.append(photo.vector)
        return np.array(vectors, np.float32).reshape(-1, self.parts.classifier.head.width)

    def log_probabilities(
        self, vectors: NDArray[np.floating], organs: Sequence[str] | None = None
    ) -> NDArray[np.float32]:
        """Return (photos, species) for `vectors` from `embed`, with optional `organs`, one each."""
        width = self.parts.classifier.head.width
        if (shape := np.shape(vectors))[1:] != (width,):
            raise TepalError(f"vectors must be photos × {width}, not {shape}.")
        if organs is not None and (isinstance(organs, str) or len(organs) != len(vectors)):
            raise TepalError("organs must be a list with one organ for each vector.")
        return self.parts.compute_log_probabilities(vectors, organs)

    def save(
        self, path: str | os.PathLike[str], *, examples: bool | None = None, force: bool = False
    ) -> None:
        """Write the model atomically. Nothing but a model is ever replaced.

        Args:
            path: The model's directory.
            examples: True stores every picture and credit of a training photo, and False none.
                None follows the argument given to `train` or `add`, and otherwise stores those
                with an open licence. The others go to the user's private index.
            force: Whether to replace a model that was updated since this one was read from or
                saved to `path`, or of whose species this one has under half.
        """
        save_model(self.parts, Path(path), examples=examples, force=force)

    def __repr__(self) -> str:
        return f"<tepal.Model: {len(self.species)} species, {self.parts.encoder_state.name}>"


def load(path: str | os.PathLike[str], *, device: str = "auto", float32: bool = False) -> Model:
    """Return a saved model of any format version.

    Args:
        path: The model's directory.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        float32: Whether to compute in full precision, which is several times slower.
    """
    parts = read_model(Path(path))
    encoder = parts.method.create_encoder(parts.encoder_state, device=device, float32=float32)
    return Model(parts, encoder)

"""Find the training photos (exemplars) of a species that are most similar to a record's photos."""

import base64
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from tepal.images.decoding import hash_content, read_photo
from tepal.surveys.store import Survey
from tepal.utils.errors import PhotoError, TepalError
from tepal.web.review.photos import PhotoSize, render_jpeg

if TYPE_CHECKING:
    from tepal.surveys.identifier import RecordIdentifier

EXAMPLE_COUNT = 4


class Example(TypedDict):
    id: str
    url: str  # the small JPEG as a data URL, which saves a request for each example
    credit: str


class ExampleFinder:
    """Reads the survey's model on first use, and again if it is replaced. Threads may share one."""

    def __init__(self, survey: Survey) -> None:
        self._survey, self._lock = survey, threading.Lock()

    def find_examples(self, record_id: int, names: Sequence[str]) -> dict[str, list[Example]]:
        """Return the examples of each of `names` that is a species of the model."""
        identifier = self.load_model()
        parts, examples = identifier.parts, dict[str, list[Example]]()
        if not (exemplars := parts.calibration.exemplars):
            return examples
        with self._survey.database.begin() as connection:
            predictions = identifier.read_predictions(connection, record_id)
        signatures = np.array([prediction.signature for prediction in predictions])
        pictures = parts.stored_and_private_pictures
        for name in filter(parts.photo_counts.__contains__, names):
            selection = parts.calibration.example_indices[parts.taxonomy.species.index(name)]
            photo_ids = [parts.exemplar_ids[index] for index in selection]
            if predictions:  # there are none if the model has another encoder now
                similarities = exemplars.compute_similarities(signatures, selection).max(axis=0)
                photo_ids = [photo_ids[index] for index in np.argsort(-similarities)]
            examples[name] = [
                Example(
                    id=photo_id,
                    url="data:image/jpeg;base64,"
                    + base64.b64encode(pictures[photo_id].jpeg).decode(),
                    credit=pictures[photo_id].credit,
                )
                for photo_id in list(filter(pictures.__contains__, photo_ids))[:EXAMPLE_COUNT]
            ]
        return examples

    def render_example(self, photo_id: str, size: PhotoSize) -> bytes | None:
        """Return a JPEG of the exemplar's original file if it is unchanged, or its small copy."""
        parts = self.load_model().parts
        if path := parts.get_photo_path(photo_id):
            with suppress(PhotoError):
                if hash_content(content := read_photo(Path(path))).hex() == photo_id:
                    return render_jpeg(content, size)
        picture = parts.stored_and_private_pictures.get(photo_id)
        return picture.jpeg if picture else None

    def load_model(self) -> "RecordIdentifier":
        with self._lock:  # concurrent first requests would each read the model and its pictures
            if identifier := self._survey.load_identifier():
                _ = identifier.parts.stored_and_private_pictures
                return identifier
        path = self._survey.get_model_path()
        cause = f"cannot be read from {path}" if path else "was not saved"
        raise TepalError(
            f"The model {cause}, so there are no examples, and split or merged records get no "
            "answer. Run tepal survey again with the model's location."
        )

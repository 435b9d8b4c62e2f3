"""The components of a model, which `serialization.py` writes and reads.

Exemplars are the training photos that a model stores, and a picture is a small JPEG of one. The
private index is the user's local database of pictures and paths, outside any model.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tepal.calibration.components import Calibration
from tepal.datasets.taxonomy.hierarchy import Taxonomy
from tepal.features.state import EncoderState
from tepal.heads.classifier import Classifier, DomainClassifiers
from tepal.methods.base import Method
from tepal.methods.registry import get_method
from tepal.model.pictures import Picture, read_pictures
from tepal.model.private_index import PrivatePhoto, read_private_photos
from tepal.model.provenance import Provenance
from tepal.model.sharing import PicturePolicy
from tepal.utils.stored_files import StoredFile


@dataclass(frozen=True, kw_only=True)
class ModelParts:
    encoder_state: EncoderState
    classifier: Classifier
    domains: DomainClassifiers  # classifiers for one kind of photo each, such as flowers
    photo_counts: dict[str, int]  # of each species, in the order of the head's outputs
    provenance: Provenance  # hashes of the training data
    settings: dict[str, Any]
    libraries: dict[str, str]
    taxonomy: Taxonomy
    calibration: Calibration = field(default_factory=Calibration)
    pictures_file: StoredFile | None = None  # of the exemplars
    picture_policy: PicturePolicy = "open"
    training_file: StoredFile | None = None  # what `tepal.add` needs of every training photo
    background_file: StoredFile | None = None  # the same for the photos of other plants
    curves: list[dict[str, float]] = field(default_factory=list)  # the metrics of each epoch
    # The two fields below are never written to the model's directory.
    # What training or `add` has for the private index, by photo id:
    unsaved_photos: dict[str, PrivatePhoto] = field(default_factory=dict, repr=False)
    # By directory, the manifest hash that this model, or one that it extends, last read or wrote:
    revisions: dict[Path, str] = field(default_factory=dict, compare=False)

    @property
    def method(self) -> Method[Any]:
        return get_method(self.settings["method"])

    @cached_property
    def exemplar_ids(self) -> list[str]:
        if not (exemplars := self.calibration.exemplars):
            return []
        return [exemplars.get_photo_id(index) for index in range(len(exemplars.hashes))]

    @cached_property
    def stored_pictures(self) -> dict[str, Picture]:
        """The pictures in the model itself, by photo id."""
        return read_pictures(self.pictures_file)

    @cached_property
    def private_photos(self) -> dict[str, PrivatePhoto]:
        """The exemplars' entries in this user's private index, by photo id."""
        ids_with_path = {photo_id for photo_id, photo in self.unsaved_photos.items() if photo.path}
        return self.unsaved_photos | read_private_photos(set(self.exemplar_ids) - ids_with_path)

    @cached_property
    def stored_and_private_pictures(self) -> dict[str, Picture]:
        """Every picture that this user may see, stored or private, in the exemplars' order."""
        pictures = {photo_id: photo.picture for photo_id, photo in self.private_photos.items()}
        pictures |= self.stored_pictures
        return {
            photo_id: pictures[photo_id] for photo_id in self.exemplar_ids if photo_id in pictures
        }

    def get_photo_path(self, photo_id: str, species: str = "") -> str:
        """Return the path from which this user trained on an exemplar, or an empty string.

        If copies of the file have several labels, `species` selects one.
        """
        if not (photo := self.private_photos.get(photo_id)):
            return ""
        if species in photo.species_paths:
            return photo.species_paths[species]
        return "" if species and self.exemplar_ids.count(photo_id) > 1 else photo.path

    def compute_log_probabilities(
        self, vectors: NDArray[np.floating[Any]], organs: Sequence[str] | None
    ) -> NDArray[np.float32]:
        """Return (photos, species), using each organ's domain classifier if there is one."""
        log_probabilities = self.classifier.compute_log_probabilities(vectors)
        if organs is not None:
            self.domains.refine_log_probabilities(log_probabilities, vectors, organs)
        return log_probabilities

"""Find the files of a model's suspected mislabels, which it stores only by hash."""

from pathlib import Path
from typing import NamedTuple

from tepal.datasets.records import PhotoRecord
from tepal.images.decoding import hash_content, read_photo
from tepal.model.parts import ModelParts
from tepal.utils.errors import PhotoError
from tepal.utils.parallel import map_parallel


class Suspect(NamedTuple):
    """A training photo of species `label` that was taken for `predicted_label` when held out."""

    exemplar_index: int
    photo_id: str
    label: int
    predicted_label: int
    probability: float
    record: PhotoRecord | None  # None if the file is unknown
    copy_labels: list[int]  # the other species that have the same file


def find_suspects(parts: ModelParts, records: list[PhotoRecord]) -> list[Suspect]:
    """Return the suspects, each with its record in `records` or else its private index path.

    A file matches only under the suspect label, because a copy may have the correct one.
    """
    if not (exemplars := parts.calibration.exemplars):
        return []
    mislabels, taxonomy = parts.calibration.suspected_mislabels, parts.taxonomy
    labels = {exemplars.species[mislabel.exemplar_index] for mislabel in mislabels}
    records = [
        record
        for record in records
        if record.split != "test" and taxonomy.find_label(record.species) in labels
    ]
    photo_ids = map_parallel(_read_photo_id, [record.path for record in records], progress=False)
    records_by_key: dict[tuple[str, int | None], PhotoRecord] = {}
    for photo_id, record in zip(photo_ids, records, strict=True):
        records_by_key.setdefault((photo_id, taxonomy.find_label(record.species)), record)
    suspects = []
    for index, predicted_label, probability in mislabels:
        photo_id, label = exemplars.get_photo_id(index), int(exemplars.species[index])
        match, species = records_by_key.get((photo_id, label)), taxonomy.species[label]
        if not match and (path := parts.get_photo_path(photo_id, species)):
            match = PhotoRecord(Path(path), species)
        is_copy = (exemplars.hashes == exemplars.hashes[index]).all(axis=1)
        copy_labels = [other for other in exemplars.species[is_copy].tolist() if other != label]
        suspects.append(
            Suspect(index, photo_id, label, predicted_label, probability, match, copy_labels)
        )
    return suspects


def _read_photo_id(path: Path) -> str:
    try:
        return hash_content(read_photo(path)).hex()
    except PhotoError:
        return ""

"""The earlier names of a model's species, which a survey's confirmed records may still have.

They are not synonyms: after a misidentification, the earlier name is that of another plant.
A model stores only their hashes, because a user may rename a private label before sharing it.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tepal.datasets.records import PhotoRecord
from tepal.datasets.taxonomy.names import compute_name_key
from tepal.features.training_set import TrainingSet
from tepal.model.manifest import RENAMES_KEY
from tepal.model.parts import ModelParts
from tepal.surveys.labelled_photos import PhotoLabel
from tepal.surveys.reader import SurveyReader
from tepal.training.species_edits import SpeciesRecords
from tepal.utils.logging import logger
from tepal.utils.stored_files import compute_digest


def update_renames(settings: Mapping[str, Any], species_records: SpeciesRecords) -> dict[str, Any]:
    """Return `settings` after an edit. The earlier names of a removed species are dropped."""
    settings = dict(settings)
    new_names = {name: record.species for name, record in species_records.items()}
    previous = settings.pop(RENAMES_KEY, {}).items()
    renames = {digest: new_names[name] for digest, name in previous if name in new_names}
    renames |= {_hash_name(old_name): name for old_name, name in new_names.items()}
    for name in new_names.values():
        renames.pop(_hash_name(name), None)
    return settings | {RENAMES_KEY: dict(sorted(renames.items()))} if renames else settings


def find_renames(parts: ModelParts, names: Iterable[str]) -> dict[str, str]:
    """Return the current name for each of `names` that the model has only as an earlier name."""
    renames = parts.settings.get(RENAMES_KEY, {})
    return {
        name: new_name
        for name in sorted(set(names))
        # An earlier release may have renamed or removed `new_name` without updating `renames`.
        if (new_name := renames.get(_hash_name(name))) in parts.photo_counts
        and parts.taxonomy.find_label(name) is None
    }


def _hash_name(name: str) -> str:
    return compute_digest(compute_name_key(name).encode(errors="surrogatepass"))


def rename_records(records: list[PhotoRecord], renames: Mapping[str, str]) -> list[PhotoRecord]:
    """Return `records` with `renames` applied, and without the lineage of an earlier name."""
    return [
        record._replace(species=renames[record.species], genus="", family="")
        if record.species in renames
        else record
        for record in records
    ]


def find_survey_renames(
    parts: ModelParts, stored_set: TrainingSet, directory: Path, labels: Mapping[bytes, PhotoLabel]
) -> dict[str, str]:
    """Return the `find_renames` of the confirmed `labels` of the survey in `directory`.

    If the survey has always offered the new name and never the earlier one, the person chose that
    for another plant. It is then not renamed, unless the model has its photos under the new name.
    """
    names = {
        image_hash: label.photo_record.species
        for image_hash, label in labels.items()
        if label.photo_record
    }
    if not (renames := find_renames(parts, names.values())):
        return {}
    with SurveyReader(directory) as survey:
        species_lists = survey.list_species(), survey.list_other_species()
    offered_names = [{species.name for species in items} for items in species_lists if items]
    image_hashes = stored_set.fingerprints.image_data_hashes
    stored_pairs = {
        (names.get(image_hash.tobytes()), record.species)
        for image_hash, record in zip(image_hashes, stored_set.records, strict=True)
    }
    renames = {
        old: new
        for old, new in renames.items()
        if (old, new) in stored_pairs
        or any(old in offered or new not in offered for offered in offered_names)
    }
    for old, new in renames.items():
        logger.info("Read %r as %r, to which the model's species was renamed.", old, new)
    return renames

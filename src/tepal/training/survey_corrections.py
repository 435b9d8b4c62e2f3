"""Apply a survey's current decisions to the photos that an earlier `add` took from it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

from tepal.datasets.observation_hashes import format_hashed_name, hash_observation
from tepal.datasets.records import NO_FILE, PhotoRecord
from tepal.datasets.taxonomy.hierarchy import Taxonomy
from tepal.features.training_set import TrainingSet
from tepal.surveys.labelled_photos import PhotoLabel
from tepal.training.relabelling import relabel_training_set
from tepal.training.renames import rename_records
from tepal.utils.logging import logger
from tepal.utils.text import format_count


@dataclass(frozen=True)
class SurveyCorrections:
    """Changes to stored photos, by file hash. None of them needs the photo's file."""

    new_records: dict[bytes, PhotoRecord]  # of photos that are now confirmed as another species
    removed_hashes: set[bytes]  # of photos that are no longer confirmed as a species

    @classmethod
    def find(
        cls,
        labels: Mapping[bytes, PhotoLabel],
        stored_set: TrainingSet,
        taxonomy: Taxonomy,
        renames: Mapping[str, str],
    ) -> Self:
        """Compare a survey's `labels`, with `renames` applied, with `stored_set`.

        A stored photo is from the survey if its observation is named after one of the records.
        The model's own training photos are therefore kept, even if the survey has them too.
        """
        salt = stored_set.observation_salt
        regrouped_uuids = {label.record_uuid for label in labels.values() if label.is_regrouped}

        def compute_name(species: str, uuid: str) -> str:
            record = PhotoRecord(NO_FILE, species, observation=uuid)
            return format_hashed_name(hash_observation(record, salt))

        @cache
        def compute_regrouped_names(species: str) -> set[str]:
            return {compute_name(species, uuid) for uuid in regrouped_uuids}

        confirmed_photos, removed_hashes = [], set()
        for record, file_hash, image_hash in zip(
            stored_set.records,
            stored_set.file_hashes,
            stored_set.fingerprints.image_data_hashes,
            strict=True,
        ):
            if not record.observation or not (label := labels.get(image_hash.tobytes())):
                continue
            if label.photo_record:
                confirmed_photos.append((file_hash, record.species, label.photo_record))
            elif (
                record.observation == compute_name(record.species, label.record_uuid)
                or record.observation in compute_regrouped_names(record.species)
                or (label.is_regrouped and label.is_decided)  # a merge deletes a record's uuid
            ):
                removed_hashes.add(file_hash)
        records = taxonomy.normalize_records([record for _, _, record in confirmed_photos])
        records = rename_records(records, renames)
        new_records = {
            file_hash: record._replace(
                path=NO_FILE, observation=compute_name(record.species, record.observation)
            )
            for (file_hash, old_species, _), record in zip(confirmed_photos, records, strict=True)
            if record.species != old_species
        }
        return cls(new_records, removed_hashes)

    def __bool__(self) -> bool:
        return bool(self.new_records or self.removed_hashes)

    def apply(self, training_set: TrainingSet, taxonomy: Taxonomy) -> TrainingSet:
        """Return the corrected `training_set`. Those species that `taxonomy` has keep its names."""
        if self.removed_hashes:
            count = format_count(len(self.removed_hashes), "photo")
            logger.info("Removed %s that the survey no longer confirms as a species.", count)
        records = list(map(self.new_records.get, training_set.file_hashes, training_set.records))
        species_records = {
            record.species: PhotoRecord(
                NO_FILE, record.species, genus=record.genus, family=record.family
            )
            for record in records
        }
        for index, species in enumerate(taxonomy.species):
            species_records[species] = PhotoRecord(NO_FILE, **taxonomy.get_record_fields(index))
        return relabel_training_set(
            replace(training_set, records=records), species_records, self.removed_hashes
        )

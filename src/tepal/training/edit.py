"""Rename, merge and remove a model's species, and remove its photos, without the photo files."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from tepal.calibration.background import BackgroundPhoto
from tepal.datasets.name_table import NameTable
from tepal.datasets.observation_hashes import OBSERVATION_SALT
from tepal.datasets.taxonomy.hierarchy import Taxonomy
from tepal.datasets.taxonomy.names import compute_name_key
from tepal.features.label_conflicts import resolve_label_conflicts
from tepal.features.training_set import TrainingSet
from tepal.methods.base import TrainingResult
from tepal.model.model import Model, load
from tepal.model.private_index import PrivatePhoto
from tepal.training.assembly import assemble_model
from tepal.training.background import read_background_file
from tepal.training.photo_lookup import PhotoLookup
from tepal.training.relabelling import drop_observation_hashes, relabel_training_set
from tepal.training.renames import update_renames
from tepal.training.species_edits import (
    SpeciesRecords,
    build_species_records,
    find_species,
    require_species,
    resolve_renames,
)
from tepal.training.training_file import read_training_set
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger
from tepal.utils.text import format_count, format_list

type PhotoReference = str | os.PathLike[str]


def edit(
    model: Model | str | os.PathLike[str],
    *,
    rename: Mapping[str, str] | Iterable[tuple[str, str]] | None = None,
    remove_species: str | Iterable[str] = (),
    remove_photos: PhotoReference | Iterable[PhotoReference] = (),
    names: str | os.PathLike[str] | None = None,
) -> Model:
    """Return a corrected copy of a model. The training photos are not needed.

    A `frozen` model is fitted and calibrated again, and keeps no trace of what is removed. A model
    of another method takes only `names` and a `rename` that merges no species.

    Args:
        model: A model, or its directory.
        rename: The new name by old name, or such pairs. Species that get the same name are merged.
        remove_species: Species to remove with their photos, from the model or its background.
        remove_photos: Photo files, directories of them, or photo ids (`Neighbour.id`).
        names: A table of the species' common names and synonyms, matched after `rename`.
    """
    model = model if isinstance(model, Model) else load(model, device="cpu")
    if isinstance(remove_species, str):
        remove_species = [remove_species]
    if isinstance(remove_photos, str | os.PathLike):
        remove_photos = [remove_photos]
    renames = list(rename.items() if isinstance(rename, Mapping) else rename or ())
    for pair in renames:
        if not isinstance(pair, tuple | list) or [isinstance(n, str) for n in pair] != [True, True]:
            raise TepalError(f"rename must map old names to new ones, not {rename!r}.")
    return ModelEdit(model, renames, list(remove_species), list(remove_photos), names).apply()


@dataclass
class ModelEdit:
    """The arguments of `edit`, which construction validates against `model`."""

    model: Model
    renames: list[tuple[str, str]]
    species_to_remove: list[str]
    photos_to_remove: list[PhotoReference]
    names: str | os.PathLike[str] | None
    removed_hashes: set[bytes] = field(init=False, default_factory=set)  # of photo files
    species_records: SpeciesRecords = field(init=False)

    def __post_init__(self) -> None:
        parts = self.parts = self.model.parts  # its stored components
        if self.species_to_remove or self.photos_to_remove:
            self._require_refit("remove species or photos")
        self.removed_species = self._resolve_removed_species()
        self.new_names = resolve_renames(parts.taxonomy, self.renames, self.removed_species)
        if self.photos_to_remove:
            self._resolve_removed_photos()
        records = build_species_records(
            parts.taxonomy, parts.photo_counts, self.new_names, self.removed_species
        )
        self.species = {record.species for record in records.values()}
        if len(self.species) < len(records):
            self._require_refit("merge species")
        if len(self.species) < 2:
            count = format_count(len(self.species), "species")
            raise TepalError(f"The edit would leave {count}, and a model needs two.")
        if self.names is not None:
            named_records = NameTable(self.names).apply(list(records.values()))
            records = dict(zip(records, named_records, strict=True))
        self.species_records = records

    def apply(self) -> Model:
        """Return the edited model."""
        self._log_changes()
        old, new = self.parts.taxonomy, self._build_taxonomy_in_stored_order()
        # Synonyms decide which photos of a labelled background are of other plants.
        synonyms = new.synonyms if self.parts.background_file is None else old.synonyms
        is_fit_unchanged = new == replace(old, common_names=new.common_names, synonyms=synonyms)
        if self.can_refit and (self.removed_hashes or not is_fit_unchanged):
            edited_model = self._refit()
        else:
            edited_model = self._replace_taxonomy(new)
        edited_model.parts.revisions.update(self.parts.revisions)  # to detect conflicting saves
        return edited_model

    @property
    def can_refit(self) -> bool:
        return self.parts.method.supports_refit and self.parts.training_file is not None

    @cached_property
    def stored_set(self) -> TrainingSet:
        assert self.parts.training_file
        training_set = read_training_set(self.parts.training_file, self.parts.taxonomy)
        return replace(training_set, grouping_width=self.model.encoder.grouping_width)

    @cached_property
    def background_photos(self) -> list[BackgroundPhoto]:
        """The stored photos of other plants."""
        file = self.parts.background_file
        return list(read_background_file(file)) if file else []

    def _require_refit(self, operation: str) -> None:
        if self.can_refit:
            return
        method = self.parts.method
        reason = (
            "an earlier Tepal made it, without its training set"
            if method.supports_refit
            else f"the method {method.name} needs the photos to fit it again"
        )
        raise TepalError(
            f"This model cannot {operation}: {reason}. Train again on the corrected photos."
        )

    def _resolve_removed_species(self) -> set[str]:
        """Return the model's species to remove, and add the background's to `removed_hashes`."""
        taxonomy, species = self.parts.taxonomy, set()
        for name in self.species_to_remove:
            hashes = {
                photo.file_hash
                for photo in self.background_photos
                if photo.species and compute_name_key(photo.species) == compute_name_key(name)
            }
            self.removed_hashes |= hashes
            if not hashes or find_species(taxonomy, name):
                species.add(require_species(taxonomy, name))
        return species

    def _resolve_removed_photos(self) -> None:
        """Add to `removed_hashes`, and to `removed_species` those that lose their last photo."""
        stored_set, background = self.stored_set, self.background_photos
        lookup = PhotoLookup(self.model, stored_set, (photo.file_hash for photo in background))
        hashes = set[bytes]().union(*map(lookup.find_hashes, self.photos_to_remove))
        hashes = lookup.expand_to_same_image(hashes)
        lookup.warn_about_copies(hashes)
        remaining_species, removed_vectors = set(), set()
        for index, file_hash in enumerate(stored_set.file_hashes):
            if file_hash in hashes:
                removed_vectors.add(stored_set.vectors[index].tobytes())
            else:
                remaining_species.add(stored_set.records[index].species)
        # The background has no image data hashes, but the same pixels give the same vector.
        copies = {
            photo.file_hash for photo in background if photo.vector.tobytes() in removed_vectors
        }
        self.removed_hashes |= hashes | copies
        self.removed_species |= set(self.model.species) - remaining_species

    def _build_taxonomy_in_stored_order(self) -> Taxonomy:
        records = self.species_records.values()
        return Taxonomy.from_records(records, [record.species for record in records])

    def _replace_taxonomy(self, taxonomy: Taxonomy) -> Model:
        """Return the model with other names for the same outputs of its head."""
        parts, provenance = self.parts, self.parts.provenance
        taxonomy.warn_about_synonymous_species()
        if self.new_names and self._check_observation_hashes():
            provenance = provenance.rename_species(parts.taxonomy.species, taxonomy.species)
        elif self.new_names:
            provenance = provenance.drop_observation_hashes()
        if parts.calibration.exemplars and any(
            (taxonomy.taxon_indices[rank] != indices).any()
            for rank, indices in parts.taxonomy.taxon_indices.items()
        ):
            logger.warning(
                "The confidence of a genus or a family is still calibrated on the earlier "
                "taxonomy. Train again to renew it."
            )
        photo_counts = dict(zip(taxonomy.species, parts.photo_counts.values(), strict=True))
        parts = replace(
            parts, taxonomy=taxonomy, photo_counts=photo_counts, provenance=provenance, revisions={}
        )
        return Model(parts, self.model.encoder)

    def _refit(self) -> Model:
        parts, removed_hashes = self.parts, self.removed_hashes
        training_set = relabel_training_set(self.stored_set, self.species_records, removed_hashes)
        del self.stored_set
        is_relabelled = self.new_names or self.removed_species or removed_hashes
        if is_relabelled and not self._check_observation_hashes():
            training_set = drop_observation_hashes(training_set)
        training_set = resolve_label_conflicts(training_set)
        fit = parts.method.refit(training_set, parts.domains.routing, parts.settings)
        pictures = {key: PrivatePhoto(picture) for key, picture in parts.stored_pictures.items()}
        background = [
            photo for photo in self.background_photos if photo.file_hash not in removed_hashes
        ]
        return assemble_model(
            TrainingResult(self.model.encoder, training_set, fit),
            update_renames(parts.settings, self.species_records),
            known_pictures=pictures | parts.unsaved_photos,
            picture_policy=parts.picture_policy,
            # As in training, no photo is preferred as an exemplar for having a picture.
            preferred_ids={file_hash.hex() for file_hash in training_set.file_hashes},
            background_photos=background or None,
        )

    def _check_observation_hashes(self) -> bool:
        """Return whether the hashes of observation names can be edited, and warn if not."""
        if self.parts.provenance.observation_salt in (b"", OBSERVATION_SALT):
            return True
        logger.warning(
            "An earlier Tepal hashed this model's observation names in a form that cannot be "
            "edited, so they are dropped. Its plants are now recognised only by their photos."
        )
        return False

    def _log_inherited_names(self) -> None:
        """Log the common names and families that a rename passes on. They may no longer apply."""
        taxonomy = self.parts.taxonomy
        old_fields = list(map(taxonomy.get_record_fields, range(len(taxonomy.species))))
        common_names = {(fields["species"], fields["common_name"]) for fields in old_fields}
        families = {(fields["genus"], fields["family"]) for fields in old_fields}
        for fields in old_fields:
            if fields["species"] not in self.new_names:
                continue
            record = self.species_records[fields["species"]]
            values = [
                f"the {field.replace('_', ' ')} {value!r}"
                for field, taxon, known_pairs in (
                    ("common_name", record.species, common_names),
                    ("family", record.genus, families),
                )
                if (value := fields[field]) and value == getattr(record, field)
                if (taxon, value) not in known_pairs
            ]
            if values:
                template = "%r keeps %s of %r. If that is wrong, give --names."
                logger.info(template, record.species, " and ".join(values), fields["species"])

    def _log_changes(self) -> None:
        old_names_by_name = defaultdict(list)
        for old_name, record in self.species_records.items():
            old_names_by_name[record.species].append(repr(old_name))
        for name in dict.fromkeys(self.new_names.values()):
            if old_names := old_names_by_name[name]:
                template = "Renamed %s to %r." if len(old_names) == 1 else "Merged %s into %r."
                logger.info(template, " and ".join(old_names), name)
        self._log_inherited_names()
        if species := sorted(self.removed_species):
            count = format_count(len(species), "species")
            logger.info("Removed %s: %s.", count, format_list(species, 20))
        if self.removed_hashes:
            logger.info("Removed %s.", format_count(len(self.removed_hashes), "photo"))

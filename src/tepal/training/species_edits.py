"""Resolve the species that `tepal.edit` renames, merges and removes, and compute their names."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import reduce

from tepal.datasets.readers.placeholders import is_placeholder
from tepal.datasets.readers.table import MAX_LABEL_LENGTH
from tepal.datasets.records import NO_FILE, PhotoRecord
from tepal.datasets.taxonomy.hierarchy import SYNONYM_SEPARATOR, Taxonomy
from tepal.datasets.taxonomy.matching import create_name_matcher, select_common_spellings
from tepal.datasets.taxonomy.names import compute_name_key, extract_genus
from tepal.datasets.taxonomy.similar_names import find_near_misses, format_near_misses
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger

# For each remaining species by its old name, a record with only the species' new fields.
type SpeciesRecords = dict[str, PhotoRecord]


def find_species(taxonomy: Taxonomy, name: str) -> str | None:
    """Return the model's spelling of `name`, or None if it has no such species."""
    if name in taxonomy.species:
        return name
    label = taxonomy.find_label(name)
    return None if label is None else taxonomy.species[label]


def require_species(taxonomy: Taxonomy, name: str) -> str:
    if (species := find_species(taxonomy, name)) is not None:
        return species
    hint = format_near_misses(find_near_misses([name], taxonomy.species))
    raise TepalError(
        f"The model has no species {name!r}.{hint or ' tepal info lists its species.'}"
    )


def resolve_renames(
    taxonomy: Taxonomy, renames: Iterable[tuple[str, str]], removed_species: set[str]
) -> dict[str, str]:
    """Return the new name by old name. All `renames` apply at once, so two names can be swapped."""
    new_names: dict[str, str] = {}
    for old_name, new_name in renames:
        species, new_name = require_species(taxonomy, old_name), _normalize_name(new_name)
        if species in removed_species:
            raise TepalError(f"{species!r} is both renamed and removed. Give only one of the two.")
        if new_names.setdefault(species, new_name) != new_name:
            raise TepalError(
                f"{species!r} is renamed to both {new_names[species]!r} and {new_name!r}. Give one."
            )
    unchanged = [name for name in taxonomy.species if name not in {*new_names, *removed_species}]
    match_unchanged = create_name_matcher(unchanged)
    spellings = select_common_spellings(new_names.values())
    for species, new_name in new_names.items():
        index = match_unchanged(new_name)
        new_names[species] = spellings[new_name] if index is None else unchanged[index]
    for new_name, similar_name in find_near_misses(
        sorted({*new_names.values()} - {*unchanged}), unchanged
    ).items():
        logger.warning(
            "%r and %r look alike, but stay two species. Check the spelling.",
            new_name,
            similar_name,
        )
    return {old_name: name for old_name, name in new_names.items() if name != old_name}


def _normalize_name(name: str) -> str:
    name = " ".join(unicodedata.normalize("NFC", name).split())
    if len(name) > MAX_LABEL_LENGTH:
        raise TepalError(f"The new name is over {MAX_LABEL_LENGTH:,} characters long. Shorten it.")
    if not name or is_placeholder(name):
        raise TepalError(
            f"{name!r} is not the name of a species. To drop a species, use --remove-species."
        )
    return name


def build_species_records(
    taxonomy: Taxonomy,
    photo_counts: Mapping[str, int],
    new_names: Mapping[str, str],
    removed_species: set[str],
) -> SpeciesRecords:
    """Return the fields of each species that is not among `removed_species`.

    In a merge, the fields of the species that already had the name take precedence, and then those
    of the species with the most photos.
    """
    records = {
        name: PhotoRecord(NO_FILE, **taxonomy.get_record_fields(label))
        for label, name in enumerate(taxonomy.species)
        if name not in removed_species
    }
    families = {
        record.genus: record.family for name, record in records.items() if name not in new_names
    }
    old_names_by_name = defaultdict(list)
    for name in sorted(records, key=lambda name: (name in new_names, -photo_counts[name])):
        old_names_by_name[new_names.get(name, name)].append(name)
    removed_keys = set(map(compute_name_key, removed_species))
    for name, old_names in old_names_by_name.items():
        members = [_rename_record(records[old_name], name, families) for old_name in old_names]
        synonyms = SYNONYM_SEPARATOR.join(
            synonym
            for member in members
            for synonym in member.synonyms.split(SYNONYM_SEPARATOR)
            if not removed_keys or compute_name_key(synonym) not in removed_keys
        )
        merged = reduce(PhotoRecord.fill_missing, members)._replace(synonyms=synonyms)
        records |= dict.fromkeys(old_names, merged)
    return records


def _rename_record(record: PhotoRecord, name: str, families: Mapping[str, str]) -> PhotoRecord:
    """Return `record` with the species `name`, its genus and, if `families` has it, its family.

    If `name` is one of its synonyms, the old name becomes a synonym.
    """
    if compute_name_key(name) in map(compute_name_key, record.synonyms.split(SYNONYM_SEPARATOR)):
        record = record._replace(synonyms=f"{record.synonyms}{SYNONYM_SEPARATOR}{record.species}")
    old_genus, genus = extract_genus(record.species), extract_genus(name)
    # A family, or a genus that is not in the name, shows that the source had such columns.
    is_from_column = record.family or record.genus != old_genus
    if genus == old_genus or (not genus and is_from_column):
        return record._replace(species=name)
    return record._replace(species=name, genus=genus, family=families.get(genus) or record.family)

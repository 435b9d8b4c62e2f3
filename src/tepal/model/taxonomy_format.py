"""Convert a model's `Taxonomy` to and from the manifest's species entries."""

from collections.abc import Mapping

from tepal.datasets.taxonomy.hierarchy import Taxonomy
from tepal.model.manifest import SpeciesEntry


def serialize_taxonomy(taxonomy: Taxonomy, photo_counts: Mapping[str, int]) -> list[SpeciesEntry]:
    return [
        SpeciesEntry(
            name=name,
            photo_count=photo_counts[name],
            genus=taxonomy.genus[label],
            family=taxonomy.family[label],
            common_name=taxonomy.common_names[label],
            synonyms=list(taxonomy.synonyms[label]),
        )
        for label, name in enumerate(taxonomy.species)
    ]


def deserialize_taxonomy(entries: list[SpeciesEntry]) -> Taxonomy:
    return Taxonomy.from_names(
        [entry.name for entry in entries],
        [(entry.name, entry.genus, entry.family) for entry in entries],
        {entry.name: entry.common_name for entry in entries},
        {entry.name: entry.synonyms for entry in entries},
    )

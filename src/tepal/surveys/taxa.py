"""Turn a name that a person typed into a taxon."""

import re
from collections.abc import Sequence

from tepal.datasets.taxonomy.hierarchy import Taxonomy
from tepal.datasets.taxonomy.lexicon import UNNAMED_SPECIES
from tepal.datasets.taxonomy.matching import create_name_matcher
from tepal.datasets.taxonomy.names import extract_genus, normalize_spelling
from tepal.surveys.records import Rank, Species, Taxon
from tepal.utils.errors import TepalError

MAX_NAME_LENGTH = 200
# The families that the Code allows two names, with the name that ends in "aceae".
ALTERNATIVE_FAMILY_NAMES = {
    "compositae": "asteraceae",
    "cruciferae": "brassicaceae",
    "gramineae": "poaceae",
    "guttiferae": "clusiaceae",
    "labiatae": "lamiaceae",
    "leguminosae": "fabaceae",
    "palmae": "arecaceae",
    "umbelliferae": "apiaceae",
}
_HIGHER_TAXON = re.compile(rf"([^\W\d_]{{3,}})(?: (?:{UNNAMED_SPECIES}|indet|L)\.?)?")
_UNCERTAIN_NAME = re.compile(r"\bcf\b|\?", re.IGNORECASE)


def is_family_name(name: str) -> bool:
    return name.endswith("aceae") or name.casefold() in ALTERNATIVE_FAMILY_NAMES


def is_uncertain_name(name: str) -> bool:
    """Return whether `name` is like "Poa cf. annua" or "Poa annua?"."""
    return _UNCERTAIN_NAME.search(name) is not None


def list_species(taxonomy: Taxonomy) -> tuple[Species, ...]:
    lineages = taxonomy.species, taxonomy.genus, taxonomy.family
    return tuple(map(Species, *lineages, taxonomy.common_names, taxonomy.synonyms))


class TaxonResolver:
    """Resolves names against the `species` of a model, which may lack the named taxon."""

    def __init__(self, species: Sequence[Species]) -> None:
        self._species = species
        self._species_by_name = {entry.name: entry for entry in species}
        self._find_index = create_name_matcher([entry.name for entry in species])
        self._family_by_genus = {entry.genus: entry.family for entry in species if entry.genus}
        self._indices_by_alias: dict[str, set[int]] = {}
        for index, entry in enumerate(species):
            for alias in filter(None, (entry.common_name, *entry.synonyms)):
                self._indices_by_alias.setdefault(normalize_spelling(alias), set()).add(index)

    def get_model_taxon(self, name: str, rank: Rank) -> Taxon:
        """Return the taxon `name` with its lineage. A species must be in the model's spelling."""
        if rank == "family":
            return Taxon(name, rank, family=name)
        if rank == "genus":
            return Taxon(name, rank, name, self._family_by_genus.get(name, ""))
        entry = self._species_by_name[name]
        return Taxon(name, rank, entry.genus, entry.family, entry.common_name)

    def resolve_name(self, name: str, rank: Rank | None = None) -> Taxon:
        """Return the taxon `name`, in the model's spelling if the model has it.

        Without `rank`, one word that is no species of the model is a family if
        `is_family_name` accepts it, and otherwise a genus. Any other name is a species.
        """
        name = " ".join(name.split())
        if rank == "unknown" or name.casefold() in ("", "unknown"):
            raise TepalError("A confirmed record needs a taxon. Give its name, or reject it.")
        if len(name) > MAX_NAME_LENGTH or not name.isprintable():
            raise TepalError(f"A name can have {MAX_NAME_LENGTH} printable characters.")
        if rank in (None, "species") and (entry := self._find_species(name)):
            return self.get_model_taxon(entry.name, "species")
        name = name[0].upper() + name[1:]
        if rank != "species" and (match := _HIGHER_TAXON.fullmatch(name)):
            name = match[1].capitalize()
            rank = rank or ("family" if is_family_name(name) else "genus")
        if rank in ("genus", "family"):
            return self.get_model_taxon(name, rank)
        genus = extract_genus(name)
        if not genus and (first_word := name.split()[0]) in self._family_by_genus:
            genus = first_word
        return Taxon(name, "species", genus, self._family_by_genus.get(genus, ""))

    def _find_species(self, name: str) -> Species | None:
        if (index := self._find_index(name)) is not None:
            return self._species[index]
        is_genus = name.capitalize() in self._family_by_genus  # "iris" is also a common name
        indices = set() if is_genus else self._indices_by_alias.get(normalize_spelling(name), set())
        if len(indices) > 1:
            names = " and ".join(self._species[index].name for index in sorted(indices))
            raise TepalError(f"{name!r} is a name of {names}. Give the scientific name.")
        return self._species[min(indices)] if indices else None

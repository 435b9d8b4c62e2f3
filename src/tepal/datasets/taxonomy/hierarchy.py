"""The genus, family, common name and synonyms of each of a model's species."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tepal.datasets.labels import encode_labels
from tepal.datasets.records import RANKS, PhotoRecord
from tepal.datasets.taxonomy.matching import create_name_matcher, remove_unabbreviated_author
from tepal.datasets.taxonomy.names import (
    compute_name_key,
    extract_epithet,
    extract_genus,
    may_be_epithet,
)
from tepal.utils.logging import logger
from tepal.utils.text import format_list

SYNONYM_SEPARATOR = "|"  # in `PhotoRecord.synonyms`


@dataclass(frozen=True)
class Taxonomy:
    """The name of each species at each rank. An unknown name is empty."""

    species: tuple[str, ...]
    genus: tuple[str, ...]
    family: tuple[str, ...]
    common_names: tuple[str, ...]
    synonyms: tuple[tuple[str, ...], ...]  # sorted, and without the species' own name

    @classmethod
    def from_records(cls, records: Iterable[PhotoRecord], order: Sequence[str] = ()) -> "Taxonomy":
        """Return the taxonomy of the species in `records`, in `order` or else alphabetically.

        A species gets the most frequent common name of its records, and all their synonyms.
        """
        records = list(records)
        synonyms: dict[str, list[str]] = defaultdict(list)
        for name, text in {(record.species, record.synonyms) for record in records}:
            synonyms[name] += text.split(SYNONYM_SEPARATOR)
        common_names = ((record.species, record.common_name) for record in records)
        return cls.from_names(
            order or sorted(synonyms),
            [(record.species, record.genus, record.family) for record in records],
            _select_majorities(
                common_names, lambda name: " ".join(name.replace("\0", " ").split())
            ),
            synonyms,
        )

    @classmethod
    def from_names(
        cls,
        species: Sequence[str],
        lineages: Iterable[tuple[str, str, str]] = (),
        common_names: Mapping[str, str] | None = None,
        synonyms: Mapping[str, Iterable[str]] | None = None,
    ) -> "Taxonomy":
        """Take each genus and family by majority vote of the (species, genus, family) `lineages`.

        The genus defaults to that in the name, and the family to the majority in the genus.
        `common_names` and `synonyms` are by species.
        """
        lineages = list(lineages)
        genus_by_species = _select_majorities((name, genus) for name, genus, _ in lineages)
        family_by_species = _select_majorities((name, family) for name, _, family in lineages)
        genera = tuple(genus_by_species.get(name) or extract_genus(name) for name in species)
        families = [family_by_species.get(name, "") for name in species]
        pairs = list(zip(genera, families, strict=True))
        family_by_genus = _select_majorities((genus, family) for genus, family in pairs if genus)
        families = [family or family_by_genus.get(genus, "") for genus, family in pairs]
        return cls(
            tuple(species),
            genera,
            tuple(families),
            tuple((common_names or {}).get(name, "") for name in species),
            tuple(_normalize_synonyms(name, (synonyms or {}).get(name, ())) for name in species),
        )

    def get_record_fields(self, label: int) -> dict[str, Any]:
        """Return the `PhotoRecord` fields from which `from_records` restores species `label`."""
        return {
            "species": self.species[label],
            "genus": self.genus[label],
            "family": self.family[label],
            "common_name": self.common_names[label],
            "synonyms": SYNONYM_SEPARATOR.join(self.synonyms[label]),
        }

    @cached_property
    def find_label(self) -> Callable[[str], int | None]:
        """Return a lookup of a species' index by `find_own_label`, or else by a unique synonym."""
        spellings = [
            [*{*names, *map(remove_unabbreviated_author, names)}] for names in self.synonyms
        ]
        labels_by_synonym = defaultdict(set)
        for label, synonyms in enumerate(spellings):
            for synonym in synonyms:
                labels_by_synonym[compute_name_key(synonym)].add(label)
        for name in self.species:  # such a name that `find_own_label` rejects is ambiguous
            labels_by_synonym.pop(compute_name_key(name), None)
        matchers = cache(lambda label: create_name_matcher(spellings[label]))

        def find_label(name: str) -> int | None:
            if (label := self.find_own_label(name)) is not None:
                return label
            labels = labels_by_synonym.get(compute_name_key(name), ())
            matches = [label for label in labels if matchers(label)(name) is not None]
            return matches[0] if len(matches) == 1 else None

        return find_label

    @cached_property
    def find_own_label(self) -> Callable[[str], int | None]:
        """Return a lookup of a species' index by name. An epithet also matches after its genus."""
        match_name = create_name_matcher(self.species)
        binomials = map(" ".join, zip(self.genus, self.species, strict=True))
        match_binomial = create_name_matcher(list(binomials))
        return lambda name: match_binomial(name) if match_name(name) is None else match_name(name)

    def warn_about_synonymous_species(self) -> None:
        """Log the pairs of species of which one is among the other's synonyms."""
        pairs = {
            tuple(sorted((name, self.species[label])))
            for name, synonyms in zip(self.species, self.synonyms, strict=True)
            for label in map(self.find_own_label, synonyms)
            if label is not None and self.species[label] != name
        }
        if pairs:
            logger.warning(
                "These are synonyms, but stay two species: %s. tepal edit --rename merges them.",
                format_list([f"{first!r} and {second!r}" for first, second in sorted(pairs)], 10),
            )

    def normalize_records(self, records: list[PhotoRecord]) -> list[PhotoRecord]:
        """Return `records` with the model's spellings. An epithet matches only in its genus."""

        @cache
        def resolve(genus: str, label: str) -> str:
            index, binomial = self.find_label(label), f"{genus} {label}"
            if genus and may_be_epithet(genus, label):
                if (binomial_index := self.find_label(binomial)) is not None:
                    index = binomial_index
                elif index is not None and self._is_epithet_in_other_genus(index, genus):
                    return binomial
            if index is None:
                return label
            if self.synonyms[index] and index not in map(self.find_own_label, (label, binomial)):
                logger.info("Read %r as its synonym %r.", label, self.species[index])
            return self.species[index]

        return [
            record._replace(species=resolve(record.genus, record.species)) for record in records
        ]

    def _is_epithet_in_other_genus(self, index: int, genus: str) -> bool:
        model_genus, name = self.genus[index], self.species[index]
        is_epithet = may_be_epithet(model_genus, name) and extract_epithet(name) != ""
        return is_epithet and model_genus not in ("", genus.capitalize())

    @cached_property
    def taxon_indices(self) -> dict[str, NDArray[np.intp]]:
        """Return each species' taxon index by rank. Each unnamed taxon has a separate index."""
        return {
            rank: encode_labels(name or index for index, name in enumerate(getattr(self, rank)))
            for rank in RANKS
        }


def _normalize_synonyms(species: str, synonyms: Iterable[str]) -> tuple[str, ...]:
    """Return the first spelling of each of `synonyms` that differs from `species`, sorted."""
    names = sorted({" ".join(synonym.split()) for synonym in synonyms} - {""}, reverse=True)
    names_by_key = {compute_name_key(name): name for name in names}
    if names_by_key:
        names_by_key.pop(compute_name_key(species), None)
    return tuple(sorted(names_by_key.values()))


def _select_majorities(
    votes: Iterable[tuple[str, str]], normalize: Callable[[str], str] = str.capitalize
) -> dict[str, str]:
    """Return the most frequent name of each key in (key, name) `votes`, alphabetically on a tie."""
    counts_by_key: dict[str, Counter[str]] = defaultdict(Counter)
    for (key, name), count in Counter(votes).items():
        if name:
            counts_by_key[key][normalize(name)] += count
    return {
        key: max(sorted(counts), key=counts.__getitem__) for key, counts in counts_by_key.items()
    }

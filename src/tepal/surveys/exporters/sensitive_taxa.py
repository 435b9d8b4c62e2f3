"""Read a list of sensitive taxa, and decide which records may show one of them.

Every doubt is resolved towards obscuring, because a published position cannot be withdrawn. Unlike
in a checklist, a status such as "extinct" does not remove a name from the list.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain, pairwise
from pathlib import Path

from rapidfuzz import process
from rapidfuzz.distance import OSA

from tepal.datasets.readers.cells import (
    SPREADSHEET_SUFFIXES,
    format_cell,
    guard_read,
    read_lines,
)
from tepal.datasets.taxonomy.lexicon import UNCERTAIN_QUALIFIERS, UNNAMED_SPECIES
from tepal.datasets.taxonomy.names import (
    extract_genus,
    is_higher_taxon_name,
    tokenize_label,
    tokenize_name,
)
from tepal.surveys.records import Record, RecordCandidate, Species, Taxon
from tepal.surveys.taxa import ALTERNATIVE_FAMILY_NAMES, is_family_name, is_uncertain_name
from tepal.utils.errors import TepalError

type TaxonList = str | os.PathLike[str] | Iterable[str]

MIN_CANDIDATE_PROBABILITY = 0.05
MAX_TYPO_COUNT, LETTERS_PER_TYPO = 2, 6
_NON_EPITHETS = frozenset(
    "sp spp l species all genus rare vulnerable sensitive sensible critical yes true".split()
)
_QUALIFIER = re.compile(rf"{UNNAMED_SPECIES}|{UNCERTAIN_QUALIFIERS}|agg|indet|\w\w?")
# A name that may stand for several species: qualified, abbreviated, "A b/c" or a hybrid formula.
_OPEN_NAME = re.compile(
    rf"\b(?:{UNNAMED_SPECIES}|{UNCERTAIN_QUALIFIERS}|agg|indet)\b|^\w\.|/|\S \S+ (?:[x×]|or) "
)
_CELL_DELIMITER = re.compile(r"[,;:\t|()\[\]\"]| [-\u2013\u2014] |  ")


class SensitiveTaxa:
    """The names in `entries`.

    `species` are the current model's, and `other_species` those of earlier models. Both supply
    synonyms, common names and families.
    """

    def __init__(
        self, entries: TaxonList, species: Sequence[Species], other_species: Sequence[Species] = ()
    ) -> None:
        all_species = [*other_species, *species]
        self._species_by_tokens = defaultdict(list)  # by the binomial of each name and synonym
        for entry in all_species:
            for name in entry.name, *entry.synonyms:
                self._species_by_tokens[tokenize_label(name)[0]].append(entry)
        self._family_by_genus = {
            entry.genus.casefold(): entry.family.casefold()
            for entry in sorted(all_species, key=lambda entry: bool(entry.family))
        }
        self._family_by_genus.pop("", None)
        self._binomials = {tokenize_label(entry.name)[0] for entry in species}
        token_rows, self._higher_taxa = [], set[str]()  # the genera and families listed as a whole
        for line in _read_entries(entries):
            if tokens := tokenize_name(line):
                token_rows.append(tokens)
                self._higher_taxa |= self._find_higher_taxa(line)
        if not token_rows:
            subject = entries if isinstance(entries, str | os.PathLike) else "The list"
            raise TepalError(f"{subject} has no names to obscure. Give one name on each line.")
        self._higher_taxa = _add_alternative_names(self._higher_taxa)
        self._words = set(chain(*token_rows))
        self._word_pairs = {" ".join(pair) for tokens in token_rows for pair in pairwise(tokens)}
        self.names_family = any(map(is_family_name, self._higher_taxa))
        self._has_unknown_family = not all(  # of a listed taxon, which any family may then hold
            any(is_family_name(word) or self._family_by_genus.get(word) for word in tokens)
            for tokens in token_rows
        )
        self._is_listed = cache(self._match_species)
        self._is_name_listed = cache(self._match_name)
        self._is_higher_taxon_listed = cache(self._match_higher_taxon)
        # The genera and families that hold a listed taxon:
        ancestors = self._words | {self._family_by_genus.get(word, "") for word in self._words}
        for entry in all_species:
            if self._is_listed(entry.name, entry.genus):
                ancestors |= _collect_lineage(entry)
        self._ancestors = _add_alternative_names(ancestors - {""})
        self._unknown_genera = {  # those with a listed species that the model cannot name
            first
            for first, second in map(str.split, self._word_pairs)
            if first in self._family_by_genus and (first, second) not in self._binomials
        }

    def matches_record(self, record: Record) -> bool:
        """Return whether the person's taxon, the answer or a likely candidate may be listed."""
        taxon, answer = record.taxon, record.answer.taxon
        # A rare species that the model lacks, or has few photos of, is typically unknown.
        if taxon.rank == "unknown" or (self.names_family and not taxon.family):
            return True
        if not record.confirmed_taxon and taxon.genus.casefold() in self._unknown_genera:
            return True
        return (
            self._matches_taxon(taxon)
            or (
                answer.rank != "unknown"
                and self._is_listed(answer.name, answer.genus, answer.family)
            )
            or any(map(self._matches_candidate, record.answer.candidates))
        )

    def _matches_taxon(self, taxon: Taxon) -> bool:
        """Return whether `taxon` is listed, or may include a listed taxon."""
        if self._is_listed(taxon.name, taxon.genus, taxon.family):
            return True
        if taxon.rank == "family" and self._has_unknown_family:
            return True
        if taxon.rank != "species":
            return taxon.name.casefold() in self._ancestors
        if not (is_uncertain_name(taxon.name) or _OPEN_NAME.search(taxon.name)):
            return False
        words = [word for word in tokenize_name(taxon.name) if not _QUALIFIER.fullmatch(word)]
        return any(word in self._ancestors or self._is_higher_taxon_listed(word) for word in words)

    def _matches_candidate(self, candidate: RecordCandidate) -> bool:
        is_likely = candidate.probability >= MIN_CANDIDATE_PROBABILITY
        return is_likely and self._is_listed(candidate.species, candidate.genus, candidate.family)

    def _match_species(self, name: str, genus: str = "", family: str = "") -> bool:
        """Return whether the list has `name`, another name of its species, or an ancestor."""
        names = [name, f"{genus} {name}"] if genus and len(name.split()) == 1 else [name]
        lineage = _collect_lineage(Species(name, genus, family))
        for entry in self._species_by_tokens.get(tokenize_label(name)[0], ()):
            names += filter(None, (entry.name, entry.common_name, *entry.synonyms))
            lineage |= _collect_lineage(entry)
        return any(map(self._is_higher_taxon_listed, lineage)) or any(
            map(self._is_name_listed, names)
        )

    def _match_name(self, name: str) -> bool:
        """Return whether the list has the binomial or the common name in `name`, allowing typos."""
        for part in filter(None, re.split(r"[()]", name)):
            tokens = tokenize_label(part.strip())[0]
            if len(tokens) == 1 and part == name and tokens[0] in self._words:
                return True
            if len(tokens) == 2 and f"{tokens[0][0]} {tokens[1]}" in self._word_pairs:  # "P. annua"
                return True
            if len(tokens) > 1 and all(map(self._has_word_pair, map(" ".join, pairwise(tokens)))):
                return True
        return False

    def _has_word_pair(self, pair: str) -> bool:
        return _has_similar_name(self._word_pairs, pair, MAX_TYPO_COUNT)

    def _match_higher_taxon(self, name: str) -> bool:
        return _has_similar_name(self._higher_taxa, name, 1)

    def _find_higher_taxa(self, line: str) -> set[str]:
        """Return the genera and families in `line`, except the lineage of a species in it."""
        cells = [cell.strip(" '*-\r\n") for cell in _CELL_DELIMITER.split(line)]
        cells = [cell for cell in cells if tokenize_name(cell)]
        names, species_genera = set(), set()
        cell_pairs = pairwise([*cells, ""])
        for cell, next_cell in cell_pairs:
            first_word, *other_words = tokenize_name(cell)
            # A table may have the genus and the epithet in two columns.
            text = cell if other_words else f"{cell} {next_cell}"
            if extract_genus(text.capitalize()) and not self._is_whole_genus(text):
                species_genera.add(first_word)
                if not other_words:
                    next(cell_pairs, None)  # the epithet
            elif not other_words or self._is_whole_genus(cell) or is_family_name(first_word):
                names.add(first_word)
        if len(species_genera) == 1:
            family = self._family_by_genus.get(min(species_genera))
            families = set(filter(is_family_name, names))
            names -= species_genera | (_add_alternative_names({family}) if family else families)
        return names

    def _is_whole_genus(self, text: str) -> bool:
        """Return whether `text` is like "Carex spp.", "Carex Linnaeus" or "Carex rare"."""
        if (tokens := tokenize_name(text))[:2] in self._binomials:
            return False
        has_author = not text.isupper() and is_higher_taxon_name(text)
        return has_author or bool(_NON_EPITHETS.intersection(tokens[1:2]))


def _collect_lineage(species: Species) -> set[str]:
    """Return the family of `species`, and the genus of each of its names, in lower case."""
    genera = (tokenize_name(name)[:1] for name in (species.name, *species.synonyms))
    return {species.genus.casefold(), species.family.casefold(), *chain(*genera)}


def _add_alternative_names(names: set[str]) -> set[str]:
    """Return `names` with both names of each family that has two."""
    return names.union(*(pair for pair in ALTERNATIVE_FAMILY_NAMES.items() if names & set(pair)))


def _has_similar_name(names: set[str], name: str, max_typo_count: int) -> bool:
    typo_count = min(max_typo_count, len(name) // LETTERS_PER_TYPO)
    return name in names or bool(
        process.extractOne(name, names, scorer=OSA.distance, score_cutoff=typo_count)
    )


def _read_entries(entries: TaxonList) -> list[str]:
    """Return the lines of a text file, or the rows of a table with their cells joined by tabs."""
    if not isinstance(entries, str | os.PathLike):
        return [entry for entry in entries if isinstance(entry, str)]
    file = Path(entries)
    with guard_read(file):
        if file.suffix.lower() in SPREADSHEET_SUFFIXES:
            from tepal.datasets.readers.spreadsheets import read_sheets

            rows = chain.from_iterable(read_sheets(file).values())
            return ["\t".join(map(format_cell, row)) for row in rows]
        if file.suffix.lower() in (".zip", ".parquet", ".pdf", ".doc", ".docx", ".odt"):
            raise TepalError(f"Cannot read the names in {file}. Save it as text or a spreadsheet.")
        return [line for line in read_lines(file) if not line.startswith("#")]

"""Suggest taxa for the text that a person is typing."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from tepal.datasets.taxonomy.lexicon import UNNAMED_SPECIES
from tepal.datasets.taxonomy.similar_names import find_near_misses
from tepal.surveys.records import Species, Taxon
from tepal.surveys.taxa import TaxonResolver
from tepal.utils.errors import TepalError

MAX_SUGGESTIONS = 8
# "Carex sp." names the genus, although it also begins "Carex spicata".
_UNNAMED_SPECIES = re.compile(rf"\S+ +(?:{UNNAMED_SPECIES})\.")


class Suggestion(NamedTuple):
    taxon: Taxon
    source: Literal["model", "survey", "typed"]  # "survey" is a name that was typed before
    synonym: str = ""  # the synonym that matched


class TaxonSearch:
    """Searches the scientific names, common names and synonyms of a model's `species`."""

    def __init__(self, species: Sequence[Species]) -> None:
        self._resolver = resolver = TaxonResolver(species)
        self._entries: list[tuple[str, Suggestion]] = []  # by the result of `_normalize_text`
        for entry in species:
            suggestion = Suggestion(resolver.get_model_taxon(entry.name, "species"), "model")
            self._entries += [(_normalize_text(entry.name), suggestion)]
            self._entries += [(_normalize_text(entry.common_name), suggestion)]
            self._entries += [
                (_normalize_text(name), suggestion._replace(synonym=name))
                for name in entry.synonyms
            ]
        for rank in "genus", "family":
            for name in sorted({getattr(entry, rank) for entry in species} - {""}):
                taxon = resolver.get_model_taxon(name, rank)
                self._entries.append((_normalize_text(name), Suggestion(taxon, "model")))
        self._model_names = {suggestion.taxon.name for _, suggestion in self._entries}

    def suggest_taxa(self, query: str, confirmed_names: Iterable[str]) -> list[Suggestion]:
        """Return the matches of `query`, best first, and then the taxon that it spells.

        Each word of `query` must begin a word of a name. A name that differs by a typo comes after
        the typed one, because it may be another species.
        """
        if not (words := _normalize_text(query).split()):
            return []
        entries = self._entries + [
            (_normalize_text(name), suggestion)
            for name in confirmed_names
            if name not in self._model_names
            for suggestion in self._resolve_name(name, "survey")
        ]
        key, prefixes = _normalize_text(query), [f" {word}" for word in words]
        matches = [entry for entry in entries if all(map(entry[0].__contains__, prefixes))]
        matches.sort(
            key=lambda entry: (
                entry[0] != key,
                not entry[0].startswith(prefixes[0]),
                entry[1].taxon.rank != "species",
                entry[1].taxon.name,
            )
        )
        suggestions = _remove_duplicates(entry[1] for entry in matches)[:MAX_SUGGESTIONS]
        index = 0 if _UNNAMED_SPECIES.fullmatch(query.strip()) else len(suggestions)
        suggestions[index:index] = self._resolve_name(query, "typed")
        if not matches:
            by_text = {text.strip(): suggestion for text, suggestion in entries if text.strip()}
            near_misses = find_near_misses([key.strip()], list(by_text))
            suggestions += [by_text[text] for text in near_misses.values()]
        return _remove_duplicates(suggestions)

    def _resolve_name(self, name: str, source: Literal["survey", "typed"]) -> list[Suggestion]:
        with suppress(TepalError):  # such as a common name of two species, which both match
            taxon = self._resolver.resolve_name(name)
            return [Suggestion(taxon, "model" if taxon.name in self._model_names else source)]
        return []


def _normalize_text(text: str) -> str:
    """Return the words of `text` without case and accents, each with a space before it."""
    text = re.sub("[\u0300-\u036f']", "", unicodedata.normalize("NFKD", text.casefold()))
    return "".join(f" {word}" for word in re.findall(r"[^\W_]+", text))


def _remove_duplicates(suggestions: Iterable[Suggestion]) -> list[Suggestion]:
    by_name: dict[str, Suggestion] = {}
    for suggestion in suggestions:
        by_name.setdefault(suggestion.taxon.name, suggestion)
    return list(by_name.values())

"""Read the scientific names in a species list, without their authors and notes."""

import os
import re
import unicodedata
from typing import NamedTuple

from tepal.datasets.checklist import Checklist, iter_interpretations
from tepal.datasets.readers.columns import HEADINGS, normalize_heading
from tepal.datasets.taxonomy import lexicon
from tepal.datasets.taxonomy.names import extract_genus, tokenize_name
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger
from tepal.utils.text import format_count

MAX_NAME_COUNT, MAX_ENTRY_LENGTH = 10_000, 300

_LETTER = r"[^\W\d_×]"
_LIST_MARKER = re.compile(r"^[^\w×]*(?:\d+[^\w×]+)*")  # a bullet, a number or a quote
_DELIMITER_BEFORE_BINOMIAL = re.compile(
    r"(?:[,;:\t|(\[=]|\s[-\u2013\u2014]\s|\s\s)[\s\"]*"
    rf"(?=[A-Z][a-zë]+ {lexicon.EPITHET_START})"
)
_FAMILY_PREFIX = re.compile(r"^(?i:[a-z]+aceae) (?=[A-Z]\w+ \S)")
_BINOMIAL = re.compile(
    rf"(?:[xX] |× ?)?(?P<genus>{_LETTER}{{2,}}) (?P<hybrid_sign>[xX] |× ?)?"
    rf"(?P<epithet>{_LETTER}+(?:-{_LETTER}+)*)(?P<suffix>.*)"
)
_RANK = f"(?:{lexicon.INFRASPECIFIC_RANKS})"
_INFRASPECIFIC_NAME = re.compile(rf" ({_RANK})(?:\. ?| )(?!{_RANK}\b)([a-zë-]{{3,}})\b")
# Spreadsheets capitalise these. "F." is not among them, as it is also an author's initial.
_ANY_CASE_INFRASPECIFIC_NAME = re.compile(r"(?i) (?:subsp|subspecies|ssp|var)[. ]+\w+")
_STATUS_WORDS = "alien|(?:un)?common|garden|numerous|rare|seen"  # they have Latin endings
# A trinomial without a rank, as iNaturalist writes it.
_BARE_EPITHET = re.compile(rf" (?!(?:complex|{_STATUS_WORDS})\b)([a-z]{{4,}})(?![^ ,])")
_LATIN_EPITHET = rf"[a-z-]{{2,}}(?:{lexicon.UNAMBIGUOUS_LATIN_ENDINGS})\b"
_QUALIFIER = re.compile(
    f"{lexicon.UNNAMED_SPECIES}|{lexicon.UNCERTAIN_QUALIFIERS}|{lexicon.INFRAGENERIC_RANKS}|."
)
# A binomial with one of these suffixes does not denote the species that it names.
_PROBLEMS_BY_SUFFIX = {
    r"^[^,(]* (?:['\u2018]\w|cv\b)|^[^,(\"]* [\"\u201c][A-Z]": "a cultivar",
    rf"^[^,]*(?: [xX] |× ?)(?:[A-Z]\. ?)?{_LETTER}{{3}}": "a hybrid formula",
    rf"^ ?(?:/ ?|or )(?:[A-Z][a-z]*[. ]+)?{_LATIN_EPITHET}": "not the name of one species",
    rf"^[^,]*\b(?i:{lexicon.SPECIES_GROUP_WORDS}|species group)\b": "a group of species",
    r"^[^,]*\b(?:Group|(?<![a-z] )group)\b": "a group of species",  # not "(white oak group)"
    r"\b(?:auct|hort)\b(?!\.? ex )|\bnon [A-Z(]|\bsensu (?!stricto|lato)": "a misapplied name",
}


class ListedName(NamedTuple):
    """An entry of a species list."""

    text: str  # as the list has it
    name: str  # without authors; empty if `text` has no binomial
    problem: str = ""  # why `name` must not be looked up

    @property
    def binomial(self) -> str:
        return " ".join(self.name.split()[: 3 if "×" in self.name else 2])


def compute_match_key(name: str) -> str:
    """Return `name` in lower case, without accents, hybrid signs and rank abbreviations."""
    unaccented_name = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", name))
    tokens = tokenize_name(unaccented_name)
    return " ".join(token for token in tokens if not re.fullmatch(_RANK, token))


def read_species_list(species: Checklist) -> list[ListedName]:
    """Return the distinct names of a file or an iterable, without those marked as absent."""
    is_file = isinstance(species, str | os.PathLike)
    subject = str(species) if is_file else "The species list"
    if isinstance(species, str | os.PathLike) and not os.path.isfile(species):
        raise TepalError(f"{species} is not a file. Give a file with one name on each line.")
    names, absent_count = _select_interpretation(species)
    if not names:
        raise TepalError(
            f"{subject} has no scientific name of a species that is present, such as Poa annua. "
            "Give one name on each line, or a table with a species column."
        )
    if len(names) > MAX_NAME_COUNT:
        raise TepalError(f"{subject} has {len(names):,} names. Give at most {MAX_NAME_COUNT:,}.")
    if absent_count:
        logger.info("Left out %s marked as absent.", format_count(absent_count, "name"))
    return names


def _select_interpretation(species: Checklist) -> tuple[list[ListedName], int]:
    """Return the names that are present in `species`, and the number of absent entries.

    The first interpretation with mostly Latin names is used, or else the first with any name: a
    column called "species" may hold common names, beside another with the scientific ones.
    """
    fallback: tuple[list[ListedName], int] = [], 0
    for entries in iter_interpretations(species):
        lines = [text for text, is_present in entries if is_present and not text.startswith("#")]
        names = list(dict.fromkeys(name for line in lines for name in _parse_line(line)))
        absent_count = sum(not is_present for _, is_present in entries)
        binomials = [listed for listed in names if listed.name]
        if 2 * sum(map(_is_latin, binomials)) > len(binomials):
            return names, absent_count
        if binomials and not fallback[0]:
            fallback = names, absent_count
    return fallback


def _is_latin(listed: ListedName) -> bool:
    """Return whether `listed` has a Latin binomial, and not a common name such as "Box elder"."""
    return bool(extract_genus(listed.name)) and (
        not listed.binomial.endswith(lexicon.ENGLISH_ENDINGS)
        or bool(re.search(f"(?:{lexicon.UNAMBIGUOUS_LATIN_ENDINGS})$", listed.binomial))
    )


def _parse_line(line: str) -> list[ListedName]:
    """Return the names in `line`. Beside a Latin name, other fields are common names or notes."""
    line = re.sub(r"[_\xa0]", " ", unicodedata.normalize("NFC", line)).replace("*", "")
    line = re.sub(r"\s{3,}", "  ", line)
    fields = [
        " ".join(_LIST_MARKER.sub("", field[:MAX_ENTRY_LENGTH]).split())
        for field in _DELIMITER_BEFORE_BINOMIAL.split(line)
    ]
    names = [_parse_name(_FAMILY_PREFIX.sub("", field)) for field in fields if field]
    binomials = [listed for listed in names if extract_genus(listed.name)]
    latin_names = list(filter(_is_latin, binomials))
    if not latin_names and _is_header(line):
        return []
    is_enumeration = len(binomials) > 2
    return (not is_enumeration and latin_names) or binomials or names[:1]


def _is_header(line: str) -> bool:
    headings = set(map(normalize_heading, re.split(r"[,;\t|]", line)))
    return not headings.isdisjoint(re.split("[ |]", HEADINGS["species"]))


def _parse_name(text: str) -> ListedName:
    match = _BINOMIAL.fullmatch(text)
    if not match or _QUALIFIER.fullmatch(match["epithet"].lower()):
        return ListedName(text, "", "not the name of one species")
    genus, suffix = match["genus"].capitalize(), re.split(r"[;|]", match["suffix"])[0]
    name = f"{genus} {'× ' if match['hybrid_sign'] else ''}{match['epithet'].lower()}"
    if text.isupper():
        suffix = suffix.lower()
    suffix = _ANY_CASE_INFRASPECIFIC_NAME.sub(lambda words: words[0].lower(), suffix)
    if match["hybrid_sign"]:  # its parents may follow, as in "(S. alba × S. fragilis)"
        suffix = re.sub(r"[(\[=][^()\[=]*(?: x |×).*", "", suffix)
    if infraspecific_names := _INFRASPECIFIC_NAME.findall(suffix):
        rank, epithet = infraspecific_names[-1]
        name += f" {lexicon.CANONICAL_RANKS.get(rank, rank)}. {epithet}"
    elif (word := _BARE_EPITHET.match(suffix)) and extract_genus(f"Genus {word[1]}"):
        name += f" {word[1]}"
    problems = (text for pattern, text in _PROBLEMS_BY_SUFFIX.items() if re.search(pattern, suffix))
    return ListedName(text, name, next(problems, ""))

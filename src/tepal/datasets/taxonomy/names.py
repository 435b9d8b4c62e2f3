"""The parser of scientific names: genus, epithet, hybrid sign, qualifier, rank and authorship."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from tepal.datasets.taxonomy import lexicon

_LETTER = r"[^\W\d_]"
_HYBRID_SIGN = re.compile(rf"(?<![^ ])[xX] (?={_LETTER}{{3}}|[A-Z]\.)|× ?")
_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''''")
# The groups are the binomial, its ranks and authors, and the cultivar.
_NAME = re.compile(
    rf"((?:× )?{_LETTER}{{3,}} (?:× )?{_LETTER}+(?:-{_LETTER}+)*)( .*?)??( ['\"].*)?"
)
_RANK_AND_EPITHET = re.compile(rf" ({lexicon.INFRASPECIFIC_RANKS})\.? ([a-z-]{{3,}})(?![^ ])")
# Authorship differs from a cultivar or a note by an abbreviation, a year after a comma, a second
# author, or an author after another in parentheses.
_AUTHOR_MARKER = re.compile(r"\bL\.|[^\W\d]{2}\.|\w\. ?\w|, [12]\d{3}\b|\w (?:ex|et|&) \w|\) \w")
_LATIN_ENDING = re.compile(rf"(?:{lexicon.LATIN_ENDINGS})$")
GENUS_ENDING = re.compile(rf"(?:{lexicon.GENUS_ENDINGS})$")
_ABOVE_SPECIES = f"{lexicon.UNNAMED_SPECIES}|{lexicon.INFRAGENERIC_RANKS}"
_QUALIFIERS = f"{_ABOVE_SPECIES}|{lexicon.UNCERTAIN_QUALIFIERS}"
_QUALIFIER = re.compile(rf"(?:{_QUALIFIERS}|agg|gr)\.?|spp?\.?\d+")
_NO_EPITHET = re.compile(rf"\S+[ _](?:(?:{_QUALIFIERS}|spp?\d+)\b|')")
_HIGHER_TAXON_NAME = re.compile(
    rf"(?:{lexicon.HYBRID_SIGN} |×)?[A-Z]{_LETTER}+"
    rf"(?:[ _](?:(?:{_ABOVE_SPECIES}|agg)\b.*|(?P<author>[(A-ZÀ-Þ].*)))?"
)
# One word, optionally after a hybrid sign or a qualifier, and before a rank or an author.
_EPITHET = re.compile(
    rf"(?:[xX] |× ?|(?:{lexicon.UNCERTAIN_QUALIFIERS})\. )?(\S+)(?: (?:[^a-z]|[a-z]+\.).*)?"
)
# A comma also occurs within authorship, so it separates synonyms only before a binomial.
_SYNONYM_SEPARATOR = re.compile(rf"[|;\n]|,(?= ?[A-Z](?:[a-zë]+|\.) {lexicon.EPITHET_START})")
_TWO_NAMES = re.compile(
    r"([^()]+?)(?: ?\(([^()]+)\)| ?\[([^\W\d][^()\[\]]*)\]"
    rf"|(?:[ _][-\u2013/][ _]|, )(?!(?:{lexicon.INFRASPECIFIC_RANKS})\b)([^\W\d][^()]*))"
)
_CLASS_NUMBER = re.compile(r"^\d{1,5}[ _.-]+(?=[A-Z])")
_CLASS_ID = re.compile(r" \[(\d+)\]$")


@lru_cache(maxsize=1 << 16)
def split_authorship(label: str) -> tuple[str, str]:
    """Return (name, authorship). Unless `label` is clearly a scientific name, it is not split."""
    text = " ".join(unicodedata.normalize("NFC", label).replace("_", " ").split())
    match = _NAME.fullmatch(_HYBRID_SIGN.sub("× ", text.translate(_QUOTES)))
    if not match or _is_code(match[1]):
        return label.translate(_QUOTES), ""
    name, ranks_and_authors, cultivar = match.groups("")
    parts = _RANK_AND_EPITHET.split(ranks_and_authors)
    authors = [part.strip() for part in parts[::3] if part.strip()]
    is_lower = name.split()[-1].islower()  # in Title Case, any word looks like an author
    for author in authors:
        if author not in ("L", "L.", "l.") and not (is_lower and _is_authorship(author)):
            return match[0], ""
    for rank, epithet in zip(parts[1::3], parts[2::3], strict=True):
        name += f" {lexicon.CANONICAL_RANKS.get(rank, rank)}. {epithet}"
    return name + cultivar, authors[-1] if authors else ""


def _is_code(label: str) -> bool:
    """Return whether `label` starts with under three distinct letters, like "AaBb" or "WT_1"."""
    return len(set(re.split(r"[\W\d_]", label.casefold().removeprefix("× "))[0])) < 3


def _is_authorship(text: str) -> bool:
    words = re.sub(r", [12]\d{3}\b|[(),]", " ", text).split()
    surnames = [word.removeprefix("d'") for word in words if word not in lexicon.AUTHOR_PARTICLES]
    return bool(surnames and _AUTHOR_MARKER.search(text)) and all(
        re.fullmatch(r"(?:[^\W\d]|[.'-])+", surname)
        and surname[0].isupper()
        and surname.lower().rstrip(".") not in lexicon.NON_AUTHOR_WORDS
        for surname in surnames
    )


def split_class_id(label: str) -> tuple[str, str]:
    """Return ("Poa annua", "7") for "Poa annua [7]", and an empty id for any other `label`."""
    match = _CLASS_ID.search(label)
    return (label[: match.start()], match[1]) if match else (label, "")


def split_common_name(label: str) -> tuple[str, str]:
    """Return (scientific name, common name) for "A (B)" in either order, or else (`label`, "").

    The names may also be separated as in "A [B]", "A - B" or "A, B", and follow a class number.
    """
    if split_authorship(label)[1]:
        return label, ""
    text = _CLASS_NUMBER.sub("", label)
    if not (match := _TWO_NAMES.fullmatch(text)):
        return (text if _score_binomial(text) else label), ""
    outer, inner = (_restore_case(part) for part in match.groups() if part)
    if _score_binomial(inner) > max(_score_binomial(outer), 1):
        return inner, outer
    return (outer, inner) if _score_binomial(outer) else (label, "")


@lru_cache(maxsize=1 << 12)
def split_synonyms(text: str) -> tuple[str, ...]:
    """Return the distinct names in `text`, which separates them by "|", ";", "," or line breaks."""
    names = (" ".join(name.split()) for name in _SYNONYM_SEPARATOR.split(text))
    return tuple(dict.fromkeys(filter(None, names)))


def _restore_case(name: str) -> str:
    """Return a clearly Latin `name` in title case or lower case with only its genus capitalised."""
    is_binomial = re.fullmatch(r"[A-Za-z][a-z]+(?:a|um|us|is|x|cer)[ _][A-Za-z][a-z]+", name)
    return name.capitalize() if is_binomial and _score_binomial(name.capitalize()) == 3 else name


def _score_binomial(name: str) -> int:
    """Return 0 if `name` is no binomial, or 1 to 3 by how clearly Latin its epithet is."""
    if not _parse_genus(name):
        return 0
    epithet = name.replace("_", " ").split()[1]
    if re.search(rf"(?:{lexicon.UNAMBIGUOUS_LATIN_ENDINGS})$", epithet):
        return 3
    return 1 if epithet.endswith(lexicon.ENGLISH_ENDINGS) else 2


def extract_genus(label: str) -> str:
    """Return the genus of `label`, or "" if it does not have the form of a Latin binomial."""
    return _parse_genus(split_common_name(label)[0])


def extract_genera(labels: Iterable[str]) -> dict[str, str]:
    """Return the genus of each of `labels`. "Prunus mume" has one only beside "Prunus avium"."""
    genera = {label: extract_genus(label) for label in labels}
    known_genera = set(filter(GENUS_ENDING.search, genera.values()))
    for label, genus in genera.items():
        first_word, *other_words = label.replace("_", " ").split() or [""]
        if not genus and other_words and first_word in known_genera:
            genera[label] = first_word
    return genera


def _parse_genus(label: str) -> str:
    name, authorship = split_authorship(label)
    tokens = [token for token in name.replace("_", " ").split() if token != "×"]
    if len(tokens) < 2 or not re.fullmatch(r"[A-Z][a-zë]{2,}", tokens[0]):
        return ""
    genus, epithet = tokens[:2]
    has_latin_ending = epithet.islower() and _LATIN_ENDING.search(epithet)
    is_latin = authorship or has_latin_ending or epithet[0] == "'" or _QUALIFIER.fullmatch(epithet)
    return genus if is_latin and genus.lower() not in lexicon.NON_GENUS_WORDS else ""


def extract_epithet(label: str) -> str:
    """Return the epithet of a `label` with no genus, or "" if its form or ending is not Latin."""
    match = _EPITHET.fullmatch(label)
    return match[1] if match and extract_genus(f"Genus {match[1].lower()}") else ""


def may_be_epithet(genus: str, label: str) -> bool:
    """Return whether `label` is one word, or like "x piperita", "cf. alba" or "canina L."."""
    first_word, *other_words = label.replace("_", " ").split() or [genus]
    is_capitalised_phrase = other_words and first_word[0].isupper()
    return first_word.casefold() != genus.casefold() and not is_capitalised_phrase


def has_epithet(name: str) -> bool:
    """Return whether the second word of `name` is in lower case, whatever its ending."""
    return bool(re.match(rf"\S+ (?:{lexicon.HYBRID_SIGN} ?)?[a-z]{{2}}", name.replace("_", " ")))


def may_have_authorship(name: str) -> bool:
    """Return whether a capitalised word follows the binomial, as in "Quercus ilex Miller"."""
    return bool(re.fullmatch(r"[A-Z][a-z]+ [a-z-]+ \(?[A-Z].+", name))


def is_higher_taxon_name(name: str, *, allow_author: bool = True) -> bool:
    """Return whether `name` has the form of "Carex", "Carex sp." or, optionally, "Carex L."."""
    match = _HIGHER_TAXON_NAME.fullmatch(name)
    return match is not None and (allow_author or not match["author"])


def tokenize_name(text: str) -> tuple[str, ...]:
    """Return the words of `text` in lower case, without punctuation or hybrid signs."""
    tokens = re.findall(r"[^\W_]+", unicodedata.normalize("NFC", text).casefold())
    return tuple(token for token in tokens if token != "x")


def tokenize_label(label: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the tokens of the species in `label`, and those of its infraspecific name.

    A binomial has two species tokens. In "Carex sp. 1" or "Rosa 'Blue Moon'", every word is one.
    """
    name = split_authorship(split_common_name(split_class_id(label)[0])[0])[0]
    is_binomial = extract_genus(name) and not _NO_EPITHET.match(name)
    return tokenize_name(name)[: 2 if is_binomial else None], extract_infraspecific_tokens(name)


def extract_infraspecific_tokens(text: str) -> tuple[str, ...]:
    """Return the tokens of the last cultivar in free `text`, or else of its lowest epithet."""
    text, rank = text.casefold().replace("_", " "), f"(?:{lexicon.INFRASPECIFIC_RANKS})"
    epithets = re.findall(rf"(?<=[ ,;]){rank}\.? (?!{rank}\b)([a-z]{{3,}})\b", text)
    cultivars = re.findall(r" ['\u2018](\w[^,;]{0,100}?)['\u2019](?!\w)", text)
    return tokenize_name(["", *epithets, *cultivars][-1])


def normalize_spelling(label: str) -> str:
    """Return `label` in lower case and without underscores, unless it is a code."""
    label = " ".join(unicodedata.normalize("NFC", label).split())
    return label if _is_code(label) else label.casefold().replace("_", " ")


def compute_name_key(label: str) -> str:
    """Return a key that is equal for two spellings of one name, with or without authorship."""
    return normalize_spelling(split_authorship(label)[0])

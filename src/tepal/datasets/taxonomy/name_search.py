"""Find scientific names in free text, such as a keyword or a file name, without a list of taxa.

A name is recognised by its letter case and Latin endings, and by the other names in the source.
"""

import re
import unicodedata
from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import NamedTuple

from tepal.datasets.taxonomy import lexicon
from tepal.datasets.taxonomy.names import GENUS_ENDING

_LETTER = r"[^\W\d_]"
_CULTIVAR = r"'[^\W_][^']{0,60}(?:'s [^']{1,30})?'"
# The lookahead finds overlapping matches: the second word of one may be the genus of the next.
_WORD_PAIR = re.compile(
    rf"(?<!{_LETTER})(?=(?P<genus>{_LETTER}{{3,30}})(?P<gap>[ .-])"
    rf"(?:(?P<link>×|(?i:x|{lexicon.UNCERTAIN_QUALIFIERS}))[ .-]+)?"
    rf"(?P<epithet>(?:{lexicon.UNNAMED_SPECIES})\d+|{_LETTER}{{2,40}}(?!{_LETTER})|{_CULTIVAR}))"
)
_ABBREVIATED_NAME = re.compile(rf"(?<![\w.])[A-Z]\. ?([a-z]{{4,}})(?!{_LETTER})")
_NEXT_WORD = re.compile(rf"([ .-])({_LETTER}+)")
_SECOND_EPITHET = re.compile(r"(\W+)([a-zë]{3,})")
_INFRASPECIFIC_NAME = re.compile(
    rf"[ .-]((?i:{lexicon.INFRASPECIFIC_RANKS}))[ .-]+({_LETTER}{{3,}})|[ .-]({_CULTIVAR})"
)
_UNNAMED_SPECIES = re.compile(rf"(?:{lexicon.UNNAMED_SPECIES})\d*")
# Words that make the name in a text uncertain, or not the subject of the photo.
_UNCERTAINTY = re.compile(rf"\?|(?<!{_LETTER})(?:{lexicon.UNCERTAINTY_WORDS})(?!{_LETTER})")
_UNCERTAINTY_BEFORE = re.compile(rf"(?<!{_LETTER})(?:{lexicon.WORDS_BEFORE_OTHER_TAXON})\W+$")
_UNCERTAINTY_AFTER = re.compile(
    rf"\W*(?:[×&] ?|(?:{lexicon.WORDS_BEFORE_SECOND_TAXON})\W+){_LETTER}"
)
_RARE_GENUS_ENDING = re.compile(rf"(?:{lexicon.RARE_GENUS_ENDINGS})$")
_EPITHET_ENDING = re.compile(rf"(?:{lexicon.EPITHET_ENDINGS})$")
_RARE_EPITHET_ENDING = re.compile(rf"(?:{lexicon.RARE_EPITHET_ENDINGS})$")
_NON_EPITHET_ENDING = re.compile(rf"(?:{lexicon.NON_EPITHET_ENDINGS})$")
_AUTHORSHIP = re.compile(r" (?:L\b|\(?[A-Z][a-z]*\.|[A-Z][a-z]+ (?:&|ex) [A-Z])")
_TYPICAL_EPITHET = re.compile(rf"[a-z]{{3}}(?:{lexicon.TYPICAL_EPITHET_ENDINGS})$")
_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d_+", "''''  ")


class Mention(NamedTuple):
    """A scientific name in a text."""

    name: str  # in standard spelling, without authorship
    is_clear: bool  # False if its form could also be that of an ordinary phrase
    is_qualified: bool = False  # by a word such as "maybe" or "not"


class NameFinder:
    """Find names in the texts of one source. A clear name in one text confirms it in others."""

    def __init__(self, texts: Collection[str]) -> None:
        self.genera: set[str] = set()  # these two are in lower case
        self._binomials: set[tuple[str, str]] = set()
        # Only its second capital tells "Anna Silva" from a species, so such a name is accepted
        # only in a source with no name in standard letter case.
        self._allow_capitals = False
        matches = self._find_clear_matches(texts)
        if not any(map(_has_standard_case, matches)):
            self._allow_capitals = True
            matches = self._find_clear_matches(texts)
        self._binomials = {(match["genus"].lower(), match["epithet"].lower()) for match in matches}
        first_words = {genus for genus, _ in self._binomials}
        self.genera = {
            genus
            for genus, epithet in self._binomials
            if epithet not in first_words or GENUS_ENDING.search(genus)
        }

    def find_mentions(self, text: str) -> list[Mention]:
        """Return the names in `text`, including those that it only may contain."""
        text = _normalize_text(text)
        matches = self._find_matches(text)
        starts = [match.start() for match, _ in matches]
        mentions = []
        for (match, is_clear), end in zip(matches, [*starts[1:], len(text)], strict=False):
            name, remainder = _complete_name(match, text[match.end("epithet") : end])
            prefix = text[: match.start()].lower()
            if prefix.strip() in ("x", "×"):  # a hybrid between genera
                name, prefix = f"× {name}", ""
            is_qualified = bool(
                _UNCERTAINTY.search(f"{prefix} {remainder.lower()}")
                or _UNCERTAINTY_BEFORE.search(prefix)
                or _UNCERTAINTY_AFTER.match(remainder.lower())
                or self._has_second_epithet(match)
            )
            mentions.append(Mention(name, is_clear, is_qualified))
        for match in _ABBREVIATED_NAME.finditer(text):
            is_author = bool(matches) and match[0].startswith("L.")
            if _EPITHET_ENDING.search(match[1]) and not is_author and _may_be_epithet(match[1]):
                mentions.append(Mention(match[0], is_clear=False))
        return mentions

    def _has_second_epithet(self, match: re.Match[str]) -> bool:
        """Return whether another species of the genus follows, as in "Betula pendula/pubescens"."""
        if not (second := _SECOND_EPITHET.match(match.string, match.end("epithet"))):
            return False
        separator, word = second.groups()
        if word == match["epithet"] or not _may_be_epithet(word):
            return False
        is_listed = separator.strip() in (",", "/") and _EPITHET_ENDING.search(word)
        return bool(is_listed) or (match["genus"].lower(), word) in self._binomials

    def _find_clear_matches(self, texts: Collection[str]) -> list[re.Match[str]]:
        candidates = (pair for text in texts for pair in self._find_matches(_normalize_text(text)))
        return [match for match, is_clear in candidates if is_clear]

    def _find_matches(self, text: str) -> list[tuple[re.Match[str], bool]]:
        """Return the matches of `_WORD_PAIR` that may be names, and whether each clearly is one."""
        candidates = list(self._classify_word_pairs(text))
        overlapped, undecided = set(), set()
        for (first, is_first_clear), (second, is_second_clear) in pairwise(candidates):
            if second.start() < first.end("epithet"):  # "acer rubrum canada", "anna acer rubrum"
                first_rank = is_first_clear, *self._rank_match(first)
                second_rank = is_second_clear, *self._rank_match(second)
                overlapped.add(first.start() if first_rank < second_rank else second.start())
                if first_rank == second_rank:
                    undecided.add(first.start())
        return [
            (match, is_clear and match.start() not in undecided)
            for match, is_clear in candidates
            if match.start() not in overlapped
        ]

    def _rank_match(self, match: re.Match[str]) -> tuple[bool, bool, bool]:
        is_known_genus = match["genus"].lower() in self.genera
        return _has_standard_case(match), _has_compound_epithet(match), is_known_genus

    def _classify_word_pairs(self, text: str) -> Iterator[tuple[re.Match[str], bool]]:
        end = 0  # of the words that a previous name has consumed
        for match in _WORD_PAIR.finditer(text):
            if match.start() >= end and (is_clear := self._classify_match(match)) is not None:
                yield match, is_clear
                if is_clear and _has_standard_case(match):
                    end = match.end("epithet")

    def _classify_match(self, match: re.Match[str]) -> bool | None:
        """Return True for a clear name, False for a possible one, and None for other words."""
        genus, epithet = match["genus"].lower(), match["epithet"].lower()
        if f"{genus}-{epithet}" in lexicon.IRREGULAR_BINOMIALS:
            return True
        if _is_ordinary(genus) or genus in lexicon.NON_GENUS_WORDS or not _may_be_epithet(epithet):
            return None
        is_known_genus = genus in self.genera
        is_genus = is_known_genus or bool(GENUS_ENDING.search(genus))
        is_compound = _has_compound_epithet(match)
        if not (is_genus or is_compound) and (epithet in self.genera or _is_ordinary(epithet)):
            return None  # a phrase such as "Star magnolia" or "Social media"
        if (genus, epithet) in self._binomials:
            return True
        if not (is_genus or _RARE_GENUS_ENDING.search(genus)):
            return None
        if epithet[0] == "'" or _UNNAMED_SPECIES.fullmatch(epithet):
            return is_genus
        if not epithet.replace("ë", "e").isascii() or not genus.replace("ë", "e").isascii():
            return None
        if len(epithet) < 3:
            return None
        has_capital = not match["epithet"].islower()
        if has_capital and not (self._allow_capitals or _TYPICAL_EPITHET.search(epithet)):
            return False if is_known_genus and _EPITHET_ENDING.search(epithet) else None
        if is_compound or _EPITHET_ENDING.search(epithet):
            return True
        if is_genus and _RARE_EPITHET_ENDING.search(epithet):
            return True
        if not _has_standard_case(match) or _NON_EPITHET_ENDING.search(epithet):
            return None
        if _AUTHORSHIP.match(match.string, match.end("epithet")):
            return True
        # "Prunus mume" is a species, but "Prunus avenue" has the same form.
        return False if is_genus or epithet.endswith("i") else None


def is_uncertainty_marker(text: str) -> bool:
    """Return whether all of `text` is a word such as "unsure"."""
    return bool(_UNCERTAINTY.fullmatch(text.lower().strip(". ")))


def _normalize_text(text: str) -> str:
    """Separate the words of `text` by single spaces, also in "PoaAnnua" and "Mentha×piperita"."""
    text = unicodedata.normalize("NFC", text).translate(_QUOTES).replace("%20", " ")
    if " " not in text or "'" not in text:  # a cultivar such as 'McIntosh' keeps its spelling
        text = re.sub(r"(?<=[a-z]{3})(?=[A-Z][a-z])", " ", text)
    return " ".join(text.replace("×", " × ").split())


def _has_standard_case(match: re.Match[str]) -> bool:
    return match["genus"].istitle() and match["epithet"].islower()


def _is_ordinary(word: str) -> bool:
    return word in lexicon.ORDINARY_WORDS or word.endswith(("aceae", "oideae"))


def _may_be_epithet(word: str) -> bool:
    return word in lexicon.ORDINARY_EPITHETS or not _is_ordinary(word)


def _has_compound_epithet(match: re.Match[str]) -> bool:
    """Return whether the epithet of `match` is the first part of one such as "crus-galli"."""
    epithet, next_word = (
        match["epithet"].lower(),
        _NEXT_WORD.match(match.string, match.end("epithet")),
    )
    return epithet in lexicon.COMPOUND_EPITHET_PREFIXES or bool(
        next_word and f"{epithet}-{next_word[2].lower()}" in lexicon.COMPOUND_EPITHETS
    )


def _complete_name(match: re.Match[str], remainder: str) -> tuple[str, str]:
    """Return the name that `match` starts and the text `remainder` continues, and the text left."""
    epithet, link = match["epithet"], (match["link"] or "").lower()
    if epithet[0] != "'":
        epithet = epithet.lower()
    if _UNNAMED_SPECIES.fullmatch(epithet) and epithet.isalpha():
        suffix = remainder.strip(". ")  # tells morphospecies apart, as in "Carex sp. 2"
        return f"{match['genus'].capitalize()} {epithet}. {suffix}".strip(), ""
    if next_word := _NEXT_WORD.match(remainder):
        word = next_word[2].lower()
        is_hyphenated = next_word[1] == "-" != match["gap"] and _EPITHET_ENDING.search(word)
        is_compound = _has_compound_epithet(match) and word[-1] in "aeimosx"
        if (is_hyphenated or is_compound) and len(word) > 2 and not _is_ordinary(word):
            epithet, remainder = f"{epithet}-{word}", remainder[next_word.end() :]
    link = "×" if link == "x" else f"{link}." if link.isalpha() else link
    words = [match["genus"].capitalize(), link, epithet]
    for rank, infraspecific_epithet, cultivar in _INFRASPECIFIC_NAME.findall(remainder):
        rank, infraspecific_epithet = rank.lower(), infraspecific_epithet.lower()
        if cultivar:
            words.append(cultivar)
        elif not _may_be_epithet(infraspecific_epithet):
            continue
        elif rank != "f" or _EPITHET_ENDING.search(infraspecific_epithet):  # not "Hook. f. Kew"
            words.append(f"{lexicon.CANONICAL_RANKS.get(rank, rank)}. {infraspecific_epithet}")
    return " ".join(filter(None, words)), remainder

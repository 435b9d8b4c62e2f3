"""Label photos by their file names, such as "Quercus_robur_leaf_012.jpg" or "daisy (3).jpg"."""

import re
import unicodedata
from collections.abc import Sequence

from tepal.datasets.readers.text_labels import MessageParts, PhotoText, is_organ, select_organ
from tepal.datasets.records import PhotoRecord
from tepal.datasets.taxonomy.name_search import Mention, NameFinder, is_uncertainty_marker

FILE_NAME_MESSAGE_PARTS = MessageParts(
    "file names",
    "Name each file as in Quercus_robur_01.jpg, or give a table with the columns path and species.",
)
# The words that cameras, messengers and editors put in file names.
_TECHNICAL_WORD = re.compile(
    r"(?i)(?:img|image|mvimg|dsc[fn]?|dcim|dji|gopr|pxl|pict?|picture|imgp|photo|foto|scan|mg|sam|wa"
    r"|p|pano|burst|hdr|mp|raw|jpe?g|png|heic|copy|kopie|copie|edit(?:ed)?|crop(?:ped)?|resized)\d*"
)
_COUNTER = re.compile(r"\d{3,}(?!.*['\u2019\u201d])")  # not within the quotes of a cultivar
_GENERATED_NAME = re.compile(r"(?i)whatsapp|screen ?shot|bildschirmfoto|signal[ -]\d|untitled")
# The number after one of these words may be part of the label, as in "morphospecies 2".
_NUMBERED_LABEL = re.compile(
    r"(?i)(?:.* )?(?:class|label|(?:morpho)?(?:species|type)|taxon|spp?|spec|cv|variety|line)"
)


def read_file_name_texts(records: Sequence[PhotoRecord]) -> list[PhotoText]:
    """Return what the file name of each photo in `records` says."""
    # Without their counters, the names of a species' photos are equal, and are searched once.
    stems = [_COUNTER.sub("000", record.path.stem) for record in records]
    finder = NameFinder(set(stems))
    mentions = {stem: _find_mentions(stem, finder) for stem in set(stems)}
    texts = []
    for record, stem in zip(records, stems, strict=True):
        words = _split_words(record.path.stem)
        organ = select_organ(words) if mentions[stem] else ""  # not from "passion flower"
        texts.append(PhotoText(record._replace(organ=organ), mentions[stem], _list_phrases(words)))
    return texts


def _find_mentions(stem: str, finder: NameFinder) -> list[Mention]:
    # In "Carex sp 2" the number may denote a morphospecies or count the photos, unlike that in
    # "Carex sp2 01".
    return [
        mention._replace(is_qualified=True)
        if re.search(r" (?:spp?|spec)(?:\.|\d{3})", mention.name)
        else mention
        for mention in finder.find_mentions(stem)
    ]


def _split_words(stem: str) -> list[str]:
    stem = unicodedata.normalize("NFC", stem).replace("%20", " ")
    return re.findall(r"[^\W_]+(?:['\u2019-][^\W\d_]+(?![^\W_]))*|\?", stem)


def _list_phrases(words: list[str]) -> list[str]:
    """Return the runs of `words` between numbers, dates and the words that cameras add."""
    if _GENERATED_NAME.match(" ".join(words)):
        return []
    has_counter = any(map(str.isdecimal, words))
    runs: list[list[str]] = [[]]
    for word in words:
        if not has_counter and (match := re.fullmatch(r"(.*[^\W\d_]{2})\d+", word)):
            word = match[1]  # "daisy12", but the digit of "ACSA2_01" is part of a species code
        is_code = re.search(r"\d[^\W\d_]|^[^\W\d_]?\d", word)
        if is_code or all(map(_TECHNICAL_WORD.fullmatch, word.split("-"))):
            runs.append([])
        else:
            runs[-1].append(word)
    phrases = [" ".join(run) for run in runs if run]
    is_uncertain = any(map(is_uncertainty_marker, words)) or any(
        map(_NUMBERED_LABEL.fullmatch, phrases)
    )
    return [] if is_uncertain else [phrase for phrase in phrases if not is_organ(phrase)]

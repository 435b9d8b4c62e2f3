"""Label photos by their keywords, as Lightroom, digiKam and similar programs write them."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from tepal.datasets.readers.placeholders import is_placeholder
from tepal.datasets.readers.text_labels import MessageParts, PhotoText, is_organ, select_organ
from tepal.datasets.records import PhotoRecord
from tepal.datasets.taxonomy import lexicon
from tepal.datasets.taxonomy.name_search import Mention, NameFinder, is_uncertainty_marker
from tepal.images.keywords import Keyword, read_keywords
from tepal.utils.errors import PhotoError
from tepal.utils.logging import logger
from tepal.utils.text import format_count, format_list

KEYWORD_MESSAGE_PARTS = MessageParts(
    "keywords",
    "Give each photo one name such as 'Quercus robur'. Any name is accepted under a parent "
    "keyword called Species.",
)
# The names of parent keywords, in lower case and without the brackets that mark a category.
_SPECIES_PARENTS = re.compile(
    r"(?:plant )?species|taxon|(?:scientific|latin|botanical) names?|arten|pflanzenart(?:en)?"
    r"|esp[èe]ces?|esp[ée]cies?|specie|soort(?:en)?"
)
_PLANT_PARENTS = re.compile(
    r"plants?|plantae|flora|taxa|taxonomy|botany|flowers|wildflowers|trees|weeds|pflanzen?"
    r"|plant[ae]s|piante|planten"
)
_OTHER_PARENTS = re.compile(
    r"places?|locations?|where|sites?|countr(?:y|ies)|people|persons?|who|photographers?|events?"
    r"|projects?|habitats?|hosts?|equipment|gear|cameras?|orte?|personen|lieux|personnes|lugares"
    r"|personas|luoghi|persone|darktable|digikam internal tags"
)
_GENERIC_KEYWORDS = frozenset({"plant", "plants", "flora", "botany", "nature"})
_SPLIT_BINOMIAL = re.compile(r"[A-Z][a-zë]+ (?:[x×] ?)?[a-z-]+")
_INFRASPECIFIC_LEVEL = re.compile(rf"(?:{lexicon.INFRASPECIFIC_RANKS})\.? .+|['\u2018].+")


def read_keyword_texts(records: Sequence[PhotoRecord]) -> list[PhotoText]:
    """Return what the keywords of each photo in `records` say."""
    keyword_sets = [tuple(keywords) for keywords in _read_all_keywords(records)]
    subjects = {keywords: _select_subjects(keywords) for keywords in set(keyword_sets)}
    all_subjects = {keyword for keywords in subjects.values() for keyword in keywords}
    finder = NameFinder({level for keyword in all_subjects for level in keyword})
    parents = {level.casefold() for keyword in all_subjects for level in _trim_organs(keyword)[:-1]}
    mentions = {keyword: _find_mentions(keyword, finder, parents) for keyword in all_subjects}
    phrases = {key: _list_phrases(keywords, parents) for key, keywords in subjects.items()}
    # A keyword on every photo, such as the name of a project, does not tell the species apart.
    phrase_sets = set(map(frozenset, filter(None, phrases.values())))
    common_phrases = frozenset.intersection(*phrase_sets) if len(phrase_sets) > 1 else frozenset()
    texts = []
    for record, key in zip(records, keyword_sets, strict=True):
        keywords = subjects[key]
        photo_mentions = [mention for keyword in keywords for mention in mentions[keyword]]
        photo_phrases = [phrase for phrase in phrases[key] if phrase not in common_phrases]
        if any(is_uncertainty_marker(keyword[-1]) for keyword in keywords):
            photo_mentions = [mention._replace(is_qualified=True) for mention in photo_mentions]
        families = {
            level
            for keyword in keywords
            for level in keyword[:-1]
            if mentions[keyword] and re.fullmatch(r"[A-Z][a-z]+aceae", level)
        }
        record = record._replace(
            organ=select_organ([keyword[-1] for keyword in keywords]),
            family=families.pop() if len(families) == 1 else "",
        )
        texts.append(PhotoText(record, photo_mentions, photo_phrases))
    return texts


def _read_all_keywords(records: Sequence[PhotoRecord]) -> Iterator[list[Keyword]]:
    errors = []
    for record in records:
        try:
            yield read_keywords(record.path)
        except PhotoError as error:
            errors.append(f"{record.path} ({error})")
            yield []
    if errors:
        count = format_count(len(errors), "photo")
        logger.warning("Cannot read the keywords of %s: %s.", count, format_list(errors, 10))


def _select_subjects(keywords: Sequence[Keyword]) -> list[Keyword]:
    """Return the `keywords` that may name the plant, without flat copies of hierarchical ones."""
    levels = {level for keyword in keywords if len(keyword) > 1 for level in keyword}
    subjects = []
    for keyword in keywords:
        if len(keyword) > 1:
            if _has_parent(keyword, _SPECIES_PARENTS) or not _has_parent(keyword, _OTHER_PARENTS):
                subjects.append(keyword)
        elif keyword[0] not in levels:
            subjects += [(text,) for text in map(str.strip, keyword[0].split(";")) if text]
    return subjects


def _has_parent(keyword: Keyword, pattern: re.Pattern[str]) -> bool:
    names = (" ".join(re.findall(r"[^\W\d_]+", level.casefold())) for level in keyword[:-1])
    return any(map(pattern.fullmatch, names))


def _find_mentions(keyword: Keyword, finder: NameFinder, parents: set[str]) -> list[Mention]:
    """Return the names in the levels of `keyword`. `parents` are the source's inner keywords."""
    levels = _join_name_levels(_trim_organs(keyword), finder)
    is_marked = _has_parent(keyword, _SPECIES_PARENTS)
    mentions = []
    for parent, level in pairwise(["", *levels]):
        for mention in finder.find_mentions(level):
            is_confirmed = is_marked or mention.name.startswith(f"{parent} ")
            is_whole = mention.name.casefold() == level.casefold()
            mentions.append(
                mention._replace(is_clear=True) if is_confirmed and is_whole else mention
            )
    if not is_marked or any(mention.is_clear for mention in mentions):
        return mentions
    label = levels[-1]
    key = label.casefold()
    is_group = key in parents or key in finder.genera or key.endswith(lexicon.HIGHER_TAXON_ENDINGS)
    if is_group or is_placeholder(label) or _SPECIES_PARENTS.fullmatch(key):
        return []
    is_qualified = "?" in label or any(mention.is_qualified for mention in mentions)
    return [Mention(label, is_clear=True, is_qualified=is_qualified)]


def _trim_organs(keyword: Keyword) -> Keyword:
    """Return `keyword` without a last level that is a plant part, as in Oak > Leaf."""
    return keyword[:-1] if len(keyword) > 1 and is_organ(keyword[-1]) else keyword


def _join_name_levels(keyword: Keyword, finder: NameFinder) -> list[str]:
    """Join the levels that are parts of one name, as in Quercus > robur > subsp. brutia."""
    levels = [keyword[0]]
    for level in keyword[1:]:
        joined = f"{levels[-1]} {level}"
        is_binomial = _SPLIT_BINOMIAL.fullmatch(joined) and finder.find_mentions(joined)
        if is_binomial or _INFRASPECIFIC_LEVEL.fullmatch(level):
            levels[-1] = joined
        else:
            levels.append(level)
    return levels


def _list_phrases(keywords: Sequence[Keyword], parents: set[str]) -> list[str]:
    """Return the last levels of `keywords` that could be common names."""
    plant_keywords = [keyword for keyword in keywords if _has_parent(keyword, _PLANT_PARENTS)]
    phrases = {}
    for *_, phrase in map(_trim_organs, plant_keywords or keywords):
        key = phrase.casefold()
        is_generic = is_organ(phrase) or key in parents or key in _GENERIC_KEYWORDS
        if any(map(str.isalpha, phrase)) and not is_generic:
            phrases[key] = phrase
    return list(phrases.values())

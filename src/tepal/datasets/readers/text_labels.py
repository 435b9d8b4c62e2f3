"""Decide the species of each photo from the names in its text: its keywords or its file name.

A photo whose text allows two readings gets no label, and is reported.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from tepal.datasets.domains import get_domain
from tepal.datasets.readers.placeholders import is_placeholder
from tepal.datasets.records import PhotoRecord
from tepal.datasets.taxonomy.name_search import Mention
from tepal.datasets.taxonomy.names import compute_name_key, tokenize_name
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger
from tepal.utils.text import format_count, format_list

# Below this share of photos with a scientific name, a source's labels may be common names.
MIN_SCIENTIFIC_SHARE = 0.1
MAX_LABEL_WORDS = 8
MAX_LISTED_PHRASES = 20
MAX_LISTED_LABELS = 200  # a wrong label is likely to be among the rarest


class PhotoText(NamedTuple):
    """What the keywords or the file name of one photo say."""

    record: PhotoRecord  # without a species
    mentions: list[Mention]  # of scientific names
    phrases: list[str]  # each could be a label, if the source has no scientific names


class MessageParts(NamedTuple):
    """The words with which messages describe a kind of text."""

    noun: str  # in the plural
    hint: str  # a sentence on how to mark the species


def label_photos(texts: Sequence[PhotoText], message_parts: MessageParts) -> list[PhotoRecord]:
    """Return the record of each of `texts`, with its species if exactly one is named."""
    labels = [_select_name(text.mentions) for text in texts]
    text_count = sum(bool(text.mentions or text.phrases) for text in texts)
    uses_phrases = False
    if sum(map(bool, labels)) < MIN_SCIENTIFIC_SHARE * text_count:
        phrases = _select_phrases(texts)
        if uses_phrases := 2 * sum(map(bool, phrases)) > text_count:
            labels = [label or phrase for label, phrase in zip(labels, phrases, strict=True)]
    unlabelled_texts = [text for text, label in zip(texts, labels, strict=True) if not label]
    _report_unlabelled(unlabelled_texts, message_parts, uses_phrases=uses_phrases)
    if not (label_counts := Counter(filter(None, labels))):
        raise TepalError(
            f"The {message_parts.noun} of {format_count(len(texts), 'photo')}, such as "
            f"{texts[0].record.path}, give no species. {message_parts.hint}"
        )
    if uses_phrases:
        message = "Few %s are scientific names, so all are read as species. Check them: %s."
        logger.warning(message, message_parts.noun, _format_counts(label_counts, MAX_LISTED_LABELS))
    else:
        logger.info("Species in the %s: %s.", message_parts.noun, _format_counts(label_counts))
    return [text.record._replace(species=label) for text, label in zip(texts, labels, strict=True)]


def select_organ(words: Sequence[str]) -> str:
    """Return the plant part among `words`, or "" unless they name exactly one."""
    organs = {word.lower() for word in words if is_organ(word)}
    return organs.pop() if len(organs) == 1 else ""


def is_organ(word: str) -> bool:
    return get_domain(word, "organ") in ("flower", "fruit", "leaf", "stem") or (
        word.lower() == "habit"
    )


def _select_name(mentions: list[Mention]) -> str:
    """Return the one taxon in `mentions`, or "". A subspecies agrees with its own species."""
    if any(mention.is_qualified for mention in mentions):
        return ""
    clear_names = [mention.name for mention in mentions if mention.is_clear]
    name = max(clear_names, key=len, default="")
    key = compute_name_key(name)
    is_consistent = all(f"{key} ".startswith(f"{compute_name_key(m.name)} ") for m in mentions)
    return name if is_consistent else ""


def _select_phrases(texts: Sequence[PhotoText]) -> list[str]:
    """Return each photo's only phrase, if that is a label: one that mostly occurs alone."""
    total_counts = Counter(tokenize_name(phrase) for text in texts for phrase in text.phrases)
    phrases = [
        text.phrases[0]
        if len(text.phrases) == 1 and not _has_clear_or_qualified_mention(text)
        else ""
        for text in texts
    ]
    keys = {phrase: tokenize_name(phrase) for phrase in set(phrases) if not is_placeholder(phrase)}
    counts = Counter(keys[phrase] for phrase in phrases if phrase in keys)
    if 2 * len(counts) > max(counts.total(), MAX_LISTED_PHRASES):
        return [""] * len(texts)  # captions or random strings, as most occur only once

    def is_label(key: tuple[str, ...]) -> bool:
        # A rare phrase that contains a frequent one, such as "daisy garden", may be a caption.
        parts = (key[start:stop] for start, stop in combinations(range(len(key) + 1), 2))
        is_caption = len(key) > MAX_LABEL_WORDS or any(counts[p] > 2 * counts[key] for p in parts)
        return 2 * counts[key] > total_counts[key] and not is_caption

    label_keys = set(filter(is_label, counts))
    return [phrase if keys.get(phrase) in label_keys else "" for phrase in phrases]


def _has_clear_or_qualified_mention(text: PhotoText) -> bool:
    return any(mention.is_clear or mention.is_qualified for mention in text.mentions)


def _report_unlabelled(
    texts: list[PhotoText], message_parts: MessageParts, *, uses_phrases: bool
) -> None:
    ambiguous_photos = []
    phrase_counts: Counter[str] = Counter()
    nameless_count = 0
    for text in texts:
        names = [
            f"{m.name}{'?' if m.is_qualified or not m.is_clear else ''}" for m in text.mentions
        ]
        if names or (uses_phrases and len(text.phrases) > 1):
            readings = format_list(list(dict.fromkeys(names or text.phrases)))
            ambiguous_photos.append(f"{text.record.path} ({readings})")
        elif text.phrases:
            phrase_counts.update(text.phrases)
            nameless_count += 1
    if ambiguous_photos:
        logger.warning(
            "Read %s as unlabelled, as the %s name several species or an uncertain one: %s. %s",
            format_count(len(ambiguous_photos), "photo"),
            message_parts.noun,
            format_list(ambiguous_photos, 10),
            message_parts.hint,
        )
    if nameless_count:
        logger.warning(
            "Read %s as unlabelled, as the %s have no scientific name: %s. %s",
            format_count(nameless_count, "photo"),
            message_parts.noun,
            _format_counts(phrase_counts),
            message_parts.hint,
        )


def _format_counts(counts: Counter[str], max_count: int = MAX_LISTED_PHRASES) -> str:
    entries = [f"{text!r} ({count:,})" for text, count in counts.most_common()]
    return format_list(entries, max_count)

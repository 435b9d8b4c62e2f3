"""Decide which labels name one species. A name key ignores letter case and authorship."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache

from tepal.datasets.taxonomy.names import (
    compute_name_key,
    extract_infraspecific_tokens,
    may_have_authorship,
    normalize_spelling,
    split_authorship,
)
from tepal.utils.logging import logger


def create_name_matcher(names: Sequence[str]) -> Callable[[str], int | None]:
    """Return a lookup of a label's index in `names`: by spelling, or else by a unique name key."""
    index_by_spelling = {normalize_spelling(name): index for index, name in enumerate(names)}
    indices_by_name = defaultdict(list)
    for index, name in enumerate(names):
        indices_by_name[compute_name_key(name)].append(index)

    @cache
    def find_index(label: str) -> int | None:
        if (index := index_by_spelling.get(normalize_spelling(label))) is not None:
            return index
        indices = indices_by_name.get(compute_name_key(label), [])
        if len(indices) != 1:
            return None
        spellings = select_common_spellings([label, names[indices[0]]])
        return indices[0] if len(set(spellings.values())) == 1 else None

    return find_index


def remove_unabbreviated_author(name: str) -> str:
    """Return "Acer saccharum" for "Acer saccharum Marshall", which `split_authorship` keeps whole.

    Use it only on lists of scientific names: in a label, the third word may be a cultivar.
    """
    is_unparsed = may_have_authorship(name) and not split_authorship(name)[1]
    is_binomial = is_unparsed and not extract_infraspecific_tokens(name)
    return " ".join(name.split()[:2]) if is_binomial else name


def disambiguate_names(names_by_id: Mapping[str, str]) -> dict[str, str]:
    """Append the class id, in brackets, to each name that several ids share."""
    id_counts = Counter(map(compute_name_key, names_by_id.values()))
    return {
        class_id: f"{name} [{class_id}]" if id_counts[compute_name_key(name)] > 1 else name
        for class_id, name in names_by_id.items()
    }


def select_common_spellings(labels: Iterable[str]) -> dict[str, str]:
    """Map each of `labels` to the most frequent spelling of its name.

    One name with conflicting authors may be two species, or not be Latin, and is not merged.
    """
    counts = Counter(labels)
    ranked_labels = sorted(counts, key=lambda label: (-counts[label], label))
    name_keys: dict[str, str] = {}  # by spelling, from a form whose authorship can be parsed
    for label in sorted(ranked_labels, key=lambda label: not split_authorship(label)[1]):
        name_keys.setdefault(normalize_spelling(label), compute_name_key(label))
    labels_by_name = defaultdict(list)
    for label in ranked_labels:
        labels_by_name[name_keys[normalize_spelling(label)]].append(label)
    spellings = {}
    for variants in labels_by_name.values():
        has_conflict = _has_author_conflict([split_authorship(label)[1] for label in variants])
        most_frequent: dict[str, str] = {}
        for label in variants:
            key = normalize_spelling(label) if has_conflict else ""
            spellings[label] = unicodedata.normalize("NFC", most_frequent.setdefault(key, label))
    return spellings


def _has_author_conflict(authorships: list[str]) -> bool:
    """Compare the years and the last surnames, of which one may abbreviate another."""
    texts = (re.sub(r"\b(f|fil|et al)\.", "", authorship) for authorship in authorships)
    surnames = [name.lower() for text in texts for name in re.findall(r"[^\W\d]+", text)[-1:]]
    years = set(re.findall(r"\d+", " ".join(authorships)))
    return len(years) > 1 or not all(map(max(surnames, key=len, default="").startswith, surnames))


def list_merged_spellings(spellings: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the other spellings of each name in `spellings` that has any."""
    variants = defaultdict(list)
    for label, name in spellings.items():
        if unicodedata.normalize("NFC", label) != name:
            variants[name].append(label)
    return dict(variants)


def warn_merged_spellings(spellings: Mapping[str, str]) -> None:
    for name, variants in list_merged_spellings(spellings).items():
        logger.warning("Read %s as %r.", " and ".join(map(repr, variants)), name)

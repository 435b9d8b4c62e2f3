"""Find labels that may be two spellings of one species."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import OSA

from tepal.datasets.taxonomy.names import compute_name_key, may_have_authorship
from tepal.utils.text import format_list

MIN_LENGTH_FOR_ONE_EDIT, MIN_LENGTH_FOR_TWO_EDITS = 5, 14
_BLOCK_SIZE = 256  # names that are compared with all earlier ones in one SIMD call
_IDENTIFIER = re.compile(r"\d+|\b[^\W\d]\b|×")  # "plot 11" and "plot 12" differ on purpose


def find_similar_names(names: Iterable[str]) -> list[tuple[str, str]]:
    """Return the pairs of `names` that differ by a typo, or by what may be an authorship."""
    names = sorted(names)
    keys = list(map(compute_name_key, names))
    pairs = set()
    for start in range(0, len(keys), _BLOCK_SIZE):
        stop = start + _BLOCK_SIZE
        for _, row, column in _find_typos(keys[start:stop], keys[:stop]):
            if column < start + row:
                pairs.add((names[column], names[start + row]))
    names_by_binomial = defaultdict(list)
    for name, key in zip(names, keys, strict=True):
        names_by_binomial[tuple(key.split()[:2])].append(name)
    for variants in names_by_binomial.values():
        if binomials := [name for name in variants if len(compute_name_key(name).split()) == 2]:
            names_with_authors = list(filter(may_have_authorship, variants))
            pairs.update(combinations(sorted({binomials[0], *names_with_authors[:5]}), 2))
    return sorted(pairs)


def find_near_misses(queries: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """Return the closest of `names` for each of `queries` that differs from one by a typo."""
    keys, near_misses = list(map(compute_name_key, names)), dict[str, str]()
    for start in range(0, len(queries) if names else 0, _BLOCK_SIZE):
        block = queries[start : start + _BLOCK_SIZE]
        for _, row, column in sorted(_find_typos(list(map(compute_name_key, block)), keys)):
            near_misses.setdefault(block[row], names[column])
    return near_misses


def format_near_misses(near_misses: Mapping[str, str]) -> str:
    """Return a sentence, with a leading space, that suggests `near_misses`, or "" without any."""
    pairs = [f"{name!r} for {query!r}" for query, name in near_misses.items()]
    return f" Did you mean {format_list(pairs, 30)}?" if pairs else ""


def _find_typos(query_keys: list[str], keys: list[str]) -> Iterator[tuple[int, int, int]]:
    """Yield (edit distance, query index, key index) for the pairs that may be one name."""
    distances = process.cdist(query_keys, keys, scorer=OSA.distance, score_cutoff=2, dtype=np.uint8)
    for row, column in np.argwhere(distances <= 2).tolist():
        query, distance = query_keys[row], int(distances[row, column])
        max_edits = 2 if len(query) >= MIN_LENGTH_FOR_TWO_EDITS else 1
        is_typo = len(query) >= MIN_LENGTH_FOR_ONE_EDIT and distance <= max_edits
        if is_typo and _IDENTIFIER.findall(query) == _IDENTIFIER.findall(keys[column]):
            yield distance, row, column

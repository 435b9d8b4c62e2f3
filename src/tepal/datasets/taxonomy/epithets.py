"""Join a species column that contains only epithets ("annua") to the genus column ("Poa")."""

from collections import Counter

from tepal.datasets.records import PhotoRecord
from tepal.datasets.taxonomy import names
from tepal.datasets.taxonomy.lexicon import ENGLISH_NOUN_ENDINGS
from tepal.utils.logging import logger
from tepal.utils.text import format_list


def prepend_genera(records: list[PhotoRecord]) -> list[PhotoRecord]:
    """Return `records` with the genus before each species that is only an epithet."""
    pairs = {(record.genus, record.species) for record in records}
    if not (pairs := _select_epithets({pair for pair in pairs if all(pair)})):
        return records
    logger.info("Epithets get their genus: %s.", format_list(sorted(map(" ".join, pairs))))
    return [
        record._replace(species=" ".join(pair))
        if (pair := (record.genus, record.species)) in pairs
        else record
        for record in records
    ]


def _select_epithets(pairs: set[tuple[str, str]]) -> set[tuple[str, str]]:
    """Return the (genus, label) `pairs` whose label is an epithet.

    All candidates are if most labels look Latin, or if all are one word and one is in two genera.
    """
    non_binomials = {(genus, label) for genus, label in pairs if not names.extract_genus(label)}
    candidates = {pair for pair in non_binomials if names.may_be_epithet(*pair)}
    epithets = (names.extract_epithet(label) for _, label in candidates)
    latin_count = sum(
        epithet.islower() and not epithet.endswith(ENGLISH_NOUN_ENDINGS) for epithet in epithets
    )
    if 2 * latin_count > len(non_binomials):
        return candidates
    keys = {(genus.casefold(), names.compute_name_key(label)) for genus, label in candidates}
    genus_counts = Counter(name_key for _, name_key in keys)
    shared = {pair for pair in candidates if genus_counts[names.compute_name_key(pair[1])] > 1}
    if shared and not any(" " in label for _, label in pairs):
        return candidates
    return {(genus, label) for genus, label in shared if names.extract_epithet(label)}

"""Decide from a record's rank and occurrence status whether it names a species that is present."""

import re
from functools import lru_cache

from tepal.datasets.taxonomy import lexicon
from tepal.datasets.taxonomy.names import is_higher_taxon_name

_ABSENT_STATUS = re.compile(
    r"(?:https?://\S+[/#]|(?:locally|regionally|presumed|probably|confirmed) )?"
    r"(?:absent|absente|absence|ausente|abwesend|afwezig|excluded|extinct|extirpated|eradicated"
    r"|not ?(?:present|found|detected|observed|recorded|seen)|non ?detection|undetected"
    r"|(?:reported|recorded) in error|erroneous)(?: ?[(,:;].*| in the wild)?"
)


def is_higher_rank(rank: str) -> bool:
    """Return whether `rank` is a known rank above species. Any other text gives False."""
    return bool(lexicon.HIGHER_RANK.fullmatch(_normalize_rank(rank)))


def is_infraspecific_rank(rank: str) -> bool:
    """Return whether `rank` is below species, or is that of a hybrid between species."""
    return not is_higher_rank(rank) and bool(lexicon.LOWER_RANK.search(_normalize_rank(rank)))


def is_above_species(name: str, rank: str) -> bool:
    """Return whether a record is identified only above species.

    A species' `name` with a higher `rank` is a correction that left `rank` unchanged. A
    species complex is above species, although it is named after one.
    """
    is_species_group = lexicon.SPECIES_GROUP_RANK.fullmatch(_normalize_rank(rank))
    return bool(is_species_group) or (is_higher_rank(rank) and is_higher_taxon_name(name))


@lru_cache(maxsize=1 << 10)
def is_absent(status: str, *, allow_boolean: bool = True) -> bool:
    """Return whether an occurrence status says that the taxon does not occur.

    With `allow_boolean`, "0", "no" and "false" do too. "doubtful" does not.
    """
    status = " ".join(re.sub(r"[_-]", " ", status.casefold()).split()).rstrip(".")
    is_false = allow_boolean and status in ("0", "no", "false")
    return is_false or bool(_ABSENT_STATUS.fullmatch(status))


@lru_cache(maxsize=1 << 10)
def _normalize_rank(rank: str) -> str:
    return re.sub(r"[\W_]", "", rank.casefold())

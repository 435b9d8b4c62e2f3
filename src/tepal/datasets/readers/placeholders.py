"""Detect values that mean "no value" or "not identified", and clear them from records."""

import re
import unicodedata
from collections import Counter
from functools import lru_cache

from tepal.datasets.records import PhotoRecord
from tepal.datasets.taxonomy.lexicon import UNNAMED_SPECIES
from tepal.datasets.taxonomy.names import split_class_id
from tepal.utils.logging import logger
from tepal.utils.text import format_count, format_list

# Localised error values are matched by syntax: nearly all end in ! or ?, or abbreviate "not
# available" with a slash. The exceptions are listed. Class names such as #12 do not match.
_SPREADSHEET_ERROR = re.compile(
    r"#(?:[¡¿]?[^\W\d_][\w./ -]{0,30}[!?]|[^\W\d_]/[^\W\d_]|#+|[^\W\d_]+(?:_[^\W\d_]+)+(?<![a-z])"
    r"|(?i:nv|na|yok|brak|hiányzik|nedostupný|error|fehler|deleted|ref|value|name|num|div/0))"
    r"|[^\W\d_]{3,10} ?: ?5[0-4]\d"  # LibreOffice: Err:502, Fehler:502
)
_MISSING_VALUE = re.compile(
    r"[\s?¿\uff1f._/\u2010-\u2015-]*|\\N"
    r"|[(\[<]?(?i:n[/.]?a\.?|nan|null|none|undefined|unknown|blank)[)\]>]?"
)
# _PLACEHOLDER_LABEL applies to the output of _normalize_label.
_PLACEHOLDER = (
    r"n ?a|n d|nan|null|nil|none|blank|empty|missing|pending|unk|unkn|unkown|unknowns?|unid|unident"
    r"|[iu]ndet|indetermin(?:ate|ed|ee?s?|ad[ao]s?|at[aeio])|unsure|uncertain|untitled"
    r"|(?:un ?|not (?:yet )?|non |to be )(?:identifi(?:ed|able|ee?s?)|determined|det|sorted|known"
    r"|label+ed|named|classified|categori[sz]ed|assigned|specified|defined|recogni[sz]ed)"
    r"|not (?:available|applicable|sure|recorded)|(?:do not|don t|dont) know|incertae sedis"
    r"|(?:no|needs?|without) ?(?:id|idea|identification|label|name|species|match|data)"
    r"|to ?(?:do|id|sort|identify|label|check)|tb[acd]|(?:new|untitled) folder(?: \d+)?"
    r"|unbekannte?|unbestimmte?|unsortiert|inconnue?s?|a trier|desconocid[ao]s?|sin identificar"
    r"|desconhecid[ao]s?|sconosciut[aeio]|onbekend|okand|ukjent|ukendt|tuntematon|nieznan[ay]"
    rf"|неизвестно|不明|未知|未同定|{UNNAMED_SPECIES}"
)
_GENERIC_NOUN = r"species|plants?|taxon|taxa|photos?|images?|class|gen|genus|et"
_PLACEHOLDER_LABEL = re.compile(
    rf"(?:(?:{_GENERIC_NOUN}) )*(?:{_PLACEHOLDER})(?: (?:{_PLACEHOLDER}|{_GENERIC_NOUN})){{0,3}}"
)
# A genus that was concatenated with a missing epithet, such as "Carex indet." or "Carex NA".
_MISSING_EPITHET = re.compile(r"[A-Z][a-z]{2,}[ _](?:sp\.? )?(?:(?i:[iu]ndet\.?)|NA|nan|NaN|\?+)")
# After a genus these are labels: "Poa sp.", "Ipomoea nil".
_VALID_EPITHETS = frozenset({*UNNAMED_SPECIES.split("|"), "nil"})
_MAX_PLACEHOLDER_LENGTH = 100


@lru_cache(maxsize=1 << 12)
def is_missing_value(value: str) -> bool:
    """Return whether a cell of any column is empty, a null marker or a spreadsheet error."""
    return bool(_MISSING_VALUE.fullmatch(value) or _SPREADSHEET_ERROR.fullmatch(value))


@lru_cache(maxsize=1 << 16)
def is_placeholder(label: str) -> bool:
    """Return whether `label` says that a photo is not identified.

    Morphospecies ("unknown 2", "Carex sp.") and catch-all classes ("other") are labels.
    """
    if len(label) > _MAX_PLACEHOLDER_LENGTH or label == "SP":  # SP is a code for Scots pine
        return False
    label = split_class_id(label.strip())[0]
    return bool(
        is_missing_value(label)
        or _SPREADSHEET_ERROR.fullmatch(label.rpartition(" ")[2])
        or _MISSING_EPITHET.fullmatch(label)
        or _PLACEHOLDER_LABEL.fullmatch(_normalize_label(label))
    )


def is_epithet(value: str) -> bool:
    """Return whether `value` makes a label when it follows a genus."""
    return not is_placeholder(value) or _normalize_label(value) in _VALID_EPITHETS


def clear_placeholders(
    records: list[PhotoRecord], *, keep_epithets: bool = False, warn: bool = True
) -> list[PhotoRecord]:
    """Return `records` with every placeholder species, genus and family set to "".

    With `keep_epithets`, a label such as "sp." is kept in a record that has a genus to join it to.
    """
    cleared_counts: Counter[str] = Counter()

    def clear_record(record: PhotoRecord) -> PhotoRecord:
        if record.genus and is_placeholder(record.genus):
            record = record._replace(genus="")
        if record.family and is_placeholder(record.family):
            record = record._replace(family="")
        if not record.species or not is_placeholder(record.species):
            return record
        if keep_epithets and record.genus and is_epithet(record.species):
            return record
        cleared_counts[record.species] += 1
        return record._replace(species="")

    records = list(map(clear_record, records))
    if warn:
        warn_unlabelled(cleared_counts, "the label is a placeholder or a spreadsheet error")
    return records


def warn_unlabelled(label_counts: Counter[str], reason: str) -> None:
    """Log the number of rows of each label that is not used as a species, if there are any."""
    if label_counts:
        labels = [f"{label!r} ({count:,})" for label, count in label_counts.most_common()]
        row_count = format_count(label_counts.total(), "row")
        logger.warning(
            "Read %s as unlabelled, as %s: %s.", row_count, reason, format_list(labels, 10)
        )


def _normalize_label(label: str) -> str:
    """Return the words of `label` in lower case, without diacritics or punctuation."""
    decomposed = unicodedata.normalize("NFKD", label.casefold())
    letters = "".join(char for char in decomposed if not unicodedata.combining(char))
    return " ".join(re.findall(r"[^\W_]+", letters))

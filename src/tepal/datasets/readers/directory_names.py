"""Detect directories that a camera or a photo manager named, which are not species."""

import re
import unicodedata
from collections.abc import Collection
from datetime import date
from pathlib import Path

from tepal.datasets.readers.placeholders import is_placeholder
from tepal.datasets.records import PhotoRecord
from tepal.utils.errors import TepalError
from tepal.utils.text import format_list

_MIN_YEAR = 1970
_YEAR = r"(?:19[7-9]\d|20[0-4]\d)"
_MONTH = r"(?:0?[1-9]|1[0-2])"
_DAY = r"(?:0?[1-9]|[12]\d|3[01])"
_COMPACT_MONTH = r"(?:0[1-9]|1[0-2])"
_COMPACT_DAY = r"(?:0[1-9]|[12]\d|3[01])"
# English, German, French, Spanish, Italian, Portuguese and Dutch.
_MONTH_NAME = "(?:{})".format(
    "|".join(
        """jan feb mar apr may jun jul aug sep sept oct nov dec okt dez january february march april
        june july august september october november december januar februar märz mai juni juli
        oktober dezember janvier février mars avril juin juillet août septembre octobre novembre
        décembre enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre
        diciembre gennaio febbraio aprile maggio giugno luglio settembre ottobre dicembre janeiro
        fevereiro março maio junho julho setembro outubro novembro dezembro januari februari maart
        mei augustus""".split()
    )
)
_PERIOD = rf"(?:{_MONTH_NAME}|spring|summer|autumn|fall|winter|q[1-4]|w(?:eek)? ?\d\d?)"
_ORDINAL_DAY = rf"{_DAY}(?:st|nd|rd|th)?"
# The patterns below apply to a name in lower case, with each run of punctuation as one space.
_DATE = re.compile(
    rf"(?:{_YEAR} {_MONTH}|{_DAY} {_DAY} {_YEAR}|{_YEAR}{_COMPACT_MONTH}{_COMPACT_DAY}"
    rf"|{_YEAR} ?{_PERIOD}|(?:{_ORDINAL_DAY} ?)?{_PERIOD} ?(?:{_ORDINAL_DAY} )?{_YEAR})(?: .*)?"
    rf"|{_MONTH} {_YEAR}|\d\d {_COMPACT_MONTH} {_COMPACT_DAY}|{_COMPACT_DAY} {_COMPACT_MONTH} \d\d"
    rf"|{_YEAR}(?:{_COMPACT_MONTH}(?: [a-z])?)?|{_COMPACT_DAY}{_COMPACT_DAY}{_YEAR}"
    rf"|.+ (?:{_YEAR} {_MONTH} {_DAY}|{_MONTH_NAME} {_DAY} {_YEAR})|photos from {_YEAR}"
    rf"|{_YEAR}[年년] ?(?:{_MONTH}[月월].*)?|{_MONTH}[月월]"
)
_MONTH_WITHOUT_YEAR = re.compile(rf"(?:{_ORDINAL_DAY} ?)?{_MONTH_NAME}(?: ?\d\d?)?")
_CAMERA_DIRECTORY = re.compile(
    r"dcim|camera(?: ?roll| uploads| ?\d\d)?|[1-9]\d\d ?(?:canon|eos\w{0,2}|nikon|n[cdz][\d ]\w*"
    r"|ncd\d\d|d\d{4}|apple|cloud|msdcf|olymp|omsys|pana|fuji|gopro|media|andro|ricoh|pentx|leica"
    r"|sigma|casio|kodak|photo|recnx)"
)
# The Design rule for Camera File system: a number from 100 to 999, then five characters.
_DCF_DIRECTORY = re.compile(r"[1-9]\d\d(?!\d{5})([A-Za-z0-9_]{5})")


def reject_non_species_directories(records: list[PhotoRecord], root: Path) -> None:
    """Raise `TepalError` if a label in `records` is the name of a date or camera directory."""
    labels = {record.species for record in records if record.species in record.path.parts}
    names = sorted(label for label in labels if not is_placeholder(label))
    root_name = root.resolve().name
    for kind, matches in (
        ("dates", _find_dates(names, root_name)),
        ("camera directories", _find_camera_directories(names, root_name)),
    ):
        if matches:
            raise TepalError(
                f"The directory names in {root} are read as species, but these are {kind}: "
                f"{format_list(matches)}. Move the photos into one directory for each species, "
                "give a table with the columns path and species, or use --labels keywords or "
                "--labels filename."
            )


def _find_dates(names: Collection[str], root_name: str) -> list[str]:
    """Count numbers only if all are dates, and months without a year only if most names are."""
    dates = {name for name in names if _DATE.fullmatch(_normalize_name(name))}
    numbers = {name for name in names if name.isdecimal()}
    years = range(_MIN_YEAR, date.today().year + 2)
    if not all(name in dates and (len(name) != 4 or int(name) in years) for name in numbers):
        dates -= numbers
    if re.fullmatch(_YEAR, root_name) and all(re.fullmatch(_COMPACT_MONTH, n) for n in numbers):
        dates |= numbers
    months = {name for name in names if _MONTH_WITHOUT_YEAR.fullmatch(_normalize_name(name))}
    is_only_may = {name.casefold() for name in dates | months} == {"may"}
    if 2 * len(dates | months) > len(names) and not is_only_may:  # "may" is also the hawthorn
        dates |= months
    return sorted(dates)


def _find_camera_directories(names: Collection[str], root_name: str) -> list[str]:
    """Accept an unlisted vendor's name, like 100ABCDE, in DCIM or if `names` share its suffix."""
    suffixes = {name: match[1] for name in names if (match := _DCF_DIRECTORY.fullmatch(name))}
    is_series = len(suffixes) == len(names) > 1 and len(set(suffixes.values())) == 1
    is_memory_card = is_series or root_name.casefold() == "dcim"
    vendor_names = {name for name in names if _CAMERA_DIRECTORY.fullmatch(_normalize_name(name))}
    return sorted(vendor_names.union(suffixes) if is_memory_card else vendor_names)


def _normalize_name(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFC", name).casefold()))

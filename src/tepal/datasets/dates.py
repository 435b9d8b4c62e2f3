"""Parse dates in the formats that tables and herbarium labels use."""

import re
from collections.abc import Iterable
from datetime import date, datetime, timedelta

from dateutil.parser import parse, parserinfo

from tepal.utils.errors import TepalError
from tepal.utils.logging import logger
from tepal.utils.text import format_count, format_list

_DAY_AND_MONTH = re.compile(r"(\d\d?)[./-](\d\d?)[./-]\d{2,4}\b")
_YEAR_FIRST = re.compile(r"(\d{4})[./:-](\d\d?)[./:-](\d\d?)(?!\d)")
_ROMAN_MONTHS = "i ii iii iv v vi vii viii ix x xi xii".split()  # as on herbarium labels
_ROMAN_MONTH = re.compile(rf"(?<![a-z])({'|'.join(_ROMAN_MONTHS)})(?![a-z])", re.IGNORECASE)
_SPREADSHEET_EPOCH = date(1899, 12, 30)


def parse_dates(texts: Iterable[str]) -> dict[str, date | str]:
    """Map each non-empty text to its date, or to itself if it is no single date, as 1987/1988.

    An ambiguous order of day and month raises `TepalError` only if it affects which dates are
    equal. It does not if all `texts` have the form 03/04/2024.
    """
    unique_texts = sorted(set(texts) - {""})
    matches = filter(None, map(_DAY_AND_MONTH.match, unique_texts))
    pairs = {match.string: (int(match[1]), int(match[2])) for match in matches}
    day_first, month_first = (any(pair[i] > 12 for pair in pairs.values()) for i in (0, 1))
    ambiguous = [text for text, pair in pairs.items() if pair[0] != pair[1] and max(pair) <= 12]
    if ambiguous and day_first == month_first and (day_first or len(pairs) < len(unique_texts)):
        raise TepalError(
            f"The date {ambiguous[0]} may start with its day or month. Write dates as 2024-03-31."
        )
    dates = {text: _parse_date(text, text in pairs and not month_first) for text in unique_texts}
    if unparsed := [text for text in unique_texts if dates[text] == text]:
        logger.warning(
            "Cannot read %s, so each counts as a separate day: %s. Write dates as 2024-03-31.",
            format_count(len(unparsed), "date"),
            format_list(unparsed),
        )
    return dates


def _parse_date(text: str, day_first: bool) -> date | str:
    try:
        if match := _YEAR_FIRST.match(text):
            return date(*map(int, match.groups()))
        if re.fullmatch(r"\d{5}([.,]\d+)?", text):
            return _SPREADSHEET_EPOCH + timedelta(int(text[:5]))
        english = _ROMAN_MONTH.sub(_get_month_name, text)
        default = datetime(2000, 1, 1)
        return parse(english, default=default, dayfirst=day_first, ignoretz=True).date()
    except (ValueError, OverflowError):
        return text


def _get_month_name(numeral: re.Match[str]) -> str:
    return f" {parserinfo.MONTHS[_ROMAN_MONTHS.index(numeral[0].lower())][0]} "

"""Writes and reads the cells of a table that people open in a spreadsheet."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import date, datetime

_FORMULA = re.compile(r"'*\s*[-=+@\t\r]")
_TIME_OF_DAY = re.compile(r"[ T]\d{1,2}:\d\d.*")
_DATE_FORMS = (
    "%Y %m %d", "%Y%m%d", "%d %m %Y", "%d %m %y", "%d %b %Y", "%d %B %Y", "%d %b %y",
    "%b %d %Y", "%B %d %Y",
)  # fmt: skip
_MONTH_FIRST = ("%m %d %Y", "%m %d %y")


def as_cell(text: str) -> str:
    """Puts an apostrophe before a text that a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def from_cell(cell: str) -> str:
    """Undoes ``as_cell``."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def dates_meant(cell: str) -> list[date]:
    """Gives each date that a cell can mean. There are two for `01/02/2030`."""
    words = re.sub(r"[-/.,\s]+", " ", _TIME_OF_DAY.sub("", cell)).strip()
    dates = set()
    # Dates with dots have the day first everywhere.
    for form in _DATE_FORMS if "." in cell else (*_DATE_FORMS, *_MONTH_FIRST):
        with suppress(ValueError):
            dates.add(datetime.strptime(words, form).date())
    return sorted(dates) if " " in words or len(words) == 8 else []

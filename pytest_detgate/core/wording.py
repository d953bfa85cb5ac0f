"""This module formats names, lists and numbers in the same way for every message and report."""

from __future__ import annotations

import difflib
import math
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import groupby
from typing import SupportsFloat

_STRAY_BYTES = {0xDC00 + byte: f"%{byte:02X}" for byte in range(128, 256)}


def printable(text: str) -> str:
    """Return the text with line breaks, terminal codes and other hidden characters escaped."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def as_unicode(text: str) -> str:
    """Return the text with ``%E9`` for each stray byte of a file name that is not UTF-8."""
    return text if text.isascii() else text.translate(_STRAY_BYTES)


def quoted(text: str | bytes) -> str:
    """Return a user's text in quotes, cut to 80 characters."""
    shown = text[:80].decode(errors="replace") if isinstance(text, bytes) else text[:80]
    return repr(shown) + ("..." if len(text) > 80 else "")


def listing(names: Iterable[object], most: int = 8) -> str:
    """Return the first ``most`` names in quotes, followed by how many were left out."""
    quoted = [repr(str(name)) for name in names]
    more = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more if quoted else "none"


def first_few(names: Sequence[str]) -> str:
    """Return the first three names as ``listing`` does, without formatting all the others."""
    return listing(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the nearest choice, or nothing if no choice is near.

    The sentence starts with a space, so that it can be added to a message.
    """
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold()[:200], by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def install_advice(extra: str) -> str:
    """Return the sentence that tells users how to install an optional part of this package."""
    command = f"pip install '.[{extra}]'"
    return f"Install the `{extra}` extra: run {command} in your clone of pytest-detgate."


def counted(number: int, singular: str, plural: str = "") -> str:
    """Return a number with its noun, such as ``1 image`` or ``1,200 images``."""
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"


def format_value(value: float | None, unit: str, unlike: float | None = None) -> str:
    """Format a metric's value in its unit, which is ``count``, ``rate``, ``number`` or ``time``.

    It uses more digits if fewer would make the value look equal to ``unlike``, to 0 or to 100%.
    """
    if value is None:
        return "-"
    if unit == "count":
        return f"{value:,.10g}"
    if math.isinf(value):
        return "infinite"
    style, fewest = ("%", 1) if unit == "rate" else ("f", 2)
    others = [other for other in (unlike, 0, 1) if other is not None and abs(other - value) > 1e-9]
    for digits in range(fewest, 9):
        text = f"{value:.{digits}{style}}"
        if all(text != f"{other:.{digits}{style}}" for other in others):
            break
    return f"{text.rstrip('0').rstrip('.')} s" if unit == "time" else text


def length_text(hours: SupportsFloat) -> str:
    """Prints a length of video in the largest unit that suits it, such as ``9.77 min``."""
    units = (float(hours) * 3600, "s"), (float(hours) * 60, "min"), (float(hours), "h")
    length, unit = next((own for own in units if own[0] < 60), units[-1])
    return f"{length:.3g} {unit}" if length < 100 else f"{length:,.0f} {unit}"


def score_text(score: float) -> str:
    """Prints a score with two decimals, or with all that it has."""
    return f"{score:.2f}" if round(float(score), 2) == score else f"{score:.12g}"


@cache
def as_id(name: str) -> str:
    """Makes a name safe in a test id, where brackets, spaces and `::` break --lf and -k."""
    runs = groupby(name, lambda char: char in "_.-" or unicodedata.category(char)[0] in "LMN")
    return "".join("".join(run) if allowed else "_" for allowed, run in runs)

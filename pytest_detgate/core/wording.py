"""Names, lists and numbers as every message and report prints them."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """Users' text with line breaks, terminal escapes and other unseen characters spelt out."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def listing(names: Iterable[object], most: int = 8) -> str:
    """The first few names, quoted, and how many were left out."""
    quoted = [repr(str(name)) for name in names]
    more = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more if quoted else "none"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that names the nearest choice; empty if none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold()[:200], by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def counted(number: int, singular: str, plural: str = "") -> str:
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"


def quoted(text: str | bytes) -> str:
    """Users' text in a message: quoted, and cut if it is long."""
    shown = text[:80].decode(errors="replace") if isinstance(text, bytes) else text[:80]
    return repr(shown) + ("..." if len(text) > 80 else "")


def first_few(names: Sequence[str]) -> str:
    return listing(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


def format_value(value: float | None, unit: str, unlike: float | None = None) -> str:
    """Takes more digits where fewer would make the value look like ``unlike``, 0 or 100%."""
    if value is None:
        return "-"
    if unit == "count":
        return f"{value:,.10g}"
    style, fewest = ("%", 1) if unit == "rate" else ("f", 2)
    others = [other for other in (unlike, 0, 1) if other is not None and abs(other - value) > 1e-9]
    for digits in range(fewest, 9):
        text = f"{value:.{digits}{style}}"
        if all(text != f"{other:.{digits}{style}}" for other in others):
            break
    return text

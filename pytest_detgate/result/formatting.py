"""Numbers as every report prints them."""

from __future__ import annotations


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

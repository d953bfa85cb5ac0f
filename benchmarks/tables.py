"""Results as Markdown."""

from __future__ import annotations


def table(title, rows):
    """Rows are mappings from heading to text."""
    rows = list(rows)
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    cells = [[row.get(heading, "") for heading in headings] for row in rows]
    lines = [f"| {' | '.join(line)} |" for line in [headings, ["---"] * len(headings), *cells]]
    return "\n".join([f"### {title}", "", *lines, ""]) if rows else ""


def seconds(result):
    return f"{result.seconds:.2f} s" if result.seconds >= 1 else f"{result.seconds * 1000:.3g} ms"


def megabytes(result):
    return f"{result.megabytes:.0f} MB"


def cost(result):
    return f"{seconds(result)}, {megabytes(result)}"


def verdict(is_met):
    return "met" if is_met else "**not met**"


def ratio(value, at_least=None, at_most=None):
    text = f"{value:.2f}x"
    if at_least:
        return f"{text} (at least {at_least:g}x: {verdict(value >= at_least)})"
    if at_most:
        return f"{text} (at most {at_most:g}x: {verdict(value <= at_most)})"
    return text

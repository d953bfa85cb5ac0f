"""Lays out the gallery of the HTML report: what fits, its filters, and the address of each part."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any
from urllib.parse import urlencode

from msgspec.structs import asdict

from pytest_detgate.core.cells import as_cell
from pytest_detgate.core.waivers import DECIMALS
from pytest_detgate.core.wording import printable
from pytest_detgate.metrics import METRICS
from pytest_detgate.reports.text import span_text
from pytest_detgate.result import GateResult
from pytest_detgate.result.evidence import Exhibit, Gallery, Traits
from pytest_detgate.result.mistakes import Mistake, Span
from pytest_detgate.spec.gates import LIMIT_KEYS
from pytest_detgate.spec.section import ALL

CAUSE_WORDS = {"taken": "crowded out by a neighbour"}
"""Longer names for causes, since a reader of the page may not know the manual."""

_ONLY_NEW, _ONLY_FAILED = "new since the baseline", "in a failed gate"
_FILTERS = ("kind", "class", "size", "slice", "video", "cause", "only")

_Tag = tuple[str, str]
"""A filter and one of its values."""


class GalleryLayout:
    """Holds the mistakes that fit on the page. Each is known by its index in the gallery."""

    def __init__(self, gallery: Gallery, most: int, spec_number: int) -> None:
        self._gallery, self.id = gallery, f"mistakes-{spec_number}"
        kept = gallery.exhibits[:most]
        self.exhibits = dict(sorted(enumerate(kept), key=lambda entry: _priority(entry[1])))
        self.total = sum(count.total for count in gallery.causes)
        self.roles = {outline.role for exhibit in kept for outline in exhibit.outlines}
        self._tags = list(map(_tags, kept))
        self.filters: dict[str, dict[str, int]] = {}
        """Each filter maps its values to numbers, so that no user's name goes in an address."""
        used = set().union(*self._tags)
        for name, value in sorted(used, key=lambda tag: (_FILTERS.index(tag[0]), tag[1])):
            numbers = self.filters.setdefault(name, {})
            numbers[value] = len(numbers)
        self._number_of = {(one.image, one.class_name, one.box): at for at, one in enumerate(kept)}
        strips = ((own.span, [at for at in own.exhibits if at < most]) for own in gallery.strips)
        self._strips = {span: exhibits for span, exhibits in strips if exhibits}
        self._strip_numbers = {span: number for number, span in enumerate(self._strips)}

    def attributes(self, number: int) -> dict[str, object]:
        """Gives the HTML attributes by which the script finds and filters a mistake."""
        values = {**self._numbered(self._tags[number]), "number": number}
        return {f"data-{name}": value for name, value in values.items()}

    def mistakes_of(self, gate: GateResult) -> tuple[list[Exhibit], str]:
        """Gives a failed gate's mistakes, and the query that selects them."""
        metric = METRICS[gate.metric]
        scope = {"class": gate.class_name, "size": gate.size, "slice": gate.slice}
        wanted = {tag for tag in (scope | {"video": gate.video}).items() if tag[1] != ALL}
        if metric.about_misses != metric.about_false_positives:
            wanted.add(("kind", "miss" if metric.about_misses else "false positive"))
        elif not metric.about_misses:
            return [], ""
        for only in (_ONLY_NEW, _ONLY_FAILED)[not LIMIT_KEYS[gate.key].needs_baseline :]:
            tags = wanted | {("only", only)}
            if exhibits := [one for at, one in self.exhibits.items() if tags <= self._tags[at]]:
                return exhibits, urlencode(
                    {name: at for name, at in self._numbered(tags).items() if at}
                )
        return [], ""

    def query_of(self, mistake: Mistake) -> str:
        """Gives the query that opens a listed mistake or its span, if the page has it."""
        if mistake.span and (query := self.query_of_span(mistake.span)):
            return query
        number = self._number_of.get((mistake.image, mistake.class_name, mistake.box))
        return "" if number is None else f"open={number}"

    def query_of_span(self, span: Span) -> str:
        exhibits = self._strips.get(span)
        return f"open={exhibits[0]}&strip={self._strip_numbers[span]}" if exhibits else ""

    def data(self) -> dict[str, Any]:
        """Gives what the script needs beyond the page's own elements."""
        images = {exhibit.whole for exhibit in self.exhibits.values()}
        return {
            "exhibits": {
                number: {"whole": exhibit.whole, "spot": exhibit.spot, "waiver": _waiver(exhibit)}
                for number, exhibit in self.exhibits.items()
            },
            "images": {at: asdict(self._gallery.images[at]) for at in images},
            "strips": [
                {"title": f"{printable(span.video)}, {span_text(span)}", "exhibits": exhibits}
                for span, exhibits in self._strips.items()
            ],
            "counts": [
                {**self._numbered(_tags(count)), "total": count.total}
                for count in self._gallery.counts
            ],
        }

    def _numbered(self, tags: Iterable[_Tag]) -> dict[str, str]:
        """Gives each filter the numbers of these values, with spaces between."""
        numbers: dict[str, list[str]] = {name: [] for name in self.filters}
        for name, value in sorted(tags):
            if value in self.filters.get(name, ()):
                numbers[name].append(str(self.filters[name][value]))
        return {name: " ".join(own) for name, own in numbers.items()}


def _priority(exhibit: Exhibit) -> tuple[bool, ...]:
    is_old, in_no_failure = not exhibit.is_new, not exhibit.in_failed_gate
    return is_old or in_no_failure, is_old, in_no_failure, not exhibit.crop


def _tags(traits: Traits) -> set[_Tag]:
    tags = {
        ("kind", traits.kind),
        ("class", traits.class_name),
        ("size", traits.size),
        *(("slice", name) for name in traits.slices),
        ("video", traits.video),
        ("cause", CAUSE_WORDS.get(traits.cause, traits.cause)),
        ("only", _ONLY_NEW if traits.is_new else ""),
        ("only", _ONLY_FAILED if traits.in_failed_gate else ""),
    }
    return {(name, value) for name, value in tags if value}


def _waiver(exhibit: Exhibit) -> list[str]:
    """Gives the cells of the row that waives a mistake, up to its reason."""
    edges = (repr(round(edge, DECIMALS)) for edge in exhibit.box)
    names = map(as_cell, (exhibit.image, exhibit.class_name))
    return [*names, exhibit.kind.replace(" ", "_"), *edges]

"""Arranges the gallery of mistakes and its filters."""

from __future__ import annotations

from pytest_detgate.metrics import METRICS
from pytest_detgate.result import Exhibit, Gallery, GateResult, Rectangle
from pytest_detgate.spec.section import ALL

_ONLY_NEW, _ONLY_FAILED = "new since the baseline", "in a failed gate"
_FILTERS = ("kind", "class", "size", "slice", "cause", "only")


def _tags(exhibit: Exhibit) -> set[tuple[str, str]]:
    """Each filter and value that shows the exhibit."""
    tags = {
        ("kind", exhibit.kind),
        ("class", exhibit.class_name),
        ("size", exhibit.size),
        *(("slice", name) for name in exhibit.slices),
        ("cause", exhibit.cause),
        ("only", _ONLY_NEW if exhibit.is_new else ""),
        ("only", _ONLY_FAILED if exhibit.in_failed_gate else ""),
    }
    return {(name, value) for name, value in tags if value}


class Wall:
    """The exhibits that fit the page, new ones first."""

    def __init__(self, gallery: Gallery, most: int) -> None:
        self.exhibits = sorted(
            gallery.exhibits[:most], key=lambda e: (not e.is_new, not e.in_failed_gate, not e.crop)
        )
        self.total = sum(count.total for count in gallery.causes)
        self.roles = {outline.role for exhibit in self.exhibits for outline in exhibit.outlines}
        self._tags = list(map(_tags, self.exhibits))
        self.filters: dict[str, dict[str, int]] = {}
        """The page knows a value by its number, so that a name never has to survive as markup."""
        used = set().union(*self._tags)
        for name, value in sorted(used, key=lambda tag: (_FILTERS.index(tag[0]), tag[1])):
            numbers = self.filters.setdefault(name, {})
            numbers[value] = len(numbers)

    def attributes(self, index: int) -> str:
        """An exhibit's numbers for each filter."""
        numbers: dict[str, list[str]] = {name: [] for name in self.filters}
        for name, value in sorted(self._tags[index]):
            numbers[name].append(str(self.filters[name][value]))
        return " ".join(f'data-{name}="{" ".join(own)}"' for name, own in numbers.items())

    def behind(self, gate: GateResult) -> tuple[list[Exhibit], dict[str, int]]:
        """A failed gate's mistakes, and the choice of filters that picks them out."""
        metric = METRICS[gate.metric]
        scope = {"class": gate.class_name, "size": gate.size, "slice": gate.slice}
        wanted = {(name, value) for name, value in scope.items() if value != ALL}
        wanted.add(("only", _ONLY_NEW if metric.needs_baseline else _ONLY_FAILED))
        if metric.about_misses != metric.about_false_positives:
            wanted.add(("kind", "miss" if metric.about_misses else "false positive"))
        exhibits = [e for e, tags in zip(self.exhibits, self._tags, strict=True) if wanted <= tags]
        if not exhibits or not (metric.about_misses or metric.about_false_positives):
            return [], {}
        return exhibits, {name: self.filters[name][value] for name, value in wanted}


def placed(at: Rectangle) -> str:
    """As SVG attributes. A box with no area still shows."""
    left, top, width, height = at
    return f'x="{left}" y="{top}" width="{max(width, 0.5)}" height="{max(height, 0.5)}"'

"""Arranges the gallery of mistakes and its filters."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import compress

from pytest_detgate.result import GateResult
from pytest_detgate.result.evidence import Exhibit, Gallery
from pytest_detgate.spec.metrics import METRICS
from pytest_detgate.spec.section import ALL

_ONLY_NEW, _ONLY_FAILED = "new since the baseline", "in a failed gate"


def _only(exhibit: Exhibit) -> list[str]:
    return list(compress((_ONLY_NEW, _ONLY_FAILED), (exhibit.is_new, exhibit.in_failed_gate)))


_VALUES: dict[str, Callable[[Exhibit], Iterable[str]]] = {
    "kind": lambda exhibit: [exhibit.kind],
    "class": lambda exhibit: [exhibit.class_name],
    "size": lambda exhibit: [exhibit.size] if exhibit.size else [],
    "slice": lambda exhibit: exhibit.slices,
    "cause": lambda exhibit: [exhibit.cause],
    "only": _only,
}


@dataclass(frozen=True)
class Filter:
    """The page knows a value by its number, so that a name never has to survive as markup."""

    name: str
    numbers: dict[str, int]

    def of(self, exhibit: Exhibit) -> str:
        return " ".join(str(self.numbers[value]) for value in _VALUES[self.name](exhibit))


class Wall:
    """The exhibits that fit the page, new ones first."""

    def __init__(self, gallery: Gallery, most: int) -> None:
        self.exhibits = sorted(
            gallery.exhibits[:most], key=lambda e: (not e.is_new, not e.in_failed_gate, not e.crop)
        )
        self.total = sum(count.total for count in gallery.causes)
        self.roles = {outline.role for exhibit in self.exhibits for outline in exhibit.outlines}
        self.filters = []
        for name, values_of in _VALUES.items():
            values = sorted({value for exhibit in self.exhibits for value in values_of(exhibit)})
            if values:
                self.filters.append(Filter(name, {value: at for at, value in enumerate(values)}))

    def behind(self, gate: GateResult) -> tuple[list[Exhibit], dict[str, int]]:
        """A failed gate's mistakes, and the choice of filters that picks them out."""
        metric = METRICS[gate.metric]
        if not (metric.about_misses or metric.about_false_positives):
            return [], {}
        scope = {"class": gate.class_name, "size": gate.size, "slice": gate.slice}
        wanted = {name: value for name, value in scope.items() if value != ALL}
        wanted["only"] = _ONLY_NEW if metric.is_new else _ONLY_FAILED
        if metric.about_misses != metric.about_false_positives:
            wanted["kind"] = "miss" if metric.about_misses else "false positive"
        exhibits = [
            exhibit
            for exhibit in self.exhibits
            if all(value in _VALUES[name](exhibit) for name, value in wanted.items())
        ]
        if not exhibits:
            return [], {}
        chosen = (one for one in self.filters if one.name in wanted)
        return exhibits, {one.name: one.numbers[wanted[one.name]] for one in chosen}

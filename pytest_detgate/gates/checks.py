"""A gate's scopes and limits, multiplied out: one check for each pytest item."""

from __future__ import annotations

import itertools
import math
import unicodedata
from collections.abc import Collection, Hashable, Sequence
from functools import cache, cached_property

from msgspec import Struct

from pytest_detgate.core.errors import Place, SpecError
from pytest_detgate.spec.gates import Gate, Limit, LimitKey
from pytest_detgate.spec.root import Spec
from pytest_detgate.spec.section import ALL, EACH

MAX_CHECKS = 100_000


class Check(Struct, frozen=True, eq=False, dict=True):
    """A name of None pools."""

    gate: Gate
    limit: Limit
    class_name: str | None
    size: str | None
    slice: str | None
    written: tuple[str, ...]
    """The class, size and slice entries that it came from, which may be `each`."""

    @property
    def key(self) -> LimitKey:
        return self.limit.key

    @cached_property
    def place(self) -> Place:
        return self.gate.at(str(self.key))

    @property
    def family(self) -> Hashable:
        """Shared by the cells that `each` made from one entry. Some may be empty, but not all."""
        return id(self.limit), self.written

    @property
    def group(self) -> str:
        return slug(self.class_name or ALL)

    @cached_property
    def name(self) -> str:
        parts = (self.gate.name, self.size, self.slice, self.gate.average, str(self.key))
        return "-".join(slug(part) for part in parts if part)

    @property
    def id(self) -> str:
        return f"{self.group}::{self.name}"


def expand_gates(spec: Spec, classes: Sequence[str]) -> list[Check]:
    """The checks, with those of one class together. Raises SpecError."""
    checks: dict[str, Check] = {}
    for gate in spec.gates:
        axes = [
            _entries(gate.classes, classes),
            _entries(gate.sizes, spec.sizes),
            _entries(gate.slices, spec.slices),
        ]
        if len(checks) + math.prod(map(len, axes)) * len(gate.limits) > MAX_CHECKS:
            raise SpecError(
                f"{gate.at()}: this gate takes the spec past the limit of {MAX_CHECKS:,} tests. "
                "Pool a scope, or name the classes that matter."
            )
        for scope, limit in itertools.product(itertools.product(*axes), gate.limits):
            (class_name, size, slice_name), written = zip(*scope, strict=True)
            check = Check(gate, limit, class_name, size, slice_name, written)
            if (first := checks.setdefault(check.id, check)) is not check:
                raise SpecError(_collision(first, check))
    groups: dict[str, list[Check]] = {}
    for check in checks.values():
        groups.setdefault(check.group, []).append(check)
    return list(itertools.chain(*groups.values()))


def _entries(written: Sequence[str], known: Collection[str]) -> list[tuple[str | None, str]]:
    meanings: dict[str, Collection[str | None]] = {ALL: [None], EACH: known}
    return [(name, entry) for entry in written for name in meanings.get(entry, [entry])]


def _collision(first: Check, second: Check) -> str:
    if first.class_name != second.class_name:
        both = (first.class_name, second.class_name)
        names = " and ".join(repr(name) if name else "the pool of all" for name in both)
        remedy = f"The classes {names} give one id; rename one under `classes`."
    elif first.gate is second.gate:
        remedy = "Name each scope of the gate once, and keep sizes and slices apart by name."
    else:
        remedy = "Give one of the gates a `name`."
    again = f"is already made on line {first.place.line}"
    return f"{second.place}: the test id {second.id} {again}. {remedy}"


@cache
def slug(name: str) -> str:
    """Brackets, spaces and `::` in an id break --lf, -k or selection by id."""
    runs = itertools.groupby(name, lambda c: c in "_.-" or unicodedata.category(c)[0] in "LMN")
    return "".join("".join(run) if allowed else "_" for allowed, run in runs)

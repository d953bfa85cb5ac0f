"""What judging one check gives."""

from __future__ import annotations

from fractions import Fraction
from typing import Literal

from msgspec import Struct

from pytest_detgate.gates.checks import Check
from pytest_detgate.metrics.measuring import Value
from pytest_detgate.result import Outcome


class Verdict(Struct, frozen=True):
    status: Literal["held", "breached", "empty", "error", "accepted"]
    """``empty`` has nothing to measure. ``accepted`` is a regression check in an update."""
    message: str
    value: Value | None = None
    limit: Fraction | None = None
    candidate: Value | None = None
    baseline: Value | None = None
    remark: str = ""
    advice: tuple[str, ...] = ()
    blind: Literal["candidate", "baseline"] | None = None
    """For an error: the model that detects nothing, whose misses the message should explain."""

    def outcome(self, check: Check) -> Outcome:
        """`xfail` is strict, and forgives only a breach."""
        if self.status == "held":
            return "failed" if check.gate.xfail else "passed"
        if self.status == "breached":
            return "xfailed" if check.gate.xfail else "failed"
        return _OUTCOMES[self.status]


_OUTCOMES: dict[str, Outcome] = {"empty": "skipped", "error": "error", "accepted": "passed"}

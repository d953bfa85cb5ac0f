"""Finds the problems that several gates share, so that a report can print each one once."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec.structs import replace

from pytest_detgate.result import GateResult, RaisedCheck, SpecResult


def checks_on(spec: SpecResult, gate: GateResult) -> list[RaisedCheck]:
    """Gives the sanity checks that stopped the gate, or that may explain its failure."""
    text = gate.message if gate.outcome == "error" else gate.advice
    return [check for check in spec.sanity if not check.is_accepted and check.message in text]


def problems_of(spec: SpecResult, gate: GateResult) -> list[str]:
    """Gives the messages that other gates may have too: its sanity checks, or else its error."""
    messages = [check.message for check in checks_on(spec, gate)]
    return messages or ([gate.message] if gate.outcome == "error" else [])


def without_repeats(spec: SpecResult, gate: GateResult, shown_at: Mapping[str, str]) -> GateResult:
    """Replaces each message in ``shown_at`` by a pointer to the place that shows it."""
    checks = checks_on(spec, gate)
    if gate.outcome == "error" and not checks and gate.message in shown_at:
        pointer = f"The same error as {shown_at[gate.message]}."
        return replace(gate, message=pointer, mistakes=(), advice=())
    repeated = [check for check in checks if check.message in shown_at]
    if not repeated:
        return gate
    places = dict.fromkeys(f"`{one.check}` (see {shown_at[one.message]})" for one in repeated)
    named = f"the sanity check{'s' * (len(places) > 1)} {' and '.join(places)}"
    if gate.outcome == "error":
        new = [check.message for check in checks if check not in repeated]
        return replace(gate, message="\n\n".join([*new, f"Stopped by {named}."]))
    dropped = {check.message for check in repeated}
    advice = (sentence for sentence in gate.advice if sentence not in dropped)
    return replace(gate, advice=(f"This may be explained by {named}.", *advice))

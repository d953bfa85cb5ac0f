"""The sanity checks look for faults in a model's export, or in the validation set.

A check is a pure function from a ``Subject`` to its doubts. A doubt turns the passing tests that it
affects into errors, and stops an update, unless the spec's ``accept`` overrules the check.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from pytest_detgate.core.boxes import Mask
from pytest_detgate.core.wording import printable
from pytest_detgate.metrics.comparison import Comparison
from pytest_detgate.result import RaisedCheck
from pytest_detgate.sanity.completeness import shrunk, weak
from pytest_detgate.sanity.copies import leak, repeats
from pytest_detgate.sanity.doubt import Doubt, GateInput, Subject
from pytest_detgate.sanity.gaps import gaps
from pytest_detgate.sanity.misread import misread
from pytest_detgate.sanity.scores import cut
from pytest_detgate.spec.root import Spec
from pytest_detgate.spec.section import REASON_PLACEHOLDER

# `weak` comes last. If another check is raised, that one explains why the baseline is weak.
CHECKS: Sequence[Callable[[Subject], Iterator[Doubt]]] = (
    shrunk, gaps, cut, leak, repeats, misread, weak,
)  # fmt: skip


class Objection(Struct, frozen=True):
    """A sanity check that was raised and not accepted, with the limits that it affects."""

    message: str
    bears_on: Callable[[GateInput], bool]
    refuses_update: bool


def run_sanity_checks(
    spec: Spec,
    runs: Comparison,
    gates: Sequence[GateInput],
    is_new: Mask | None = None,
    is_update: bool = False,
) -> tuple[list[RaisedCheck], list[Objection]]:
    """Gives every check that is raised, and an objection for each that is not accepted.

    ``is_new`` flags each image that the stored baseline lacks.
    """
    # A waiver accepts a mistake of the model. It must not hide a fault in the export.
    candidate, baseline = runs.candidate.unwaived, runs.baseline and runs.baseline.unwaived
    judging = [gate for gate in gates if gate.uses_detections]
    subjects = [Subject(spec, candidate, baseline, judging, False, is_update, is_new)]
    if baseline and (comparing := [gate for gate in gates if gate.uses_baseline]):
        subjects.append(Subject(spec, baseline, candidate, comparing, True, is_update))
    raised, objections = [], list[Objection]()
    # A model with no detection at all is an error already.
    for subject in (one for one in subjects if not one.run.has_no_detections):
        before = len(objections)
        for check in CHECKS if subject.gates else [shrunk]:
            for doubt in check(
                _unaffected(subject, objections[before:]) if check is weak else subject
            ):
                name, reason = check.__name__, spec.accept.reasons.get(check.__name__)
                message = _message(name, subject, doubt, is_accepted=bool(reason))
                raised.append(RaisedCheck(name, subject.run.name, message, bool(reason)))
                if not reason:
                    objections.append(_objection(subject, doubt, message))
    return raised, objections


def _unaffected(subject: Subject, objections: Sequence[Objection]) -> Subject:
    """Keeps only the limits that none of the objections affects."""
    gates = [gate for gate in subject.gates if not any(one.bears_on(gate) for one in objections)]
    return replace(subject, gates=gates)


def _message(name: str, subject: Subject, doubt: Doubt, is_accepted: bool) -> str:
    run = subject.run
    headline = f"{name}: {run.name} ({printable(run.output.origin.description)}) {doubt.finding}."
    if is_accepted:
        return headline
    if subject.is_being_replaced and not doubt.is_about_the_set:
        return f"{headline}\n{doubt.details}\nThis does not stop an update, which replaces it."
    overruling = (
        "Until this is corrected, the affected tests cannot pass. If the data is right, add this "
        f"to {printable(subject.spec.path.name)}:  accept: {{{name}: {REASON_PLACEHOLDER}}}"
    )
    return "\n".join(filter(None, (headline, doubt.details, doubt.remedy, overruling)))


def _objection(subject: Subject, doubt: Doubt, message: str) -> Objection:
    if doubt.is_about_the_set:
        return Objection(message, lambda gate: True, refuses_update=True)
    stopped = frozenset(filter(doubt.bears_on, subject.gates))
    return Objection(message, stopped.__contains__, refuses_update=not subject.is_baseline)

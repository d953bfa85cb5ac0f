"""``--detgate-update``: stores the candidate as the baseline, unless the spec rejects it."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

from pytest_detgate.errors import DataError, Place, counted
from pytest_detgate.evaluation.summary import cells_of
from pytest_detgate.gates.checks import Check
from pytest_detgate.gates.comparison import Comparison, Model
from pytest_detgate.gates.judging import judge
from pytest_detgate.gates.verdict import Verdict
from pytest_detgate.sources.stored import stored_path, write_stored
from pytest_detgate.spec import Spec

ACCEPTED = "accepted by --detgate-update"


@dataclass(frozen=True)
class Update:
    status: Literal["written", "unchanged", "refused"] | None
    note: str
    verdicts: dict[Check, Verdict]


def nothing_to_store(spec: Spec) -> str | None:
    if spec.baseline:
        return f"{spec.at('baseline')}: no baseline was stored, as this spec names a live one."
    if not spec.compares_with_baseline and not stored_path(spec).exists():
        return "No baseline was stored, as no gate compares with one, as max_new_misses would."
    return None


def refusal(spec: Spec, reason: str) -> str:
    return f"{Place(stored_path(spec))} was not updated: {reason}"


def update_baseline(spec: Spec, comparison: Comparison, verdicts: dict[Check, Verdict]) -> Update:
    twins = [twin for twin in spec.path.parent.iterdir() if _shares_a_baseline(spec, twin)]
    if twins:
        reason = f"{Place(twins[0])} would use the same file. Rename one of the specs."
        return Update("refused", refusal(spec, reason), verdicts)
    # As the next run will see it. This shows the errors that are not the old baseline's fault.
    afterwards = judge(replace(comparison, baseline=comparison.candidate))
    obstacles = [
        check
        for check, verdict in afterwards.items()
        if verdict.outcome(check) == "error"
        or (verdict.outcome(check) == "failed" and not check.key.needs_baseline)
    ]
    if obstacles:
        others = f" and {counted(len(obstacles) - 1, 'other gate')}" if obstacles[1:] else ""
        return Update(
            "refused", refusal(spec, f"{obstacles[0].id}{others} did not pass."), verdicts
        )
    try:
        changed = _write(spec, comparison.candidate)
    except DataError as error:
        unstored = Verdict("error", str(error))
        failed = {check: unstored for check in verdicts if check.key.needs_baseline}
        return Update("refused", str(error), verdicts | failed)
    accepted = {
        check: _accept(verdict, afterwards[check])
        for check, verdict in verdicts.items()
        if check.key.needs_baseline
    }
    note = f"{Place(stored_path(spec))} {'was written. Commit it' if changed else 'is unchanged'}."
    return Update("written" if changed else "unchanged", note, verdicts | accepted)


def _shares_a_baseline(spec: Spec, other: Path) -> bool:
    return other.suffix in (".yaml", ".yml") and other.stem == spec.path.stem and other != spec.path


def _accept(before: Verdict, afterwards: Verdict) -> Verdict:
    verdict = before if before.status in ("held", "breached") else afterwards
    if verdict.status == "empty":
        return verdict
    remark = ACCEPTED if verdict.status == "breached" else verdict.remark
    return replace(verdict, status="accepted", remark=remark)


def _write(spec: Spec, model: Model) -> bool:
    counts: dict[str, dict[str, dict[str, int]]] = {}
    for cell in cells_of([model.meter], None):
        counts.setdefault(cell.class_name, {})[cell.size] = asdict(cell.candidate)
    compares_curves = any(
        limit.key.change and limit.key.metric.is_curve
        for gate in spec.gates
        for limit in gate.limits
    )
    return write_stored(
        stored_path(spec),
        model.meter.outcomes.validation_set,
        model.detections,
        spec.min_score,
        counts,
        all_scores=compares_curves,
    )

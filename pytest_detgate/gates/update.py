"""``--detgate-update``: stores the candidate as the baseline, unless the spec rejects it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from pytest_detgate.baseline.read import stored_path
from pytest_detgate.baseline.write import write_stored
from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.core.wording import counted
from pytest_detgate.gates.checks import Check
from pytest_detgate.gates.comparison import Comparison, Model
from pytest_detgate.gates.guards import Guards
from pytest_detgate.gates.judging import judge
from pytest_detgate.gates.summary import cells_of
from pytest_detgate.gates.verdict import Verdict
from pytest_detgate.spec.root import Spec

ACCEPTED = "accepted by --detgate-update"


class Update(Struct, frozen=True):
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
    from pytest_detgate.sanity.repeats import doubled_export

    twins = [twin for twin in spec.path.parent.iterdir() if _shares_a_baseline(spec, twin)]
    if twins:
        reason = f"{Place(twins[0])} would use the same file. Rename one of the specs."
        return Update("refused", refusal(spec, reason), verdicts)
    model = comparison.candidate
    if doubled := doubled_export(model.meter.outcomes, model.detections):
        return Update(
            "refused", refusal(spec, f"these rows would flatter later models. {doubled}"), verdicts
        )
    # As the next run will see it. This shows the errors that are not the old baseline's fault.
    afterwards = judge(Guards(replace(comparison, baseline=model, selected=())))
    obstacles = [
        check
        for check, verdict in afterwards.items()
        if verdict.outcome(check) == "error"
        or (verdict.outcome(check) == "failed" and not check.key.needs_baseline)
    ]
    if obstacles:
        others = f" and {counted(len(obstacles) - 1, 'other gate')}" if obstacles[1:] else ""
        reason = refusal(spec, f"{obstacles[0].id}{others} did not pass.")
        return Update(
            "refused", reason, verdicts | {check: afterwards[check] for check in obstacles}
        )
    had_one = stored_path(spec).exists()
    try:
        changed = _write(spec, model)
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
    uncompared = [verdicts[check] for check in accepted if verdicts[check].status == "error"]
    if uncompared and had_one:
        note += f" It could not be compared with the old one: {uncompared[0].message}"
    return Update("written" if changed else "unchanged", note, verdicts | accepted)


def _shares_a_baseline(spec: Spec, other: Path) -> bool:
    return other.suffix in (".yaml", ".yml") and other.stem == spec.path.stem and other != spec.path


def _accept(before: Verdict, afterwards: Verdict) -> Verdict:
    if afterwards.status == "empty" and before.status != "breached":
        return afterwards
    if before.status not in ("held", "breached"):
        return replace(afterwards, status="accepted", message="this model is now the baseline")
    remark = ACCEPTED if before.status == "breached" else before.remark
    return replace(before, status="accepted", remark=remark)


def _write(spec: Spec, model: Model) -> bool:
    counts: dict[str, dict[str, dict[str, int]]] = {}
    for cell in cells_of([model.meter], None):
        counts.setdefault(cell.class_name, {})[cell.size] = asdict(cell.candidate)
    compares_curves = any(
        limit.key.change and limit.key.metric.is_curve
        for gate in spec.gates
        for limit in gate.limits
    )
    min_score = spec.min_score
    if isinstance(min_score, Mapping):  # By label too, since a label may move to another class.
        min_score = {
            label: score for name, score in min_score.items() for label in spec.labels_of(name)
        }
    return write_stored(
        stored_path(spec),
        model.meter.outcomes.dataset,
        model.detections,
        min_score,
        counts,
        all_scores=compares_curves,
    )

"""``--detgate-update`` stores the candidate as the baseline, unless the spec rejects it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from pytest_detgate.baseline import stored_path
from pytest_detgate.baseline.write import write_stored
from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.core.wording import counted
from pytest_detgate.gates.checks import Verdict
from pytest_detgate.gates.judge import Verdicts, judge_all, withhold_passes
from pytest_detgate.metrics.comparison import Comparison
from pytest_detgate.model_run import ModelRun
from pytest_detgate.sanity import Objection
from pytest_detgate.spec.root import Spec

ACCEPTED = "accepted by --detgate-update"


class Update(Struct, frozen=True):
    """The result of an update, with a sentence for the user and the verdicts after it."""

    status: Literal["written", "unchanged", "refused"]
    note: str
    verdicts: Verdicts


def nothing_to_store(spec: Spec) -> str | None:
    """Says why an update does not apply to this spec, if it does not."""
    if spec.baseline:
        return f"{spec.at('baseline')}: no baseline was stored, because this spec has `baseline`."
    if not spec.compares_with_baseline and not stored_path(spec).exists():
        return (
            "No baseline was stored, because no gate compares with one. Add a limit such as "
            "`max_new_misses: 0`."
        )
    return None


def refusal(spec: Spec, reason: str) -> str:
    return f"{Place(stored_path(spec))} was not updated: {reason}"


def update_baseline(
    spec: Spec, candidate: ModelRun, verdicts: Verdicts, objections: Sequence[Objection]
) -> Update:
    """Stores the candidate if it would pass as its own baseline."""
    twins = [twin for twin in spec.path.parent.iterdir() if _shares_a_baseline(spec, twin)]
    if twins:
        reason = f"{Place(twins[0])} would use the same file. Rename one of the specs."
        return Update("refused", refusal(spec, reason), verdicts)
    # This is what the next run will see. Its errors cannot come from the old baseline.
    runs = Comparison(candidate, candidate)
    objections = [objection for objection in objections if objection.refuses_update]
    afterwards = withhold_passes(judge_all(list(verdicts), runs), runs, objections)
    obstacles = [
        check
        for check, verdict in afterwards.items()
        if verdict.outcome(check) == "error"
        or (verdict.outcome(check) == "failed" and not check.key.needs_baseline)
    ]
    if obstacles or objections:
        others = f" and {counted(len(obstacles) - 1, 'other gate')}" if obstacles[1:] else ""
        reason = (
            "a sanity check was raised."
            if objections
            else f"{obstacles[0].id}{others} did not pass."
        )
        unchanged = verdicts | {
            check: afterwards[check]
            for check in obstacles
            if verdicts[check].outcome(check) != "failed"
        }
        return Update("refused", refusal(spec, reason), unchanged)
    had_one = stored_path(spec).exists()
    try:
        changed = write_stored(spec, candidate)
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
        note += f" It could not be compared with the old one: {_cause(uncompared[0].message)}"
    return Update("written" if changed else "unchanged", note, verdicts | accepted)


def _cause(error: str) -> str:
    """Gives an error's first line, without the sentences that advise the update which just ran."""
    sentences = re.split(r"(?<=\.) (?=[A-Z])", error.splitlines()[0])
    return " ".join(sentence for sentence in sentences if "--detgate-update" not in sentence)


def _shares_a_baseline(spec: Spec, other: Path) -> bool:
    return other.suffix in (".yaml", ".yml") and other.stem == spec.path.stem and other != spec.path


def _accept(before: Verdict, afterwards: Verdict) -> Verdict:
    if afterwards.status == "empty" and before.status != "breached":
        return afterwards
    if before.status not in ("held", "breached"):
        return replace(afterwards, status="accepted", message="this model is now the baseline")
    remark = ACCEPTED if before.status == "breached" else before.remark
    return replace(before, status="accepted", remark=remark)

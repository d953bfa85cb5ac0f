"""Adds the limits on targets and alarms to a first spec, wherever the set can measure them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction

from pytest_detgate.cli.init.draft import Draft
from pytest_detgate.cli.init.limits import DraftGate, Line, rounded_up, with_slack
from pytest_detgate.cli.init.remedies import in_flags, without_places
from pytest_detgate.core.wording import counted
from pytest_detgate.gates.checks import Verdict
from pytest_detgate.gates.judge import judge_all
from pytest_detgate.metrics import METRICS
from pytest_detgate.metrics.comparison import Comparison
from pytest_detgate.metrics.video.timeline import Timeline
from pytest_detgate.model_run import ModelRun, Scope
from pytest_detgate.pipeline import make_plan
from pytest_detgate.spec.section import ALL

_GATED = ("missed_targets", "time_to_detect", "dropout", "false_alarms_per_hour")
# Any model meets these limits. Judging them gives each value, or the reason why there is none.
_PROBES = {
    f"max_{name}": "999999999h" if METRICS[name].unit == "time" else "999999999"
    for name in (*_GATED, "targets", "false_alarms")
}


def with_video_limits(draft: Draft, run: ModelRun, gates: Sequence[DraftGate]) -> list[DraftGate]:
    """Gives the gates with video limits for all classes, and for each if there are several."""
    gates = list(gates)
    whole: dict[str, DraftGate] = {}
    for gate in gates[: None if len(run.dataset.classes) > 1 else 1]:
        if gate.scope and (name := gate.scope["class"]) not in whole:
            scope = {key: value for key, value in gate.scope.items() if key != "size"}
            whole[name] = gate if scope == gate.scope else DraftGate(scope, [])
    runs, slack = Comparison(run), draft.flags.slack
    today, timeline = _probe(draft, runs, list(whole.values())), runs.footage.timeline
    for name, gate in whole.items():
        is_new = not gate.lines
        values = _values(today[name])
        gate.lines.extend(_limits_on_targets(values, slack, timeline))
        if "false_alarms_per_hour" in values:
            hours = timeline.hours_of(run.images_per_unit(Scope()))
            gate.lines.append(_limit_on_alarms(int(values["false_alarms"]), hours, slack))
        if is_new and any(line.key for line in gate.lines):
            gates.append(gate)
    if left_out := list(_left_out(today[ALL], has_truths=bool(run.truths.counted.any()))):
        whole[ALL].lines.extend(Line(comment=without_places(text)) for text in left_out)
        draft.notes += [in_flags(text, "truth") for text in left_out]
        draft.notes.append("To get those limits, delete the spec and run init with these changes.")
    return gates


def _probe(
    draft: Draft, runs: Comparison, gates: Sequence[DraftGate]
) -> dict[str, dict[str, Verdict]]:
    """Gives the verdict on each video metric, by class and then by the metric's name."""
    spec = draft.spec(gates=[gate.as_written() | _PROBES for gate in gates])
    verdicts: dict[str, dict[str, Verdict]] = defaultdict(dict)
    for check, verdict in judge_all(make_plan(spec, draft.loader, "").checks, runs).items():
        verdicts[check.class_name or ALL][check.key.metric.name] = verdict
    return verdicts


def _values(verdicts: Mapping[str, Verdict]) -> dict[str, Fraction]:
    """Gives the value of each metric on which a limit can hold."""
    return {
        name: Fraction(verdict.value)
        for name, verdict in verdicts.items()
        if verdict.status == "held" and verdict.value is not None
    }


def _limits_on_targets(
    today: Mapping[str, Fraction], slack: Fraction, timeline: Timeline
) -> Iterator[Line]:
    if "missed_targets" not in today:
        return
    missed, targets = int(today["missed_targets"]), int(today["targets"])
    if missed == targets:
        yield Line(comment=f"No limit on targets: the model finds 0 of {targets:,}.")
        return
    # Missing a whole target is serious, so this slack is rounded down.
    most = min(math.floor(missed * (1 + slack)), targets - 1)
    comment = f"today {missed:,} " * bool(slack) + f"of {counted(targets, 'target')}"
    yield Line("max_missed_targets", str(most), comment)
    if missed and "dropout" in today:
        yield Line(comment="No limit on the time to detect: a missed target would always fail it.")
    for name in filter(today.__contains__, ("time_to_detect", "dropout")):
        frames = list(filter(None, timeline.durations))
        seconds = max(today[name] * (1 + slack), today[name] + max(frames) * bool(slack))
        limit, now = (rounded_up(time, min(frames), decimals=3) for time in (seconds, today[name]))
        yield Line(f"max_{name}", f"{limit}s", f"today {now}s" * bool(slack))


def _limit_on_alarms(alarms: int, hours: Fraction, slack: Fraction) -> Line:
    limit = rounded_up(with_slack(alarms, slack) / hours, step=1 / hours)
    comment = "today " * bool(slack) + f"{counted(alarms, 'alarm')} in all"
    return Line("max_false_alarms_per_hour", limit, comment)


def _left_out(verdicts: Mapping[str, Verdict], has_truths: bool) -> Iterator[str]:
    """Says which limits the set cannot measure, with the reason and the remedy."""
    labels = defaultdict(list)
    for name in _GATED:
        if verdicts[name].status == "error" and (has_truths or not METRICS[name].needs_truths):
            labels[verdicts[name].message].append(METRICS[name].label)
    for reason, (*others, last) in labels.items():
        yield f"No limit on {', '.join(others)}{' or ' * bool(others)}{last}: {reason}"

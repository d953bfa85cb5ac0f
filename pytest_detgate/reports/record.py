"""Describes what was judged and what was left out, in the same lines for every report."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from pytest_detgate.core.wording import counted, printable, score_text
from pytest_detgate.result import ModelRecord, RunResult, SpecResult, WaiverRecord

_MOST_NAMED = 8
_COMMIT_LENGTH = 12


def record_rows(spec: SpecResult) -> list[tuple[str, str]]:
    """Gives a label and one line for each model, the set, the waivers and each ``accept``."""
    record, rows = spec.record, list[tuple[str, str]]()
    if record:
        rows += [(model.name, _model_text(model, record.images)) for model in record.models]
        size = f"{counted(record.images, 'image')}, {counted(record.truths, 'truth')}"
        left_out = _by_reason("not counted", record.not_counted)
        rows.append(("set", f"fingerprint {spec.fingerprint}; {size}{left_out}"))
        rows += _waiver_rows(record.waivers) if record.waivers else ()
    for check, reason in spec.accept.items():
        findings = [one.message.partition(": ")[2] for one in spec.sanity if one.check == check]
        state = f"raised: {' '.join(findings)}" if findings else "not raised"
        rows.append((f"accept {check}", f'"{reason}"; {state if record else "not checked"}'))
    return [(label, printable(text)) for label, text in rows]


def _waiver_rows(record: WaiverRecord) -> Iterator[tuple[str, str]]:
    misses = counted(record.misses, "miss", "misses")
    waived = f"{misses} and {counted(record.false_positives, 'false positive')} waived"
    in_force = f"{counted(record.waivers, 'waiver')} in force"
    yield "waivers", f"{record.source}, hash {record.digest}; {in_force}, {waived}"
    for label, lines in (("expired", record.expired), ("no longer needed", record.unneeded)):
        if lines:
            at = f"line{'s' * (len(lines) > 1)} {_some_of(list(map(str, lines)))}"
            yield label, f"{counted(len(lines), 'waiver')}: {record.source}, {at}"


def _model_text(model: ModelRecord, images: int) -> str:
    identity = [model.source, f"hash {model.digest}" if model.digest else "no hash"]
    if isinstance(model.min_score, dict):
        scores = [f"{name} {score_text(score)}" for name, score in model.min_score.items()]
        identity.append(f"min_score by class ({_some_of(scores)})")
    elif model.min_score is not None:
        identity.append(f"min_score {score_text(model.min_score)}")
    if model.from_cache is not None:
        identity.append(f"{model.from_cache:,} of {counted(images, 'result')} from the cache")
    counts = counted(model.detections, "detection")
    if model.images_without_rows is not None:
        counts += f", {counted(model.images_without_rows, 'image')} with no output"
    return f"{', '.join(identity)}; {counts}{_by_reason('dropped', model.dropped)}"


def _by_reason(title: str, counts: Mapping[str, int]) -> str:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts.items())
    return f"; {title}: {reasons}" if counts else ""


def run_text(run: RunResult) -> str:
    """Says when the run began, and at which commit. It is empty if the time is not known."""
    if not run.time:
        return ""
    commit = f", git commit {run.commit[:_COMMIT_LENGTH]}" if run.commit else ""
    changes = " with uncommitted changes" if run.has_uncommitted_changes else ""
    return f"Run at {run.time.replace('T', ' ').replace('Z', ' UTC')}{commit}{changes}"


def left_out_lines(run: RunResult) -> Iterator[str]:
    """Yields a line for each spec with gates that did not run."""
    for spec in run.specs:
        if spec.deselected:
            names = [gate.removeprefix(f"{spec.path}::") for gate in spec.deselected]
            share = f"{len(names):,} of {counted(len(names) + len(spec.gates), 'gate')}"
            yield printable(f"{spec.path}: {share} did not run: {_some_of(names)}")
    for spec in run.deselected_specs:
        gates = counted(len(spec.deselected), "gate")
        yield printable(f"{spec.path}: the whole spec did not run ({gates})")


def _some_of(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if names[_MOST_NAMED:] else ""
    return ", ".join(names[:_MOST_NAMED]) + more

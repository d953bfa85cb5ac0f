"""Makes the table of counts that every report shows, and the text of the rules in use."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any

import numpy as np

from pytest_detgate.core.dataset import Dataset
from pytest_detgate.core.errors import DataError
from pytest_detgate.core.wording import counted, printable, score_text
from pytest_detgate.gates.checks import Check
from pytest_detgate.metrics import METRICS
from pytest_detgate.metrics.comparison import Comparison
from pytest_detgate.metrics.curves import interpolation_of
from pytest_detgate.metrics.metric import Options, VideoRules
from pytest_detgate.model_run import WHOLE_SET, ModelRun, Scope
from pytest_detgate.result import Cell, Summary, Tally, VideoSummary, VideoTally
from pytest_detgate.spec.root import Spec
from pytest_detgate.spec.scopes import CriteriaKeys, Size
from pytest_detgate.spec.section import ALL


def summarise(spec: Spec, runs: Comparison) -> Summary:
    """Counts the candidate's outcomes, and the baseline's if there is one, in every cell."""
    models = [one.candidate for one in runs.each]
    cells = [cell for name in (None, *runs.dataset.slices) for cell in _cells(models, name)]
    totals = [Tally(*run.total(Scope())[:3]) for run in models]
    means = [one.measure(METRICS["miss_rate"], WHOLE_SET, Options("cells")) for one in runs.each]
    new_mean, *old_mean = (None if mean.value is None else float(mean.value) for mean in means)
    return Summary(
        images=len(runs.dataset.images),
        rules=rules_text(spec, runs.candidate),
        cells=tuple(cells),
        total=Cell(ALL, ALL, ALL, *totals),
        mean_miss_rate=new_mean,
        baseline_mean_miss_rate=old_mean[0] if old_mean else None,
        video=_video_summary(spec, runs),
    )


def is_about_video(spec: Spec, dataset: Dataset) -> bool:
    """Says whether to report on video. Without a rate or a video gate, videos only group images."""
    return dataset.images.video is not None and (spec.has_video_metrics or any(dataset.images.fps))


def _video_summary(spec: Spec, runs: Comparison) -> VideoSummary | None:
    images, run, rules = runs.dataset.images, runs.candidate, spec.video_rules
    if not is_about_video(spec, runs.dataset):
        return None

    def value(one: Comparison, name: str) -> Any:
        metric, options = METRICS[name], Options(video=rules)
        with suppress(DataError):  # The gates on this metric, if any, say why.
            if not metric.lack(one, WHOLE_SET, options):
                measured = one.measure(metric, WHOLE_SET, options).value or 0
                return int(measured) if metric.unit == "count" else float(measured)
        return None

    timeline, targets = runs.footage.timeline, value(runs, "targets")
    hours = timeline.hours_of(run.images_per_unit(WHOLE_SET))
    return VideoSummary(
        len(images.video_names),
        float(hours) if all(timeline.durations) else None,
        targets,
        0 if targets is None else runs.footage.targets(run, WHOLE_SET, rules).too_short,
        ", ".join(_video_rules(rules)),
        *(
            VideoTally(*(value(one, name) for name in VideoTally.__struct_fields__))
            for one in runs.each
        ),
    )


def _video_rules(rules: VideoRules, for_alarms: bool = True) -> list[str]:
    alarms = [f"realarm {float(rules.realarm):g} s", f"radius {rules.radius:g} px"]
    return [f"confirm {rules.hits} of {rules.window}", *alarms * for_alarms]


def _cells(models: list[ModelRun], slice_name: str | None) -> list[Cell]:
    """Gives every cell of the whole set, or the cells of a slice that hold anything."""
    classes, sizes = models[0].dataset.classes, list(models[0].rules.sizes) or [ALL]
    by_size = [
        [
            run.per_class(Scope(None, None if size == ALL else size, slice_name))[:3]
            for run in models
        ]
        for size in sizes
    ]
    table = np.array(by_size).transpose(3, 0, 1, 2)  # The axes are class, size, model and count.
    shown = table.any(axis=(2, 3)) | (slice_name is None)
    return [
        Cell(classes[class_id], sizes[size], slice_name or ALL, *(Tally(*own) for own in tallies))
        for (class_id, size), tallies in zip(
            np.argwhere(shown).tolist(), table[shown].tolist(), strict=True
        )
    ]


def rules_text(spec: Spec, run: ModelRun, check: Check | None = None) -> str:
    """Describes the rules that are used for one check, or for the whole spec."""
    class_id = check.scope_in(run.dataset).class_id if check else None
    size = check.size if check else None
    is_curve = check is not None and check.key.metric.needs_all_scores
    rules = ["every score" if is_curve else _min_score_text(run, class_id)]
    if check and check.gate.iou:
        thresholds = check.gate.iou
        several = f"{thresholds[0]:g} to {thresholds[-1]:g} in {len(thresholds)} steps"
        rules.append(f"IoU >= {several if len(thresholds) > 1 else thresholds[0]}")
    else:
        rules.append(_criteria_text(spec.match.sizes.get(size or "", spec.match)))
        rules += [
            f"{printable(name)} truths: {_criteria_text(criteria)}"
            for name, criteria in spec.match.sizes.items()
            if size is None
        ]
    if spec.match.protocol != "size-split":
        rules.append(f"{spec.match.protocol} protocol")
    if check and check.key.metric.accepts("interpolation"):
        rules.append(f"{interpolation_of(run, check.gate.options)} interpolation")
    if check and check.key.metric.needs_video:
        rules += _video_rules(spec.video_rules, check.key.metric.about_false_positives)
    sizes = [size] if size else [] if check else list(spec.sizes)[:-1]
    rules += [f"{printable(name)}: {_size_text(spec.sizes, name)}" for name in sizes]
    if check and check.slice:
        images = counted(run.total(Scope(slice=check.slice)).images, "image")
        rules.append(f"{printable(check.slice)}: {images}")
    return ", ".join(rules)


def _min_score_text(run: ModelRun, class_id: int | None) -> str:
    scores = run.min_scores
    if run.detections.score is None or not len(scores):
        return "no scores"
    low, high = (scores.min(), scores.max()) if class_id is None else (scores[class_id],) * 2
    if low != high:
        return f"score >= {score_text(low)} to {score_text(high)} by class"
    return f"score >= {score_text(low)}" if math.isfinite(low) else "every score"


def _criteria_text(criteria: CriteriaKeys) -> str:
    wordings = {
        "IoU >= {:g}": criteria.iou,
        "centre within {:g} px": criteria.center_distance,
        "NWD >= {:g}": criteria.nwd,
    }
    stated = [text.format(bound) for text, bound in wordings.items() if bound is not None]
    return " or ".join(stated) or "IoU >= 0.5"


def _size_text(sizes: dict[str, Size], name: str) -> str:
    size = sizes[name]
    wordings = {
        "longer side <= {:g} px": size.max_side,
        "area <= {:g} px": size.max_area,
        "width <= {:g} px": size.max_width,
        "height <= {:g} px": size.max_height,
    }
    bounds = [text.format(bound) for text, bound in wordings.items() if bound]
    position = list(sizes).index(name)
    above = [f"above {printable(list(sizes)[position - 1])}"] if position else []
    return " and ".join(above + bounds) or "every box"

"""The metrics that a limit can name. A new metric is one more definition here."""

from __future__ import annotations

from pytest_detgate.metrics import curves
from pytest_detgate.metrics.curves import CurveMetric
from pytest_detgate.metrics.in_time import FalseAlarms, NewMissedTargets, TargetCount, TargetTime
from pytest_detgate.metrics.metric import Metric
from pytest_detgate.metrics.new_mistakes import NewFalsePositives, NewMisses
from pytest_detgate.metrics.ratios import RatioMetric

# fmt: off
_DEFINITIONS = (
    RatioMetric(
        name="truths", label="truths", unit="count", better="neither",
        formula=lambda counts: (counts.truths, 1),
        detecting_less_improves=False, can_change=False,
    ),
    RatioMetric(
        name="detections", label="detections", unit="count", better="neither",
        formula=lambda counts: (counts.detections, 1),
        detecting_less_improves=True,
    ),
    RatioMetric(
        name="true_positives", label="true positives", unit="count", better="higher",
        formula=lambda counts: (counts.hits, 1),
        detecting_less_improves=False, about_misses=True, chart_axis="miss rate",
    ),
    RatioMetric(
        name="false_positives", label="false positives", unit="count", better="lower",
        formula=lambda counts: (counts.false_positives, 1),
        detecting_less_improves=True, about_false_positives=True, chart_axis="fppi",
    ),
    RatioMetric(
        name="misses", label="misses", unit="count", better="lower",
        formula=lambda counts: (counts.misses, 1),
        detecting_less_improves=False, about_misses=True, chart_axis="miss rate",
    ),
    RatioMetric(
        name="miss_rate", label="miss rate", unit="rate", better="lower",
        formula=lambda counts: (counts.misses, counts.truths), is_proportion=True,
        detecting_less_improves=False, about_misses=True, chart_axis="miss rate",
    ),
    RatioMetric(
        name="recall", label="recall", unit="rate", better="higher",
        formula=lambda counts: (counts.hits, counts.truths), is_proportion=True,
        detecting_less_improves=False, about_misses=True, chart_axis="miss rate",
    ),
    RatioMetric(
        name="precision", label="precision", unit="rate", better="higher",
        formula=lambda counts: (counts.hits, counts.detections), is_proportion=True,
        detecting_less_improves=True, about_false_positives=True,
    ),
    RatioMetric(
        name="false_alarm_rate", label="false alarm rate", unit="rate", better="lower",
        formula=lambda counts: (counts.false_positives, counts.detections), is_proportion=True,
        detecting_less_improves=True, about_false_positives=True,
    ),
    RatioMetric(
        name="f1", label="F1", unit="rate", better="higher",
        formula=lambda counts: (2 * counts.hits, counts.truths + counts.detections),
        detecting_less_improves=False, about_misses=True, about_false_positives=True,
    ),
    RatioMetric(
        name="accuracy", label="accuracy", unit="rate", better="higher",
        formula=lambda counts: (counts.hits, counts.truths + counts.false_positives),
        is_proportion=True,
        detecting_less_improves=False, about_misses=True, about_false_positives=True,
    ),
    RatioMetric(
        name="fppi", label="false positives per image", unit="number", better="lower",
        formula=lambda counts: (counts.false_positives, counts.images),
        detecting_less_improves=True, about_false_positives=True, chart_axis="fppi",
    ),
    RatioMetric(
        name="false_positive_rate", label="false positive rate", unit="rate", better="lower",
        formula=lambda counts: (counts.alarmed_images, counts.empty_images),
        is_proportion=True, is_over_images=True,
        detecting_less_improves=True, about_false_positives=True,
    ),
    CurveMetric(
        name="ap", label="AP", unit="rate", better="higher",
        formula=lambda hits, false, total, options: curves.average_precision(
            hits, false, total.truths, options.interpolation
        ),
        takes=("interpolation", "iou"), is_mean_over_classes=True, splits_ties=True,
        detecting_less_improves=False, about_misses=True, about_false_positives=True,
    ),
    CurveMetric(
        name="lamr", label="log-average miss rate", unit="rate", better="lower",
        formula=lambda hits, false, total, _: curves.log_average_miss_rate(
            hits, false, total.truths, total.images
        ),
        detecting_less_improves=False, about_misses=True, about_false_positives=True,
    ),
    CurveMetric(
        name="miss_rate_at_fppi", label="miss rate at FPPI", unit="rate", better="lower",
        formula=lambda hits, false, total, options: curves.miss_rate_at_fppi(
            hits, false, total.truths, total.images, options.fppi or 0
        ),
        requires=("fppi",),
        detecting_less_improves=False, about_misses=True, about_false_positives=True,
    ),
    NewMisses(
        name="new_misses", label="new misses", unit="count", better="lower",
        detecting_less_improves=False, about_misses=True, can_change=False,
    ),
    NewFalsePositives(
        name="new_false_positives", label="new false positives", unit="count", better="lower",
        detecting_less_improves=True, about_false_positives=True, can_change=False,
    ),
    TargetCount(
        name="targets", label="targets", unit="count", better="neither",
        detecting_less_improves=False, can_change=False,
    ),
    TargetCount(
        name="missed_targets", label="missed targets", unit="count", better="lower",
        detecting_less_improves=False, about_misses=True,
    ),
    TargetCount(
        name="missed_target_rate", label="missed target rate", unit="rate", better="lower",
        is_proportion=True,
        detecting_less_improves=False, about_misses=True,
    ),
    NewMissedTargets(
        name="new_missed_targets", label="new missed targets", unit="count", better="lower",
        detecting_less_improves=False, about_misses=True, can_change=False,
    ),
    TargetTime(
        name="time_to_detect", label="time to detect", unit="time", better="lower",
        frames=lambda targets: targets.wait, starts=lambda targets: targets.starts,
        span_word="not yet confirmed", takes=("percentile",),
        detecting_less_improves=False, about_misses=True,
    ),
    TargetTime(
        name="dropout", label="dropout", unit="time", better="lower",
        frames=lambda targets: targets.longest_gap, starts=lambda targets: targets.gap_starts,
        span_word="lost", takes=("percentile",),
        detecting_less_improves=False, about_misses=True,
    ),
    FalseAlarms(
        name="false_alarms", label="false alarms", unit="count", better="lower",
        detecting_less_improves=True, about_false_positives=True,
    ),
    FalseAlarms(
        name="false_alarms_per_hour", label="false alarms per hour", unit="number", better="lower",
        is_per_hour=True,
        detecting_less_improves=True, about_false_positives=True,
    ),
)
# fmt: on

METRICS: dict[str, Metric] = {metric.name: metric for metric in _DEFINITIONS}

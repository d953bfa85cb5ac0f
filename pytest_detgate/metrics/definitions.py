"""The metrics that a limit can name, and what each means."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from msgspec import Struct


class Counts(NamedTuple):
    """What every count and rate is made of. A field is a number, or an array of them."""

    hits: Any
    misses: Any
    false_positives: Any
    images: Any
    empty_images: Any
    """Images with no truth of the class."""
    alarmed_images: Any
    """Empty images with a false positive."""

    @property
    def truths(self) -> Any:
        return self.hits + self.misses

    @property
    def detections(self) -> Any:
        return self.hits + self.false_positives


class Metric(Struct, frozen=True, eq=False):
    name: str
    label: str
    unit: Literal["count", "rate", "number"]
    better: Literal["lower", "higher", "neither"]
    parts: Callable[[Counts], tuple[Any, Any]] | None = None
    """Numerator and denominator; a count's is 1. None where counts alone do not decide it."""
    about_misses: bool = False
    """Missing more objects makes it worse, so it needs truths to mean anything."""
    about_false_positives: bool = False
    is_proportion: bool = False
    """A number of successes in a number of trials, so that a binomial bound applies."""
    is_curve: bool = False
    is_new: bool = False
    """Counts objects that went wrong since the baseline."""

    @property
    def is_over_images(self) -> bool:
        return self.name == "false_positive_rate"

    @property
    def needs_truths(self) -> bool:
        """F1 and accuracy do not: with false positives alone they are 0."""
        return self.about_misses and (self.is_curve or not self.about_false_positives)

    def parts_of(self, counts: Counts) -> tuple[Any, Any]:
        assert self.parts, f"{self.name} is not made of counts"
        return self.parts(counts)


_MISSES = {"about_misses": True}
_FALSE = {"about_false_positives": True}
_BOTH = _MISSES | _FALSE

# fmt: off
METRICS = {metric.name: metric for metric in (
    Metric("truths", "truths", "count", "neither", lambda c: (c.truths, 1)),
    Metric("detections", "detections", "count", "neither", lambda c: (c.detections, 1)),
    Metric("true_positives", "true positives", "count", "higher", lambda c: (c.hits, 1), **_MISSES),
    Metric("false_positives", "false positives", "count", "lower",
           lambda c: (c.false_positives, 1), **_FALSE),
    Metric("misses", "misses", "count", "lower", lambda c: (c.misses, 1), **_MISSES),
    Metric("miss_rate", "miss rate", "rate", "lower",
           lambda c: (c.misses, c.truths), is_proportion=True, **_MISSES),
    Metric("recall", "recall", "rate", "higher",
           lambda c: (c.hits, c.truths), is_proportion=True, **_MISSES),
    Metric("precision", "precision", "rate", "higher",
           lambda c: (c.hits, c.detections), is_proportion=True, **_FALSE),
    Metric("false_alarm_rate", "false alarm rate", "rate", "lower",
           lambda c: (c.false_positives, c.detections), is_proportion=True, **_FALSE),
    Metric("f1", "F1", "rate", "higher", lambda c: (2 * c.hits, c.truths + c.detections), **_BOTH),
    Metric("accuracy", "accuracy", "rate", "higher",
           lambda c: (c.hits, c.truths + c.false_positives), is_proportion=True, **_BOTH),
    Metric("fppi", "false positives per image", "number", "lower",
           lambda c: (c.false_positives, c.images), **_FALSE),
    Metric("false_positive_rate", "false positive rate", "rate", "lower",
           lambda c: (c.alarmed_images, c.empty_images), is_proportion=True, **_FALSE),
    Metric("ap", "AP", "rate", "higher", None, is_curve=True, **_BOTH),
    Metric("lamr", "log-average miss rate", "rate", "lower", None, is_curve=True, **_BOTH),
    Metric("miss_rate_at_fppi", "miss rate at FPPI", "rate", "lower", None, is_curve=True, **_BOTH),
    Metric("new_misses", "new misses", "count", "lower", None, is_new=True, **_MISSES),
    Metric("new_false_positives", "new false positives", "count", "lower", None,
           is_new=True, **_FALSE),
)}
# fmt: on

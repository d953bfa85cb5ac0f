"""``Metric``: everything that the rest of the package knows about one metric."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from typing import TYPE_CHECKING, ClassVar, Literal

from msgspec import Struct

from pytest_detgate.core.boxes import Floats
from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.model_run import ModelRun, Scope

if TYPE_CHECKING:
    from pytest_detgate.metrics.comparison import Comparison

Value = Fraction | float
"""A value is exact except for curves, so that 4 of 50 is 8% and not slightly more."""

ChangeUnderSwaps = tuple[Callable[[Floats], Floats], int]
"""A function for the permutation test, and its number of units (images or videos).

The function takes rows of 0 and 1 with one column per unit, where 1 makes the two models change
places on that unit. For each row it gives the candidate's value less the baseline's.
"""

NO_VIDEOS = (
    "the set has no videos. Use a format that has them, give a table `video` and `frame` columns, "
    "or name each image's video with `sequence`."
)


class VideoRules(Struct, frozen=True):
    """The spec's keys under `video`. ``hits`` and ``window`` are the M and N of `confirm`."""

    hits: int = 1
    window: int = 1
    realarm: Fraction = Fraction(10)
    radius: float = 16
    place: Place = Place("")


class NotMeasurable(DataError):
    """The set lacks what one metric needs. The gates on other metrics still give verdicts."""

    def __init__(self, rules: VideoRules, reason: str) -> None:
        super().__init__(f"{rules.place}: {reason}")


class Options(Struct, frozen=True):
    """The keys that change how a gate's metrics are measured."""

    average: str | None = None
    interpolation: str | None = None
    iou: tuple[float, ...] = ()
    fppi: float | None = None
    percentile: Fraction | None = None
    video: VideoRules = VideoRules()
    confirmed_by: ModelRun | None = None
    """If it is set, a time covers only the targets that this model confirms."""


class Measurement(Struct, frozen=True):
    """A metric's value in one scope, which is None where it is undefined."""

    value: Value | None
    parts: tuple[int, int] | None = None
    """The numerator and the denominator, unless the value is a mean or comes from a curve."""
    mean_of: int = 0
    """How many cells or images the value is the mean of."""
    basis: str = ""
    """Words that explain the value, such as ``3 in 2 h``."""


class Metric(Struct, frozen=True, kw_only=True, eq=False):
    """The facts about a metric. Each family of metrics is a subclass that measures them."""

    name: str
    label: str
    unit: Literal["count", "rate", "number", "time"]
    better: Literal["lower", "higher", "neither"]
    detecting_less_improves: bool
    """A model could meet a limit on it by detecting less. It has no default, since a wrong False
    would let a model that detects nothing pass."""
    about_misses: bool = False
    """More misses make it worse, so a failure lists them."""
    about_false_positives: bool = False
    """More false positives make it worse, so a failure lists them."""
    is_proportion: bool = False
    """It is a number of successes in a number of trials, so a binomial bound applies."""
    is_per_hour: bool = False
    """It is a number of events in a length of video, so a Poisson bound applies."""
    is_over_images: bool = False
    """It counts the images without a truth, and not boxes."""
    can_change: bool = True
    """It can differ between two models, so it has ``_increase`` and ``_decrease`` limits."""
    takes: tuple[str, ...] = ()
    """The ``Options`` that act on it."""
    requires: tuple[str, ...] = ()
    """The ``Options`` that it cannot do without."""

    needs_all_scores: ClassVar[bool] = False
    needs_baseline: ClassVar[bool] = False
    needs_video: ClassVar[bool] = False

    @property
    def has_bounds(self) -> bool:
        return self.is_proportion or self.is_per_hour

    @property
    def needs_truths(self) -> bool:
        """It means nothing in a scope without truths. F1 does: with false positives it is 0."""
        return self.about_misses and (self.needs_all_scores or not self.about_false_positives)

    def accepts(self, option: str) -> bool:
        return option in self.takes or option in self.requires

    def label_for(self, options: Options) -> str:
        return f"mean {self.label}" if options.average else self.label

    def lack(self, runs: Comparison, scope: Scope, options: Options) -> str | None:
        """Says what the scope lacks, if it has nothing to measure. It may raise NotMeasurable."""
        return "no truths" if self.needs_truths and not runs.candidate.total(scope).truths else None

    def options_for_change(self, runs: Comparison, scope: Scope, options: Options) -> Options:
        """Gives the options with which both models are measured for a limit on the change."""
        return options

    def measure(self, runs: Comparison, scope: Scope, options: Options) -> Measurement:
        """Measures the candidate at its ``min_score``."""
        raise NotImplementedError

    def at_thresholds(
        self, runs: Comparison, scope: Scope, options: Options, thresholds: Floats, most: float
    ) -> Floats:
        """Measures the candidate at each of some rising values of ``min_score``.

        A value is NaN where it is undefined. If exact values are slow to find, a value may be
        inexact, as long as it is on the same side of ``most`` as the exact one.
        """
        raise NotImplementedError

    def parts_per_unit(self, runs: Comparison, scope: Scope, options: Options) -> Floats:
        """Gives a row of numerators and one of denominators, with a column per image or video."""
        raise NotImplementedError

    def change_under_swaps(
        self, runs: Comparison, scope: Scope, options: Options
    ) -> ChangeUnderSwaps:
        """Measures its change image by image, or video by video, for the permutation test."""
        raise NotImplementedError

    def on_chart(
        self, value: float, truths: int, images: int, options: Options
    ) -> tuple[float | None, float | None]:
        """Gives the miss rate and the FPPI at which to draw a limit. None means that any fits."""
        return None, None

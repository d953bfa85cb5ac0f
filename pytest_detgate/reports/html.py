"""Writes the report for ``--detgate-html``, as one file that needs no network.

The page, its style and its script are in ``templates/``. The classes here do the work that is
too much for a template: the filters of the gallery and the geometry of the charts.
"""

from __future__ import annotations

import base64
import hashlib
import math
from collections.abc import Iterable
from functools import cache
from importlib.resources import files

import jinja2

from pytest_detgate.core.wording import counted, format_value
from pytest_detgate.metrics import METRICS
from pytest_detgate.reports import contents, text
from pytest_detgate.result import (
    Bound,
    Curve,
    Exhibit,
    Gallery,
    GateResult,
    Rectangle,
    RunResult,
    SizeBand,
    TradeOff,
)
from pytest_detgate.spec.section import ALL

_MOST_BYTES = 10_000_000
_MOST_ROWS = 2000

_ONLY_NEW, _ONLY_FAILED = "new since the baseline", "in a failed gate"
_FILTERS = ("kind", "class", "size", "slice", "video", "cause", "only")

_MISS_RATE_AXES = (0.02, 0.04, 0.1, 0.2, 0.4, 0.6, 0.8, 1.0)
_LEAST_TICK_GAP = 34
_INSET = 8  # This margin keeps a marker at zero away from the axes.


def render_html(run: RunResult) -> str:
    """Gives the run as one HTML page, with its style, script and pictures inside."""
    return contents.render_to_fit(
        run, lambda shown: _page().render(run=shown), _MOST_ROWS, _MOST_BYTES
    )


@cache
def _page() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pytest_detgate.reports"),
        autoescape=True,
        optimized=False,  # Folding constants takes longer than it saves.
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        name=contents.name_text,
        message=contents.message_text,
        value=format_value,
        number="{:,}".format,
        three_digits=lambda value: f"{float(f'{value:.3g}'):g}",
        counted=counted,
        svg_rectangle=svg_rectangle,
        csp_hash=_csp_hash,
    )
    environment.globals.update(
        Plot=Plot,
        GalleryLayout=GalleryLayout,
        bar_scale=bar_scale,
        item_name=contents.item_name,
        mistake_cells=text.mistake_cells,
        videos_line=text.videos_line,
        video_lines=text.video_lines,
        STATUS_WORDS=contents.STATUS_WORDS,
        UPDATE_WORDS=contents.UPDATE_WORDS,
        style=_asset("report.css"),
        script=_asset("report.js"),
    )
    return environment.get_template("page.html")


def _asset(name: str) -> str:
    return (files("pytest_detgate.reports") / "templates" / name).read_text(encoding="utf-8")


def _csp_hash(source: str) -> str:
    """Gives the hash by which the page's Content-Security-Policy allows a style or script."""
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


class GalleryLayout:
    """Holds the mistakes that fit on the page, new ones first, and the filters."""

    def __init__(self, gallery: Gallery, most: int) -> None:
        self.exhibits = sorted(
            gallery.exhibits[:most], key=lambda e: (not e.is_new, not e.in_failed_gate, not e.crop)
        )
        self.total = sum(count.total for count in gallery.causes)
        self.roles = {outline.role for exhibit in self.exhibits for outline in exhibit.outlines}
        self._tags = list(map(_tags, self.exhibits))
        self.filters: dict[str, dict[str, int]] = {}
        """Each filter maps its values to numbers, so that no user's name goes in an attribute."""
        used = set().union(*self._tags)
        for name, value in sorted(used, key=lambda tag: (_FILTERS.index(tag[0]), tag[1])):
            numbers = self.filters.setdefault(name, {})
            numbers[value] = len(numbers)

    def attributes(self, index: int) -> str:
        """Gives the HTML attributes by which the script filters the mistake at this index."""
        numbers: dict[str, list[str]] = {name: [] for name in self.filters}
        for name, value in sorted(self._tags[index]):
            numbers[name].append(str(self.filters[name][value]))
        return " ".join(f'data-{name}="{" ".join(own)}"' for name, own in numbers.items())

    def mistakes_of(self, gate: GateResult) -> tuple[list[Exhibit], dict[str, int]]:
        """Gives a failed gate's mistakes, and the filter values that select them."""
        metric = METRICS[gate.metric]
        scope = {"class": gate.class_name, "size": gate.size, "slice": gate.slice}
        scope["video"] = gate.video
        wanted = {(name, value) for name, value in scope.items() if value != ALL}
        wanted.add(("only", _ONLY_NEW if metric.needs_baseline else _ONLY_FAILED))
        if metric.about_misses != metric.about_false_positives:
            wanted.add(("kind", "miss" if metric.about_misses else "false positive"))
        exhibits = [e for e, tags in zip(self.exhibits, self._tags, strict=True) if wanted <= tags]
        if not exhibits or not (metric.about_misses or metric.about_false_positives):
            return [], {}
        return exhibits, {name: self.filters[name][value] for name, value in wanted}


def _tags(exhibit: Exhibit) -> set[tuple[str, str]]:
    """Gives each (filter, value) pair under which the gallery shows this mistake."""
    tags = {
        ("kind", exhibit.kind),
        ("class", exhibit.class_name),
        ("size", exhibit.size),
        *(("slice", name) for name in exhibit.slices),
        ("video", exhibit.video),
        ("cause", exhibit.cause),
        ("only", _ONLY_NEW if exhibit.is_new else ""),
        ("only", _ONLY_FAILED if exhibit.in_failed_gate else ""),
    }
    return {(name, value) for name, value in tags if value}


def svg_rectangle(at: Rectangle) -> str:
    """Gives a rectangle as SVG attributes, enlarged if it would be too thin to see."""
    left, top, width, height = at
    return f'x="{left}" y="{top}" width="{max(width, 0.5)}" height="{max(height, 0.5)}"'


class Plot:
    """Gives the SVG coordinates of a chart of miss rate against false positives per image.

    False positives use a log scale that starts at zero, because a gate often allows none.
    """

    left, top, right, bottom = 50, 10, 350, 200

    def __init__(self, chart: TradeOff) -> None:
        self._chart = chart
        curves = [curve for curve in (chart.candidate, chart.baseline) if curve]
        marked = [self.operating_point(curve) for curve in curves]
        marked += [(bound.fppi or 0, bound.miss_rate or 0) for bound in chart.bounds]
        fppi, miss_rate = (max(axis) for axis in zip(*marked, strict=True))
        curve_end = max((curve.steps[-1][0] for curve in curves if curve.steps), default=0)
        self._most_false_positives = max(3 * fppi * chart.images, curve_end, 5)
        self._most_miss_rate = _axis_for(max(1.5 * miss_rate, 2 / chart.truths))

    def operating_point(self, curve: Curve) -> tuple[float, float]:
        """Gives a model's false positives per image and miss rate at its ``min_score``."""
        return curve.false_positives / self._chart.images, curve.misses / self._chart.truths

    def x(self, fppi: float) -> float:
        share = math.log1p(fppi * self._chart.images) / math.log1p(self._most_false_positives)
        return round(self.left + _INSET + share * (self.right - self.left - 2 * _INSET), 1)

    def y(self, miss_rate: float) -> float:
        share = miss_rate / self._most_miss_rate
        return round(self.bottom - _INSET - share * (self.bottom - self.top - 2 * _INSET), 1)

    def path(self, curve: Curve) -> str:
        """Gives a curve as an SVG path of steps, as no score lies between two of its points."""
        chart = self._chart
        return f"M{self.x(0)} {self.y(1)}" + "".join(
            f"H{self.x(false_positives / chart.images)}V{self.y(misses / chart.truths)}"
            for false_positives, misses in curve.steps
        )

    def line(self, bound: Bound) -> str:
        """Gives the SVG path that draws a gate's limit."""
        if bound.miss_rate is None:
            return f"M{self.x(bound.fppi or 0)} {self.top}V{self.bottom}"
        if bound.fppi is None:
            return f"M{self.left} {self.y(bound.miss_rate)}H{self.right}"
        return f"M{self.x(bound.fppi)} {self.y(bound.miss_rate)}m-6 0h12m-6 0V{self.bottom}"

    @property
    def allowed(self) -> str | None:
        """Gives the SVG path of the region that meets every limit on a single axis, if any."""
        bounds = self._chart.bounds
        tops = [self.y(b.miss_rate or 0) for b in bounds if b.fppi is None]
        rights = [self.x(b.fppi or 0) for b in bounds if b.miss_rate is None]
        top, right = max(tops, default=self.top), min(rights, default=self.right)
        return f"M{self.left} {top}H{right}V{self.bottom}H{self.left}z" if tops or rights else None

    @property
    def x_ticks(self) -> list[tuple[float, str]]:
        ticks = [(self.x(0), "0")]
        multiples = (1, 3) if self._most_false_positives < 300 else (1,)
        for fppi in (multiple * 10.0**power for power in range(-7, 8) for multiple in multiples):
            if ticks[-1][0] + _LEAST_TICK_GAP <= self.x(fppi) <= self.right - _INSET:
                ticks.append((self.x(fppi), f"{fppi:g}"))
        return ticks

    @property
    def y_ticks(self) -> list[tuple[float, str]]:
        rates = [self._most_miss_rate * quarter / 4 for quarter in range(5)]
        return [(self.y(rate), f"{rate * 100:g}%") for rate in rates]


def bar_scale(bands: Iterable[SizeBand]) -> float:
    """Gives the miss rate that fills a whole bar in the charts of miss rate by size."""
    return _axis_for(max(max(b.misses, b.baseline_misses or 0) / b.truths for b in bands))


def _axis_for(miss_rate: float) -> float:
    """Gives the round miss rate at which an axis must end to include this one."""
    return next((top for top in _MISS_RATE_AXES if top >= miss_rate), 1.0)

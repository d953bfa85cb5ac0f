"""Writes the report for ``--detgate-html``, as one file that needs no network.

The page, its style and its scripts are in ``templates/``. The geometry of the charts is here, as it
is too much for a template.
"""

from __future__ import annotations

import base64
import hashlib
import math
import re
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import msgspec

from pytest_detgate.core.wording import counted, format_value, length_text
from pytest_detgate.reports import contents, text
from pytest_detgate.reports.html_gallery import CAUSE_WORDS, GalleryLayout
from pytest_detgate.result import RunResult
from pytest_detgate.result.evidence import Bound, Curve, Evidence, Rectangle, SizeBand, TradeOff

_MOST_BYTES = 10_000_000
_MOST_ROWS = 2000

_SCRIPTS = ("sweep.js", "viewer.js", "gallery.js", "page.js")

_MISS_RATE_AXES = (0.02, 0.04, 0.1, 0.2, 0.4, 0.6, 0.8, 1.0)
_LEAST_TICK_GAP = 34
_INSET = 8  # This margin keeps a marker at zero away from the axes.


def render_html(run: RunResult) -> str:
    """Gives the run as one HTML page, with its style, script and images inside."""
    evidence_of = cache(lambda encoded: encoded and msgspec.json.decode(encoded, type=Evidence))
    return contents.render_to_fit(
        run,
        lambda shown: _page().render(run=shown, evidence_of=evidence_of),
        _MOST_ROWS,
        _MOST_BYTES,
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
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters.update(
        name=contents.name_text,
        message=contents.message_text,
        prose=_prose,
        plain_outcomes=_plain_outcomes,
        cause=lambda cause: CAUSE_WORDS.get(cause, cause),
        span_text=text.span_text,
        length_text=length_text,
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
        mistake_cells=text.mistake_cells,
        videos_line=text.videos_line,
        video_lines=text.video_lines,
        STATUS_WORDS=contents.STATUS_WORDS,
        UPDATE_WORDS=contents.UPDATE_WORDS,
        style=_asset("report.css"),
        script="\n".join(['"use strict";', *map(_asset, _SCRIPTS)]),
    )
    return environment.get_template("page.html")


def _asset(name: str) -> str:
    return (files("pytest_detgate.reports") / "templates" / name).read_text(encoding="utf-8")


def _csp_hash(source: str) -> str:
    """Gives the hash by which the page's Content-Security-Policy allows a style or script."""
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _prose(text: str) -> str:
    """Gives a message with quotation marks in place of the backticks round its keys."""
    return re.sub(
        r"`([^`\n]+)`",
        "\N{LEFT DOUBLE QUOTATION MARK}\\1\N{RIGHT DOUBLE QUOTATION MARK}",
        contents.message_text(text),
    )


def _plain_outcomes(counts: str) -> str:
    return counts.replace("xfailed", "known to fail")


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
        # A gate on the miss rate at one FPPI reads each curve there.
        gated = [bound.fppi for bound in chart.bounds if bound.fppi and bound.miss_rate is not None]
        marked += [(at, self._miss_rate_at(curve, at)) for at in gated for curve in curves]
        fppi, miss_rate = (max(axis) for axis in zip(*marked, strict=True))
        curve_end = max((curve.steps[-1][0] for curve in curves if curve.steps), default=0)
        self._most_false_positives = max(3 * fppi * chart.images, curve_end, 5)
        self._most_miss_rate = _axis_for(max(1.5 * miss_rate, 2 / chart.truths))

    def operating_point(self, curve: Curve) -> tuple[float, float]:
        """Gives a model's false positives per image and miss rate at its ``min_score``."""
        return curve.false_positives / self._chart.images, curve.misses / self._chart.truths

    def _miss_rate_at(self, curve: Curve, fppi: float) -> float:
        truths, allowed = self._chart.truths, fppi * self._chart.images
        return (
            min((misses for false, misses in curve.steps if false <= allowed), default=truths)
            / truths
        )

    @property
    def sweep(self) -> dict[str, Any]:
        """Gives the slider's script each model's counts at each score, with their place."""
        chart, sweep = self._chart, self._chart.sweep
        assert sweep

        def point(false_positives: int, misses: int) -> dict[str, float]:
            x, y = self.x(false_positives / chart.images), self.y(misses / chart.truths)
            place = {"x": min(x, self.right), "y": max(y, self.top)}
            return {"false_positives": false_positives, "misses": misses, **place}

        return {
            "scores": sweep.scores,
            "candidate": [point(*counts) for counts in sweep.candidate],
            "baseline": [counts and point(*counts) for counts in sweep.baseline],
            "gates": list(sweep.gates.values()),
        }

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

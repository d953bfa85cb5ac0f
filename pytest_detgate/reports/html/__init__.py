"""The HTML report: one file that needs no network."""

from __future__ import annotations

import base64
import hashlib
from functools import cache
from importlib.resources import files

import jinja2

from pytest_detgate.core.wording import counted, format_value
from pytest_detgate.reports import digest as wording
from pytest_detgate.reports.digest import fitted
from pytest_detgate.reports.html.gallery import Wall, placed
from pytest_detgate.reports.html.plot import Plot, bar_scale
from pytest_detgate.result import RunResult

_MOST_BYTES = 10_000_000
_MOST_ROWS = 2000


def render_html(run: RunResult) -> str:
    return fitted(run, lambda cut: _page().render(run=cut), _MOST_ROWS, _MOST_BYTES)


@cache
def _page() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__),
        autoescape=True,
        optimized=False,  # Folding constants takes longer than it saves.
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        name=wording.name_text,
        message=wording.message_text,
        value=format_value,
        number="{:,}".format,
        three_digits=lambda value: f"{float(f'{value:.3g}'):g}",
        counted=counted,
        placed=placed,
        csp_hash=_csp_hash,
    )
    environment.globals.update(
        Plot=Plot,
        Wall=Wall,
        bar_scale=bar_scale,
        item_name=wording.item_name,
        STATUS_WORDS=wording.STATUS_WORDS,
        UPDATE_WORDS=wording.UPDATE_WORDS,
        style=_asset("report.css"),
        script=_asset("report.js"),
    )
    return environment.get_template("page.html")


def _asset(name: str) -> str:
    return (files(__name__) / name).read_text(encoding="utf-8")


def _csp_hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()

"""``evaluate``: the gates without pytest, for notebooks and for users' own tests."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, cast

from msgspec import field
from msgspec.structs import asdict

from pytest_detgate.core.errors import DataError, Place, SpecError
from pytest_detgate.core.progress import watched_terminal
from pytest_detgate.core.yaml import YamlMap, as_yaml
from pytest_detgate.dataset import Loader
from pytest_detgate.inference import ModelHost
from pytest_detgate.pipeline import Judged, Request, make_plans, run_plans
from pytest_detgate.reports.mistakes import mistake_rows
from pytest_detgate.result import SpecResult
from pytest_detgate.spec import load_specs, specs_of
from pytest_detgate.spec.root import Spec

_DICT = "<dict>"


class Evaluation(SpecResult, frozen=True, dict=True):
    """What ``evaluate`` found. With several candidates, ``gates`` has those of all."""

    candidates: dict[str, SpecResult] = field(default_factory=dict)
    """Each candidate has its own summary, record and notes here."""

    @cached_property
    def mistakes(self) -> list[dict[str, Any]]:
        """Lists every miss and false positive, with the columns of ``--detgate-mistakes``."""
        judged: Sequence[Judged] = vars(self)["_judged"]
        if unread := next((one.result for one in judged if not one.diagnosis), None):
            raise DataError(f"there is no list of mistakes. {unread.gates[0].message}")
        return [row for one in judged for row in mistake_rows(one.with_mistakes())]


def evaluate(
    spec: str | Path | Mapping[str, Any],
    *,
    predictions: str | Path | Sequence[str | Path] | None = None,
    fixtures: Mapping[str, Any] | None = None,
    update: bool = False,
    tune: bool = False,
) -> Evaluation:
    """Judge every gate of a spec, which is a file or a dict. Its data is read afresh.

    ``predictions``, ``update`` and ``tune`` act like pytest's ``--detgate-`` options of that name.
    ``fixtures`` gives the detectors and executors that the spec names. A mistake in the spec
    raises SpecError; a problem with the data gives gates whose outcome is ``error``.
    """

    def fixture(name: str) -> Any:
        if name not in (fixtures or {}):
            raise DataError(f"there is no fixture {name!r}. Pass it to evaluate() in `fixtures`.")
        return (fixtures or {})[name]

    paths = [predictions] if isinstance(predictions, str | os.PathLike) else predictions or ()
    if isinstance(spec, Mapping):
        name, specs = _DICT, _specs_of_dict(spec, paths, update)
    else:
        name, specs = Path(spec).name, load_specs(spec, paths)
    loader = Loader(terminal := watched_terminal())
    with tempfile.TemporaryDirectory(prefix="detgate-") as folder:
        host = ModelHost(
            fixture, fixture_key=str, cache_dir=None, run_dir=Path(folder), progress=terminal
        )
        plans, request = make_plans(specs, loader, name), Request(update=update, tune=tune)
        judged = list(run_plans([(plan, host, request) for plan in plans], loader))
    evaluation = _as_one(name, [one.result for one in judged])
    vars(evaluation)["_judged"] = judged  # It is no field, so that a result stays plain data.
    return evaluation


def _specs_of_dict(
    keys: Mapping[str, Any], paths: Sequence[str | Path], update: bool
) -> dict[str | None, Spec]:
    specs = specs_of(cast(YamlMap, as_yaml(keys, place := Place(Path.cwd() / _DICT))), paths)
    if any(
        not spec.baseline and (update or spec.compares_with_baseline) for spec in specs.values()
    ):
        raise SpecError(
            f"{place}: a stored baseline lies beside its spec's file, and a dict has no file. "
            "Give the dict a `baseline`, or save it as a spec."
        )
    return specs


def _as_one(name: str, results: Sequence[SpecResult]) -> Evaluation:
    candidates = {result.candidate: result for result in results if result.candidate}
    if len(results) == 1:
        return Evaluation(**asdict(results[0]), candidates=candidates)
    return Evaluation(
        path=name,
        fingerprint=results[0].fingerprint,
        gates=tuple(chain.from_iterable(result.gates for result in results)),
        update=results[0].update,
        accept=results[0].accept,
        candidates=candidates,
    )

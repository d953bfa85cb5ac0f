"""Synthetic results, for what would be slow or awkward to produce by a run."""

from pytest_detgate.result import Cell, GateResult, RunResult, SpecResult, Summary, Tally
from pytest_detgate.result.mistakes import Mistake, MistakeGroup


def gate(outcome, name="UAV", **fields):
    usual = {
        "id": f"a.detgate.yaml::{name}::max_miss_rate",
        "value": 0.16,
        "limit": 0.08,
        "key": "max_miss_rate",
        "metric": "miss_rate",
        "unit": "rate",
        "class_name": name,
        "size": "all",
        "slice": "all",
        "line": 1,
        "message": f"the message of {name}",
    }
    return GateResult(outcome=outcome, **usual | fields)


def mistakes(image, listed=10):
    mistake = Mistake(image, "UAV", (0, 0, 6, 6), "6x6 at 0,0", "not detected", "")
    return (MistakeGroup("missed", 100_000, {"not detected": 100_000}, (mistake,) * listed),)


def summary(names, size="all", subset="all"):
    cells = tuple(Cell(name, size, subset, Tally(9, 1, 2), Tally(9, 1, 2)) for name in names)
    return Summary(10, "IoU >= 0.5", cells, Cell("all", "all", "all", Tally(9, 1, 2)), 0.1)


def spec(*gates, path="a.detgate.yaml", **fields):
    return SpecResult(path, None, gates, **fields)


def run(*specs, errors=()):
    return RunResult(specs, errors, counted_errors=len(errors))

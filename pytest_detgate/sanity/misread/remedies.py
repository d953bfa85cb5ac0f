"""Builds the sentences that say what to do about a mix-up."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from pytest_detgate.model_run import ModelRun
from pytest_detgate.spec.root import CANDIDATE
from pytest_detgate.spec.sources import PredictionSource

_MOST_NAMES_SHOWN = 20


def rows_of(run: ModelRun) -> str:
    """Names a model's rows, as the subject of a sentence."""
    return "The predictions" if run.name == CANDIDATE else "The baseline's detections"


def set_keys(source: PredictionSource, *lines: str) -> str:
    """Tells the user to write these lines in the source."""
    quoted = " and ".join(f"`{line}`" for line in lines)
    first_key = lines[0].partition(":")[0]
    return f"Set {quoted} at {source.at(first_key)}."


def flow_map(entries: Iterable[tuple[object, str]]) -> str:
    """Prints a YAML map on one line."""
    return "{" + ", ".join(f"{key}: {value!r}" for key, value in entries) + "}"


def change_export(source: PredictionSource, change: str) -> str:
    """Gives the remedy for a mix-up that no key can correct."""
    if source.onnx:
        return f"Check the model's export, and `layout` at {source.at('layout')}."
    what = f"the fixture {source.fixture!r}" if source.fixture else "the export"
    return f"No key can correct this. Change {what}: {change}."


def stated_names(run: ModelRun) -> Mapping[int, str]:
    """Gives the name of each class id, or nothing if the rows carry names and not ids."""
    output = run.output
    if output.names or output.first_id is None:
        return output.names
    labels = (*output.labels, *run.dataset.classes)
    return {int(label): label for label in labels if re.fullmatch(r"-?[0-9]{1,15}", label)}


def set_names(source: PredictionSource, names: Mapping[int, str] | None) -> str:
    """Tells the user to state these names, or the model's own if they are too many or unknown."""
    if not names or len(names) > _MOST_NAMES_SHOWN:
        return f"Set `names` at {source.at('names')} to the model's own ids and names."
    drop = " Remove `first_id`." if source.first_id is not None else ""
    return set_keys(source, f"names: {flow_map(sorted(names.items()))}") + drop

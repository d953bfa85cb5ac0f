"""Guesses about what the numbers of a row mean: their order and their unit."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from pytest_detgate.core.boxes import Boxes, Floats
from pytest_detgate.formats.format import CENTRE_AND_SIZE, CORNER_AND_SIZE, CORNERS
from pytest_detgate.formats.parsing.geometry import take_edges
from pytest_detgate.sanity.misread.remedies import change_export, flow_map, set_keys
from pytest_detgate.sanity.misread.sample import Guess, Sample

NORMALIZED = "be normalised, not in pixels"

_BOX_COLUMNS = (
    CORNERS,
    CORNER_AND_SIZE,
    CENTRE_AND_SIZE,
    ("y1", "x1", "y2", "x2"),
    ("y", "x", "h", "w"),
    ("cy", "cx", "h", "w"),
    ("x1", "x2", "y1", "y2"),
)
_NUMBERS = {"score", *(name for box in _BOX_COLUMNS for name in box)}


def column_guesses(sample: Sample) -> Iterator[Guess]:
    """Guesses other orders of the columns, and fractions that were read as pixels."""
    stated = _stated_columns(sample)
    written = written_numbers(sample)
    wrong_unit = is_in_fractions(sample)
    normalized = wrong_unit or sample.run.output.normalized
    if wrong_unit and np.isnan(sample.image_sizes).any():
        return
    for columns in _other_orders(stated):
        if columns == stated and not wrong_unit:
            continue
        values = {
            new: written[old] for new, old in zip(columns, stated, strict=True) if old in written
        }
        xyxy = take_edges(dict(values))
        if normalized and sample.run.dataset.in_pixels:
            xyxy = xyxy * np.tile(sample.image_sizes, 2)
        elif "x2" in columns and sample.source.is_inclusive:
            xyxy = xyxy - (1, 1, 0, 0)
        moves_score = "score" in stated and columns.index("score") != stated.index("score")
        yield Guess(
            sample.read(xyxy, values.get("score")),
            _finding(stated, columns, moves_score, wrong_unit),
            column_remedy(sample, columns),
            weight=3 if wrong_unit else (2 if moves_score else 1),
        )


def written_numbers(sample: Sample) -> dict[str, Floats]:
    """Gives the sample as its source wrote it, under every name that a column can have."""
    xyxy = sample.labelled.xyxy
    if sample.run.output.normalized and sample.run.dataset.in_pixels:
        xyxy = xyxy / np.tile(sample.image_sizes, 2)
    elif sample.source.is_inclusive:
        xyxy = np.add(xyxy, (1, 1, 0, 0))
    x1, y1, x2, y2 = xyxy.T
    numbers = {"x1": x1, "y1": y1, "x2": x2, "y2": y2, "x": x1, "y": y1}
    numbers |= {"cx": (x1 + x2) / 2, "cy": (y1 + y2) / 2, "w": x2 - x1, "h": y2 - y1}
    score = sample.labelled.score
    return numbers if score is None else numbers | {"score": score}


def looks_normalized(boxes: Boxes) -> bool:
    return bool(2 * np.count_nonzero((boxes.xyxy[:, 2] < 2) & (boxes.xyxy[:, 3] < 2)) > len(boxes))


def is_in_fractions(sample: Sample) -> bool:
    """Says whether fractions were read as pixels. The readers already refuse the reverse."""
    return not sample.run.output.normalized and looks_normalized(sample.labelled)


def column_remedy(sample: Sample, columns: Sequence[str] = ()) -> str:
    source, stated, truth = sample.source, _stated_columns(sample), sample.spec.truth
    columns, fractions = columns or stated, is_in_fractions(sample)
    if "columns" not in source.file_format.keys:
        return change_export(source, f"give {' '.join(stated)}, in pixels")
    line = f"columns: [{', '.join(columns)}]"
    if isinstance(source.columns, dict):
        line = f"columns: {flow_map(zip(columns, source.columns.values(), strict=True))}"
    lines = [line] if columns != stated else []
    if fractions:
        lines.append("normalized: true")
    remedy = set_keys(source, *lines)
    if source.is_inclusive and (fractions or "x2" not in columns):
        remedy += " Remove `pixels`."
    if truth.columns and _box_columns(columns) != _box_columns(stated):
        remedy += f" If the export is right, check the truth's columns at {truth.at('columns')}."
    return remedy


def _stated_columns(sample: Sample) -> list[str]:
    source = sample.source
    columns: Collection[str] = source.columns or source.file_format.columns
    spelling = {"x1": "x", "y1": "y"} if "w" in columns else {}
    scored = sample.labelled.score is not None
    return [spelling.get(name, name) for name in columns if scored or name != "score"]


def _box_columns(columns: Sequence[str]) -> tuple[str, ...]:
    return tuple(name for name in columns if name in _NUMBERS and name != "score")


def _other_orders(stated: list[str]) -> Iterator[list[str]]:
    """Gives the stated order first, and then the orders that differ least from it."""
    numbers = [name for name in stated if name in _NUMBERS]
    score_positions = [numbers.index("score"), 0, 4] if "score" in numbers else [None]
    for box in dict.fromkeys([_box_columns(stated), *_BOX_COLUMNS]):
        for at in dict.fromkeys(score_positions):
            order = iter(box if at is None else (*box[:at], "score", *box[at:]))
            yield [next(order) if name in _NUMBERS else name for name in stated]


def _finding(stated: list[str], columns: list[str], moves_score: bool, wrong_unit: bool) -> str:
    old, new = _box_columns(stated), _box_columns(columns)
    orders = f"`{' '.join(new)}`, not `{' '.join(old)}`"
    findings = []
    if moves_score:
        order = f"`{' '.join(columns)}`, not `{' '.join(stated)}`"
        findings.append(f"have the score in another column (the column order {order})")
    elif _kind(new) != _kind(old):
        findings.append(f"give {_kind(new)} ({orders})")
    elif ("y" in new[0]) != ("y" in old[0]):
        findings.append(f"have x and y swapped ({orders})")
    elif new != old:
        findings.append(f"have another column order ({orders})")
    if wrong_unit:
        findings.append(NORMALIZED)
    return " and to ".join(findings)


def _kind(box_columns: Sequence[str]) -> str:
    if "cx" in box_columns:
        return "a centre and a size"
    return "a corner and a size" if "w" in box_columns else "two corners"

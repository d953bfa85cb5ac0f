"""Guesses about what the numbers of a row mean: their order, their unit and their pixels."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from pytest_detgate.boxes import Floats
from pytest_detgate.explain.mix_ups.sample import Guess, Sample
from pytest_detgate.spec.sources import Source

_CORNERS = ("x1", "y1", "x2", "y2")
_CORNER_AND_SIZE = ("x", "y", "w", "h")
_CENTRE_AND_SIZE = ("cx", "cy", "w", "h")
_LAYOUTS = (
    _CORNERS,
    _CORNER_AND_SIZE,
    _CENTRE_AND_SIZE,
    ("y1", "x1", "y2", "x2"),
    ("y", "x", "h", "w"),
    ("cy", "cx", "h", "w"),
    ("x1", "x2", "y1", "y2"),
)
_KINDS = {"x1": "two corners", "x": "a corner and a size", "cx": "a centre and a size"}
_NUMBERS = {"score", *(name for layout in _LAYOUTS for name in layout)}
_COLUMNS_OF_FORMAT: Mapping[str | None, Sequence[str]] = {
    "yolo": ("class", *_CENTRE_AND_SIZE, "score"),
    "voc-results": ("image", "score", *_CORNERS),
    "coco": _CORNER_AND_SIZE,
    "visdrone": _CORNER_AND_SIZE,
    "mot": _CORNER_AND_SIZE,
    None: (*_CORNERS, "score", "class"),
}
_TAKES_PIXELS_KEY = ("voc", "voc-results", "table", "cvat", "labelme", "kitti")


def column_guesses(sample: Sample) -> Iterator[Guess]:
    stated = _stated_columns(sample)
    written = written_numbers(sample)
    normalized = looks_normalized(sample)
    wrong_unit = normalized != sample.detections.normalized
    if wrong_unit and np.isnan(sample.image_sizes).any():
        return
    for columns in _other_orders(stated):
        if columns == stated and not wrong_unit:
            continue
        values = {
            new: written[old] for new, old in zip(columns, stated, strict=True) if old in written
        }
        xyxy = _edges(values)
        if normalized and sample.outcomes.validation_set.in_pixels:
            xyxy = xyxy * np.tile(sample.image_sizes, 2)
        elif "x1" in columns and _is_inclusive(sample.source):
            xyxy = xyxy - (1, 1, 0, 0)
        moves_score = "score" in stated and columns.index("score") != stated.index("score")
        yield Guess(
            sample.read(xyxy, values.get("score")),
            _finding(stated, columns, moves_score, normalized if wrong_unit else None),
            column_remedy(sample, normalized, columns),
            weight=3 if wrong_unit else 2 if moves_score else 1,
        )


def pixel_guesses(sample: Sample) -> Iterator[Guess]:
    """Either side may have the wrong ``pixels``, and the boxes cannot tell which."""
    sources: tuple[Source, Source] = (sample.source, sample.outcomes.spec.truth)
    for step, wanted in ((-1, ("inclusive", "edges")), (1, ("edges", "inclusive"))):
        fixes = [
            f"`pixels: {value}` at {source.at('pixels')}"
            for source, value in zip(sources, wanted, strict=True)
            if _takes_pixels(source) and _is_inclusive(source) != (value == "inclusive")
        ]
        if fixes:
            xyxy = sample.labelled.xyxy
            yield Guess(
                sample.read(np.add(xyxy, (step, step, 0, 0))),
                f"be one pixel {'smaller' if step < 0 else 'larger'} than the truths, as when "
                "inclusive corners and edges are mixed up",
                f"Set {', or '.join(fixes)}.",
                weight=0.5,
                rival=sample.read(xyxy + np.array([step, step, -step, -step]) / 2),
            )


@np.errstate(all="ignore")
def written_numbers(sample: Sample) -> dict[str, Floats]:
    """The sample as its source wrote it, under every name that a column can have."""
    xyxy = sample.labelled.xyxy
    if sample.detections.normalized and sample.outcomes.validation_set.in_pixels:
        xyxy = xyxy / np.tile(sample.image_sizes, 2)
    elif _is_inclusive(sample.source):
        xyxy = np.add(xyxy, (1, 1, 0, 0))
    x1, y1, x2, y2 = xyxy.T
    numbers = {"x1": x1, "y1": y1, "x2": x2, "y2": y2, "x": x1, "y": y1}
    numbers |= {"cx": (x1 + x2) / 2, "cy": (y1 + y2) / 2, "w": x2 - x1, "h": y2 - y1}
    score = sample.labelled.score
    return numbers if score is None else numbers | {"score": score}


def looks_normalized(sample: Sample) -> bool:
    written = written_numbers(sample)
    return bool(np.median(np.maximum(written["x2"], written["y2"])) < 2)


def column_remedy(sample: Sample, normalized: bool, columns: Sequence[str] = ()) -> str:
    source, stated = sample.source, _stated_columns(sample)
    columns = columns or stated
    line, unit = f"columns: [{', '.join(columns)}]", f"normalized: {str(normalized).lower()}"
    if source.format == "yolo":
        as_table = sample.set_keys("format: table", line, unit)
        return f"Change the export, or read it as a table. {as_table}"
    if source.format != "table":
        return sample.change_export(f"give {' '.join(stated)}, in pixels")
    if isinstance(source.columns, dict):
        headers = zip(columns, source.columns.values(), strict=True)
        line = f"columns: {{{', '.join(f'{name}: {header!r}' for name, header in headers)}}}"
    lines = [line] * (columns != stated) + [unit] * (normalized != source.normalized)
    remedy, truth = sample.set_keys(*lines), sample.outcomes.spec.truth
    if truth.format == "table" and _box_columns(columns) != _box_columns(stated):
        return (
            f"{remedy} If the predictions are right, check the truth's, at {truth.at('columns')}."
        )
    return remedy


def _stated_columns(sample: Sample) -> list[str]:
    source = sample.source
    columns = source.columns or _COLUMNS_OF_FORMAT.get(source.format, _CORNERS)
    return [name for name in columns if name != "score" or sample.labelled.score is not None]


def _box_columns(columns: Sequence[str]) -> tuple[str, ...]:
    return tuple(name for name in columns if name in _NUMBERS and name != "score")


def _other_orders(stated: list[str]) -> Iterator[list[str]]:
    """The stated order first, then those that differ least from it."""
    numbers = [name for name in stated if name in _NUMBERS]
    score_places = [numbers.index("score"), 0, 4] if "score" in numbers else [None]
    for layout in dict.fromkeys([_box_columns(stated), *_LAYOUTS]):
        for place in dict.fromkeys(score_places):
            order = iter(layout if place is None else (*layout[:place], "score", *layout[place:]))
            yield [next(order) if name in _NUMBERS else name for name in stated]


def _edges(values: Mapping[str, Floats]) -> Floats:
    def span(axis: str, side: str) -> tuple[Floats, Floats]:
        if f"c{axis}" in values:
            return values[f"c{axis}"] - values[side] / 2, values[f"c{axis}"] + values[side] / 2
        start = values[axis if axis in values else f"{axis}1"]
        return start, values[f"{axis}2"] if f"{axis}2" in values else start + values[side]

    (x1, x2), (y1, y2) = span("x", "w"), span("y", "h")
    return np.column_stack([x1, y1, x2, y2])


def _finding(stated: list[str], columns: list[str], moves_score: bool, unit: bool | None) -> str:
    old, new = _box_columns(stated), _box_columns(columns)
    kinds = [next(kind for name, kind in _KINDS.items() if name in box) for box in (new, old)]
    orders = f"`{' '.join(new)}`, not `{' '.join(old)}`"
    findings = []
    if moves_score:
        order = f"`{' '.join(columns)}`, not `{' '.join(stated)}`"
        findings.append(f"have the score in another column (the column order {order})")
    elif kinds[0] != kinds[1]:
        findings.append(f"give {kinds[0]} ({orders})")
    elif new != old:
        swapped = ("y" in new[0]) != ("y" in old[0])
        findings.append(
            f"have {'x and y swapped' if swapped else 'another column order'} ({orders})"
        )
    if unit is not None:
        findings.append("be normalised, not in pixels" if unit else "be in pixels, not normalised")
    return " and to ".join(findings)


def _takes_pixels(source: Source) -> bool:
    return (
        source.format in _TAKES_PIXELS_KEY
        and "w" not in (source.columns or ())
        and not source.normalized
    )


def _is_inclusive(source: Source) -> bool:
    return (
        source.pixels == "inclusive" if source.pixels else source.format in ("voc", "voc-results")
    )

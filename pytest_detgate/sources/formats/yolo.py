"""YOLO text: boxes, polygons, oriented boxes and poses, with or without scores and track ids."""

from __future__ import annotations

from functools import partial

import numpy as np

from pytest_detgate.boxes import Floats, Ints, Mask
from pytest_detgate.sources.formats.cells import numbers_in
from pytest_detgate.sources.formats.job import Job
from pytest_detgate.sources.formats.rows import Rows
from pytest_detgate.sources.formats.table import (
    Layout,
    Numbers,
    read_table,
    stated_layout,
)
from pytest_detgate.sources.reading import Reading

_BOX = ("cx", "cy", "w", "h")
_MARGIN = 0.011


def read_yolo(job: Job) -> Reading:
    if job.source.columns:
        return read_table(job, stated_layout(job, normalized=True, numbered=True))
    long_rows = partial(_numbers, keypoints=job.source.keypoints)
    layout = Layout(("class", *_BOX), normalized=True, numbered=True, long_rows=long_rows)
    reading = read_table(job, layout)
    if reading.boxes.score is not None and not job.problems:
        _check_scores(job, reading, reading.boxes.score)
    return reading


def _numbers(job: Job, rows: Rows, keypoints: int | None) -> Numbers:
    if not keypoints and (rows.width <= 6).all():
        numbers = {
            name: numbers_in(job, rows, rows.column(at), name) for at, name in enumerate(_BOX, 1)
        }
        scored = rows.width == 6
        if scored.any():
            numbers["score"] = np.full(len(rows), np.nan)
            sixth = numbers_in(job, rows[scored], rows[scored].column(5), "the score")
            numbers["score"][scored] = np.nan_to_num(sixth)
        return numbers
    return _long_rows(job, rows, keypoints)


def _long_rows(job: Job, rows: Rows, keypoints: int | None) -> Numbers:
    """After the class come the shape, then perhaps a score, then perhaps a track id."""
    count = rows.width - 1
    start = count.cumsum() - count
    row_of = np.repeat(np.arange(len(rows)), count)
    within = np.arange(len(row_of)) - start[row_of]
    cells = list(map(rows.cells.__getitem__, (rows.first[row_of] + 1 + within).tolist()))
    values = numbers_in(job, rows, cells, "a coordinate", row_of)
    last = values[start + count - 1]
    # A triangle and a box with a score and a track id both have six numbers.
    is_tracked = (last == np.floor(last)) & (((last > 1) & (count > 6)) | (count == 6))
    is_tracked &= not (job.is_truth or keypoints)
    shape = _pose_lengths(job, rows, keypoints) if keypoints else (count - is_tracked) // 2 * 2
    box = values[start[:, None] + np.arange(4)]
    score = np.nan_to_num(values.take(start + shape, mode="clip"))
    score[count - is_tracked <= shape] = np.nan
    is_polygon = (shape > 4) & (not keypoints)
    if keypoints is None and is_polygon.any() and _look_like_poses(values, count):
        job.problems.add(
            rows.place(0),
            "these rows look like poses, a box and then keypoints, and not like polygons",
            "State how many numbers follow the box, such as `keypoints: 51` for 17 of "
            "x y visibility, or `keypoints: 0` for polygons.",
        )
    low, high = box[:, :2] - box[:, 2:] / 2, box[:, :2] + box[:, 2:] / 2
    if is_polygon.any():
        points = values[(within < shape[row_of]) & is_polygon[row_of]].reshape(-1, 2)
        corners = shape[is_polygon] // 2
        low[is_polygon] = np.minimum.reduceat(points, corners.cumsum() - corners)
        high[is_polygon] = np.maximum.reduceat(points, corners.cumsum() - corners)
    return {"x1": low[:, 0], "y1": low[:, 1], "x2": high[:, 0], "y2": high[:, 1], "score": score}


def _pose_lengths(job: Job, rows: Rows, keypoints: int) -> Ints:
    spare = rows.width - 5
    job.problems.add_each(
        np.flatnonzero((spare < keypoints) | (spare > keypoints + 2)),
        lambda row: (rows.place(row), f"has {spare[row]} numbers after the box"),
        f"A pose has {keypoints} here. Check `keypoints`, or the data.yaml's `kpt_shape`.",
    )
    return np.full(len(rows), 4 + keypoints)


def _look_like_poses(values: Floats, count: Ints) -> bool:
    """Poses are all of one length. Their keypoints lie in the box, and its size, read as the
    second corner of a polygon, does not. Labels also give each a visibility of 0, 1 or 2."""
    count_each = int(count[0])
    if (count != count_each).any():
        return False
    table = values.reshape(-1, count_each)
    visibility = table[:, 6::3]
    if (count_each - 4) % 3 == 0 and np.isin(visibility, (0, 1, 2)).all() and visibility.any():
        return True

    def inside(x: Floats, y: Floats) -> Mask:
        reach = table[:, 2:4] / 2 + _MARGIN
        near = (abs(x - table[:, :1]) <= reach[:, :1]) & (abs(y - table[:, 1:2]) <= reach[:, 1:])
        unseen = (x == 0) & (y == 0)
        return np.asarray((near | unseen).mean(axis=1) >= 0.8)

    size_is_outside = ~inside(table[:, 2:3], table[:, 3:4])
    for step in (2, 3):
        end = 4 + (count_each - 4) // step * step
        if end > 4:
            is_pose = size_is_outside & inside(table[:, 4:end:step], table[:, 5:end:step])
            if is_pose.mean() > 0.5:
                return True
    return False


def _check_scores(job: Job, reading: Reading, scores: Floats) -> None:
    def refuse(what: str, remedy: str) -> None:
        job.problems.add(reading.places.of(int(scores.argmax())), what, remedy)

    skip_it = "state `columns: [class, cx, cy, w, h, skip]`"
    if job.is_truth:
        refuse(
            "this truth has a score or a track id",
            f"Check that `truth` is the labels. For a column of no use, {skip_it}.",
        )
    elif scores.max() > 1 and (scores == np.floor(scores)).all():
        refuse(
            "the numbers after the boxes are all whole, like track ids",
            f"If they are, {skip_it}. If they are scores, put `score` in place of `skip`.",
        )

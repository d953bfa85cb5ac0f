"""Reads YOLO text. A row has a class and a shape, and may end in a score and then a track id."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Floats, Ints, Mask
from pytest_detgate.core.errors import Problems
from pytest_detgate.core.progress import Progress
from pytest_detgate.formats.format import CENTRE_AND_SIZE
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.columns import ColumnLayout, Numbers, stated_layout
from pytest_detgate.formats.parsing.context import ReadContext
from pytest_detgate.formats.parsing.decimals import read_column, with_points
from pytest_detgate.formats.parsing.dialect import ExpectedTable
from pytest_detgate.formats.parsing.rows import RowBatch, row_batches
from pytest_detgate.formats.parsing.values import is_whole, parse_numbers, read_numbers
from pytest_detgate.formats.table import read_table

if TYPE_CHECKING:
    from pytest_detgate.formats.recognition import FileSample
_POLYGON = "polygon"
_NOWHERE = -1.0  # A segment of no points is a detection that can find nothing.

_IN_A_BOX = 4
_IN_AN_ORIENTED_BOX = 8
_MARGIN = 0.011
_LONGEST_LINE = 0.1
_MANY_ROWS = 20
_ENOUGH_ROWS = 5
_LEAST_SPREAD = 0.15  # Keypoints reach this share of the box in each direction from its centre.


def read(context: ReadContext) -> ParsedSource:
    if context.options.columns:
        return read_table(context, stated_layout(context, normalized=True, numbered=True))
    shapes = _Shapes(context)
    layout = ColumnLayout(
        ("class", *CENTRE_AND_SIZE),
        normalized=True,
        numbered=True,
        numbers=shapes.numbers,
        takes_short_rows=lambda: shapes.are_segments,
    )
    parsed = read_table(context, layout)
    if len(parsed.boxes) and not (context.problems or shapes.keypoints):
        parsed = _with_short_segments(parsed, context.is_truth)
    if parsed.boxes.score is not None and len(parsed.boxes):
        _check_scores(context, parsed, parsed.boxes.score)
    return replace(parsed, attributes={})


def recognise(sample: FileSample) -> bool:
    """Says whether most rows are a class id, and a centre and size as fractions."""
    boxes = [row.numbers[1:5] for row in sample.rows if len(row.cells) in (5, 6)]
    # If these were centres and sizes, every object would have to fill most of its image.
    are_corners = len(boxes) >= _ENOUGH_ROWS and all((box[2:] > box[:2]).all() for box in boxes)
    return sample.mostly(_is_yolo_row) and not are_corners


class _Shapes:
    """Reads rows of boxes, polygons or poses. Doubts are settled once for the whole source."""

    def __init__(self, context: ReadContext) -> None:
        self.context = context
        self.keypoints = context.options.keypoints
        self.may_be_poses = self.keypoints is None

    def numbers(self, rows: RowBatch) -> Numbers:
        """Gives the columns of the boxes, and their scores or else their track ids."""
        spare = rows.width - 1 - _IN_A_BOX
        are_boxes = not self.keypoints and ((spare == 0) | (spare == 1)).all()
        numbers = self._boxes(rows) if are_boxes else self._any_shapes(rows)
        is_tracked = self.context.options.track_ids and "score" in numbers
        if is_tracked and (self.context.is_truth or not self._has_scores):
            is_id = numbers["score"] % 1 == 0
            numbers["track"] = np.where(is_id, numbers["score"], np.nan)
            numbers["score"][is_id] = np.nan
        return numbers

    @cached_property
    def are_segments(self) -> bool:
        """Says whether a model wrote polygons, some of which may have fewer than three points."""
        if self.context.is_truth or self.keypoints:
            return False
        return any(
            ((count > _IN_A_BOX + 2) | ((count == _IN_A_BOX + 2) & (last % 1 > 0))).any()
            for _, count, last in self._read_ahead()
        )

    def _read_ahead(self) -> Iterator[tuple[RowBatch, Ints, Floats]]:
        """Gives the source's rows of a box or more, with their count of numbers and last number."""
        unheard = replace(self.context, problems=Problems(), progress=Progress())
        for all_rows in row_batches(unheard, ExpectedTable(1 + _IN_A_BOX)):
            rows = all_rows[all_rows.width > _IN_A_BOX]
            count = rows.width - 1
            yield rows, count, parse_numbers(with_points(rows, rows.column(count)))

    def _boxes(self, rows: RowBatch) -> Numbers:
        numbers = {name: self._column(rows, at, name) for at, name in enumerate(CENTRE_AND_SIZE, 1)}
        if (scored := rows.width > 1 + _IN_A_BOX).any():
            numbers["score"] = np.full(len(rows), np.nan)
            numbers["score"][scored] = np.nan_to_num(self._column(rows[scored], 5, "the score"))
        return numbers

    def _column(self, rows: RowBatch, position: int, name: str) -> Floats:
        if (numbers := rows.numbers(position)) is not None:
            return numbers
        return read_column(self.context, rows, rows.column(position), name)

    def _any_shapes(self, rows: RowBatch) -> Numbers:
        """Reads rows of any length. All their numbers go into one array, end to end.

        Row ``i`` has ``count[i]`` of them, which begin at ``start[i]``.
        """
        count = rows.width - 1
        start = count.cumsum() - count
        row_of = np.repeat(np.arange(len(rows)), count)
        within = np.arange(len(row_of)) - start[row_of]
        values = self._coordinates(rows, row_of, rows.first[row_of] + 1 + within)
        values = np.append(values, 0.0)  # A row may have no number at all.
        if self.keypoints:
            in_shape = self._numbers_in_poses(rows, self.keypoints)
        else:
            count = count - self._ends_in_track_id(count, values[start + count - 1])
            in_shape = count // 2 * 2
        score = np.nan_to_num(values.take(start + in_shape, mode="clip"))
        score[count <= in_shape] = np.nan
        box = values.take(start[:, None] + np.arange(_IN_A_BOX), mode="clip")
        low, high = box[:, :2] - box[:, 2:] / 2, box[:, :2] + box[:, 2:] / 2
        is_polygon = (in_shape != _IN_A_BOX) & (not self.keypoints)
        if is_polygon.any() and in_shape.min() >= _IN_A_BOX:
            self._check_not_poses(rows, values, start, count)
        low[is_polygon] = high[is_polygon] = _NOWHERE
        if (has_points := is_polygon & (in_shape > 0)).any():
            points = values[:-1][(within < in_shape[row_of]) & has_points[row_of]].reshape(-1, 2)
            corners = in_shape[has_points] // 2
            low[has_points] = np.minimum.reduceat(points, corners.cumsum() - corners)
            high[has_points] = np.maximum.reduceat(points, corners.cumsum() - corners)
        columns = (*low.T, *high.T, score, is_polygon.astype(float))
        return dict(zip(("x1", "y1", "x2", "y2", "score", _POLYGON), columns, strict=True))

    def _coordinates(self, rows: RowBatch, row_of: Ints, cells: Ints) -> Floats:
        """Gives the numbers at some indexes of ``rows.cells``. ``row_of`` has each one's row."""
        if (numbers := rows.cells_as_numbers) is not None:
            return numbers[cells]
        texts = with_points(rows, list(map(rows.cells.__getitem__, cells.tolist())))
        return read_numbers(
            self.context.problems, texts, "a coordinate", lambda cell: rows.place(row_of[cell])
        )

    def _numbers_in_poses(self, rows: RowBatch, keypoints: int) -> Ints:
        """Gives how many numbers make each row's shape. A detection may be a plain box."""
        spare = rows.width - 1 - _IN_A_BOX
        is_box = (spare < keypoints) & (spare <= 2) & (not self.context.is_truth)
        self.context.problems.add_each(
            np.flatnonzero(~is_box & ((spare < keypoints) | (spare > keypoints + 2))),
            lambda row: (rows.place(row), f"has {spare[row]} numbers after the box"),
            f"A pose must have {keypoints}. Check `keypoints`, or `kpt_shape` in the data.yaml.",
        )
        return np.where(is_box, _IN_A_BOX, _IN_A_BOX + keypoints)

    def _ends_in_track_id(self, count: Ints, last: Floats) -> Mask:
        if self.context.is_truth:
            return np.zeros(len(count), bool)
        is_short = (count > 0) & (count <= _IN_A_BOX) & (last % 1 == 0) & (last > 0)
        fewest = 2 if is_short.any() and self.are_segments else _IN_A_BOX + 2
        sure, unclear = _track_ids_after_scores(count, last, fewest)
        return sure | unclear if unclear.any() and self._has_scores else sure

    @cached_property
    def _has_scores(self) -> bool:
        """Says whether the rows end in a score and a track id, by reading ahead until some show it.

        It is asked only when a row is unclear, or the source states ``track_ids``.
        """
        stated, first = self.context.options.track_ids, None
        if stated is False:
            return False
        for rows, count, last in self._read_ahead():
            sure, unclear = _track_ids_after_scores(count, last)
            if not unclear.all():
                return bool(sure.any() or ((count % 2 == 1) & (last % 1 > 0)).any())
            # Rows of six numbers are boxes with a score and an id. No model draws only triangles.
            if first is None and (is_longer := count > _IN_A_BOX + 2).any():
                first = rows.place(int(is_longer.argmax()))
        if stated is None and first:
            self.context.problems.add(
                first,
                "every row ends in 0 or 1, which may be a track id or the end of a polygon",
                "If the rows end in a score and a track id, add `track_ids: true`. If not, add "
                "`track_ids: false`.",
            )
        return True

    def _check_not_poses(self, rows: RowBatch, values: Floats, start: Ints, count: Ints) -> None:
        """Refuses polygons that look like poses, going by the first long rows of the source."""
        if self.may_be_poses and np.ptp(count) <= (0 if self.context.is_truth else 1):
            table = values[start[:, None] + np.arange(count.min())]
            if _look_like_poses(table):
                self.context.problems.add(
                    rows.place(0),
                    "these rows look like poses (a box and then keypoints), and not like polygons",
                    "Say how many numbers follow the box: `keypoints: 51` is 17 keypoints with x, "
                    "y and visibility. For polygons, add `keypoints: 0`.",
                )
        self.may_be_poses = False


def _with_short_segments(parsed: ParsedSource, is_truth: bool) -> ParsedSource:
    """Reads four coordinates as two points, where they are unlikely to be a box."""
    xyxy = parsed.boxes.xyxy
    is_polygon = parsed.attributes.get(_POLYGON, np.zeros(len(xyxy))) == 1
    if not is_polygon.any() and xyxy.max() <= 1 + _MARGIN:
        return parsed
    low, high = xyxy[:, :2], xyxy[:, 2:]
    points = (low + high) / 2, high - low  # They were read as a centre and a size.
    leaves_frame = np.abs(xyxy - 0.5).max(axis=1) > 0.5 + _MARGIN
    is_short = ~is_polygon & (leaves_frame | (is_polygon.mean() > 0.5))
    if is_truth or not is_polygon.any():
        # These may well be boxes. A mask gives two points where it is a line, one pixel thick.
        width, length = np.sort(np.abs(points[0] - points[1]).round(9)).T
        is_short &= (width == 0) & (length > 0) & (length <= _LONGEST_LINE)
    xyxy = np.where(is_short[:, None], np.hstack([np.minimum(*points), np.maximum(*points)]), xyxy)
    return replace(parsed, boxes=parsed.boxes.with_columns(xyxy=xyxy))


def _track_ids_after_scores(
    count: Ints, last: Floats, fewest: int = _IN_A_BOX + 2
) -> tuple[Mask, Mask]:
    """Gives two flags per row: it surely ends in a score and a track id, and it may do so.

    A last 0 or 1 is unclear, because it may also be a polygon's corner on the edge of the frame.
    """
    fits = (count >= fewest) & (count % 2 == 0) & (last % 1 == 0)
    return fits & (last > 1), fits & (last <= 1)


def _check_scores(context: ReadContext, parsed: ParsedSource, scores: Floats) -> None:
    """Adds a problem for scores that may be track ids, and for any in a truth."""
    are_whole, stated = (scores % 1 == 0).all(), context.options.track_ids
    place = parsed.places.of(int(scores.argmax()))
    if context.is_truth and (scores.any() or not context.problems):
        context.problems.add(
            place,
            "this truth has a score or a track id",
            "Check that `truth` has the labels, and not detections. For track ids, add "
            "`track_ids: true`. To skip the last column, add `columns: [class, cx, cy, w, h, "
            "skip]`.",
        )
    elif are_whole and scores.max() > 1 and stated is None:
        context.problems.add(
            place,
            "each box is followed by a whole number, which may be a track id",
            "For track ids, add `track_ids: true`. For scores, add `track_ids: false`.",
        )


def _look_like_poses(table: Floats) -> bool:
    """Says whether rows of numbers, of shape (rows, numbers), look like boxes with keypoints.

    Labels give each keypoint a visibility of 0, 1 or 2, and keypoints lie in their box.
    """
    length = table.shape[1]
    visibility = table[:, 6::3]
    if (length - _IN_A_BOX) % 3 == 0 and np.isin(visibility, (0, 1, 2)).all() and visibility.any():
        return True

    def in_box(x: Floats, y: Floats) -> Mask:
        reach = table[:, 2:4] / 2 + _MARGIN
        near = (abs(x - table[:, :1]) <= reach[:, :1]) & (abs(y - table[:, 1:2]) <= reach[:, 1:])
        unseen = (x == 0) & (y == 0)
        return np.asarray((near | unseen).mean(axis=1) >= 0.8)

    def surround(points: Floats, axis: int) -> Mask:
        offsets = np.where(points == 0, 0, points - table[:, [axis]])
        least = _LEAST_SPREAD * table[:, [2 + axis]]
        return np.asarray((offsets > least).any(axis=1) & (offsets < -least).any(axis=1))

    # Oriented boxes and small sets of polygons can pass the test below by chance. In those, the
    # numbers that a pose has for its size are a corner, so they lie in the "box" too.
    may_be_alike = length <= _IN_AN_ORIENTED_BOX + 1 or len(table) < _MANY_ROWS
    is_outline = may_be_alike & in_box(table[:, 2:3], table[:, 3:4]) & ~_crosses_itself(table)
    for step in (2, 3):
        end = length - (length - _IN_A_BOX) % step
        x, y = table[:, _IN_A_BOX:end:step], table[:, _IN_A_BOX + 1 : end : step]
        is_centred = surround(x, 0) & surround(y, 1)
        if x.shape[1] > 1 and (in_box(x, y) & (is_centred | ~is_outline)).mean() > 0.5:
            return True
    return False


def _crosses_itself(table: Floats) -> Mask:
    """Reads each row as a polygon, and says whether an edge at its first two corners cuts another.

    That is usual for a pose, and rare for a real polygon.
    """
    corners = table[:, :-1:2] + 1j * table[:, 1::2]
    start, end = corners[:, None], np.roll(corners, -1, axis=1)[:, None]
    edges = start, end
    first = start[..., [-1, 0, 1]].swapaxes(1, 2), end[..., [-1, 0, 1]].swapaxes(1, 2)

    def parts(line: tuple[Any, Any], points: tuple[Any, Any]) -> Any:
        one, other = (((point - line[0]) * (line[1] - line[0]).conj()).imag for point in points)
        return one * other < -1e-15

    return np.asarray((parts(first, edges) & parts(edges, first)).any(axis=(1, 2)))


def _is_yolo_row(row: Floats) -> bool:
    if len(row) < 5:
        return False
    class_id, box = row[0], row[1:5]
    if not is_whole(class_id, 0) or not all(-0.5 <= number <= 1.5 for number in box):
        return False
    if len(row) > 6:  # A polygon or a pose.
        return True
    # Corners, or a score in second place, would put the box well out of the frame.
    reach_from_the_middle = abs(box[:2] - 0.5) + box[2:] / 2
    return bool(reach_from_the_middle.max() <= 0.55)

"""Reads tables. Every other line-based format describes its columns, and then uses this reader."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Floats, Ints, Mask
from pytest_detgate.core.errors import Place
from pytest_detgate.core.frames import MAX_FRAMES
from pytest_detgate.core.image_ids import has_extension, image_id, tidy, video_name
from pytest_detgate.core.ordering import run_starts
from pytest_detgate.core.wording import quoted
from pytest_detgate.formats.odd_boxes import are_zeros, tell_corners
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.collector import BoxBatch, BoxCollector, Categorical
from pytest_detgate.formats.parsing.columns import (
    CLASS_NAME,
    FLAG_COLUMNS,
    TRACK_ID,
    ColumnLayout,
    Headers,
    Numbers,
    Positions,
    by_position,
    have_boxes,
    stated_layout,
)
from pytest_detgate.formats.parsing.context import ReadContext
from pytest_detgate.formats.parsing.decimals import read_column, refuse_thousands, with_points
from pytest_detgate.formats.parsing.frames import new_video, on_frames, video_per_file
from pytest_detgate.formats.parsing.merged_videos import MergedVideos
from pytest_detgate.formats.parsing.rows import RowBatch, row_batches
from pytest_detgate.formats.parsing.tracks import track_ids

if TYPE_CHECKING:
    from pytest_detgate.formats.recognition import FileSample
from pytest_detgate.formats.parsing.geometry import take_edges
from pytest_detgate.formats.parsing.values import (
    are_ids_and_names,
    parse_numbers,
    read_flags,
    read_scores,
)

_NOT_NUMBERS = ("image", "video", "class", *FLAG_COLUMNS, CLASS_NAME, TRACK_ID)

_MOST_FRACTION = 2
_MOST_OFF_CENTRE = 0.75
_FEWEST_IN_A_TRACK = 20


def read(context: ReadContext) -> ParsedSource:
    """Reads a table whose columns the spec states."""
    parsed, columns = read_table(context, stated_layout(context)), context.options.columns
    if "frame" in columns:
        videos = video_per_file(context)
        if "video" in columns:
            videos = [new_video(context, name) for name in parsed.images]
        return on_frames(context, parsed, videos)
    is_only_boxes = context.is_truth and columns == ("x", "y", "w", "h")
    if is_only_boxes and follow_each_other(parsed.boxes.xyxy, parsed.places.file):
        context.problems.add(
            parsed.places.of(0),
            "most boxes overlap the box in the row before, so each row may be one frame of a video",
            "These `columns` read each file as one image. For one row per frame, use `format: "
            "anti-uav`.",
        )
    return parsed


def recognise(sample: FileSample) -> bool:
    """Any rows of text may be a table."""
    return bool(sample.rows)


def read_table(context: ReadContext, layout: ColumnLayout) -> ParsedSource:
    """Reads the files of any line-based format, whose columns ``layout`` describes."""
    return _TableReader(context, layout).read()


def follow_each_other(xyxy: Floats, file: Ints) -> bool:
    """Says whether most boxes, and at least 20, overlap the previous box of their file by half.

    One target in successive frames does that, and the objects of one image do not.
    """
    has_area = (xyxy[:, 2:] > xyxy[:, :2]).all(axis=1)
    xyxy, is_next = xyxy[has_area], np.diff(file[has_area]) == 0
    area = np.prod(xyxy[:, 2:] - xyxy[:, :2], axis=1)
    sides = np.minimum(xyxy[1:, 2:], xyxy[:-1, 2:]) - np.maximum(xyxy[1:, :2], xyxy[:-1, :2])
    follows = is_next & (2 * sides.clip(0).prod(axis=1) >= np.maximum(area[1:], area[:-1]))
    return bool(follows.sum() >= max(_FEWEST_IN_A_TRACK, len(xyxy) / 2))


class _TableReader:
    """Turns the rows of one source into boxes, one batch at a time."""

    def __init__(self, context: ReadContext, layout: ColumnLayout) -> None:
        self.context = context
        self.layout = layout
        self.headers = Headers(context, layout.headers) if layout.headers else None
        self.bare_names: dict[str, Place] = {}
        self.file_names: dict[str, str] = {}
        """This maps the id of an image or a video to its first name that has an extension."""
        self.merged = MergedVideos()
        self.last_empty: dict[str | int, int] = {}
        """This maps a video's name or file index to the last frame that has a row with no box."""

    def read(self) -> ParsedSource:
        context, layout, collector = self.context, self.layout, BoxCollector(self.context)
        collector.codes["label"].of(layout.file_labels)
        for batch in map(self._batch, row_batches(context, layout.expected)):
            # Where a row's position is its frame, the format's reader needs every row as written.
            batch.is_sound |= context.options.format.has_a_row_per_frame
            collector.add(batch)
        by_rows, images = "image" in layout.columns, context.files.ids
        if by_rows:
            images = collector.spelt("image", image_id if context.is_truth else str)
        elif by_rows := "video" in layout.columns:
            images = collector.spelt("image", video_name)
        with context.problems.noted():
            self.merged.refuse()
        labels, label_names = self._labels(collector)
        keys = images if "video" in layout.columns else range(len(images))
        last_empty = (self.last_empty.get(key) for key in (keys if self.last_empty else ()))
        parsed = collector.parsed(
            images,
            labels,
            label_names=label_names,
            last_empty_frames={at: last for at, last in enumerate(last_empty) if last is not None},
            numbered=layout.numbered,
            normalized=layout.normalized,
            box_files=() if by_rows else context.files.paths,
        )
        if bare := self.bare_names:
            with_boxes = {images[at] for at in np.unique(parsed.boxes.image).tolist()}
            parsed = replace(parsed, bare_names={n: bare[n] for n in bare if n not in with_boxes})
        if layout.normalized:
            _check_fractions(context, parsed)
        # A `track` column that `columns` does not list stays text, which `tracks_among` reads.
        is_unlisted = self.headers and self.headers.track_header
        if "track" in parsed.attributes and context.is_truth and not is_unlisted:
            parsed = replace(parsed, track=track_ids(parsed.attributes["track"]))
        return parsed

    def _labels(self, collector: BoxCollector) -> tuple[list[str], list[str]]:
        """Gives the labels, and the names that their rows give beside a class id, if any do."""
        spell = _class_number if self.layout.numbered else str

        def pair(label: str | tuple[str, str]) -> tuple[str, str]:
            return (spell(label), "") if isinstance(label, str) else (spell(label[0]), label[1])

        named = {both for both in map(pair, collector.codes["label"]) if both[1]}
        is_sure = bool(self.headers and self.headers.surely_names_classes)
        if not are_ids_and_names(named, is_sure):
            return collector.spelt("label", lambda label: pair(label)[0]), []
        pairs = collector.spelt("label", pair)
        return [label for label, _ in pairs], [name for _, name in pairs]

    def _note_empty_frames(self, rows: RowBatch, at: Positions, is_empty: Mask) -> None:
        """Records each video's last frame among the rows that have no box."""
        at = {name: n if isinstance(n, int) else n[is_empty] for name, n in at.items()}
        rows = rows[is_empty]
        cells = [cell or "-1" for cell in rows.column(at["frame"])]
        frames = np.nan_to_num(read_column(self.context, rows, cells, "the frame"), nan=-1)
        keys = rows.column(at["video"]) if "video" in at else rows.file.tolist()
        videos, video = Categorical.of(keys)
        last = np.full(len(videos), -1.0)
        np.maximum.at(last, video, frames.clip(-1, 2 * MAX_FRAMES))
        for key, frame in zip(videos, last.tolist(), strict=True):
            name = video_name(key) if "video" in at else key
            self.last_empty[name] = max(self.last_empty.get(name, -1), int(frame))

    def _batch(self, rows: RowBatch) -> BoxBatch:
        """Gives the boxes in some rows."""
        context, layout = self.context, self.layout
        rows, at = self.headers.below(rows) if self.headers else by_position(context, layout, rows)
        names: dict[str, Categorical] = {
            name: _names_at(rows, at[name], are_ids=name == "class" and layout.numbered)
            for name in ("image", "video", "class")
            if name in at
        }
        kept = self._are_objects(rows, at, names)
        if "class" not in names:
            is_first = run_starts(rows.file)
            labels = [layout.file_labels[file] for file in rows.file[is_first].tolist()]
            names["class"] = Categorical(labels, is_first.cumsum() - 1)
        if not kept.all():
            rows, at = rows[kept], {k: n if isinstance(n, int) else n[kept] for k, n in at.items()}
            names = {name: _of_rows(column, kept) for name, column in names.items()}
        if CLASS_NAME in at:
            names["class"] = _paired(names["class"], Categorical.of(rows.column(at[CLASS_NAME])))
        numbers = layout.numbers(rows) if layout.numbers else self._numbers(rows, at)
        xyxy = take_edges(numbers)
        if "frame" in at and (is_nothing := are_zeros(xyxy)).any():
            self._note_empty_frames(rows, at, is_nothing & ~np.isnan(numbers["frame"]))
        if self.headers and TRACK_ID in at:
            numbers[self.headers.track_header] = np.array(rows.column(at[TRACK_ID]), object)
        flags = {
            name: read_flags(context.problems, rows.column(at[name]), name, rows.place)
            for name in FLAG_COLUMNS
            if name in at
        }
        return BoxBatch(
            xyxy,
            score=numbers.pop("score", None),
            attributes=numbers,
            image=names.get("image", names.get("video", rows.file)),
            label=names["class"],
            file=rows.file,
            line=rows.line,
            ignored=flags.get("difficult"),
            crowd=flags.get("crowd"),
        )

    def _are_objects(self, rows: RowBatch, at: Positions, names: Mapping[str, Categorical]) -> Mask:
        """Flags the rows that have a box and its names, and notes the images that have no box."""
        context = self.context
        kept, is_table = np.ones(len(rows), bool), context.options.format.needs_columns
        if is_table:
            self.merged.watch(rows, at, self.headers.video_column if self.headers else None)
        if "video" in names:
            kept = self._are_filled(rows, names["video"], kept, "video")
            self._check_one_file_each(rows, names["video"], "video", video_name)
        if "frame" in at and is_table and not (has_box := have_boxes(rows, at)).all():
            self._note_empty_frames(rows, at, kept & ~has_box)
            kept &= has_box
        if "image" in names:
            kept = self._are_filled(rows, names["image"], kept, "image")
            # A row with nothing but an image states a background image.
            has_box, (images, image) = have_boxes(rows, at), names["image"]
            for row in np.flatnonzero(kept & ~has_box & context.is_truth).tolist():
                if not has_extension(name := images[image[row]]):
                    self.bare_names[image_id(name)] = rows.place(row)
            if context.is_truth:
                self._check_one_file_each(rows, names["image"], "image", image_id)
            kept &= has_box
        return self._are_filled(rows, names["class"], kept, "class") if "class" in names else kept

    def _check_one_file_each(
        self, rows: RowBatch, names: Categorical, kind: str, id_of: Callable[[str], str]
    ) -> None:
        """Refuses names such as `a.jpg` and `a.png`, which are two images or videos with one id."""
        for nth, name in enumerate(names.values):
            own = id_of(name)
            if not (suffix := tidy(name)[len(own) :].lower()):
                continue
            first = self.file_names.setdefault(own, name)
            if not first.lower().endswith(suffix):
                self.context.problems.add(
                    rows.place(int((names.position == nth).argmax())),
                    f"{quoted(name)} and {quoted(first)} are both the {kind} {quoted(own)}",
                    f"Give each {kind} its own name. A different extension is not enough.",
                )

    def _are_filled(self, rows: RowBatch, names: Categorical, needed: Mask, column: str) -> Mask:
        """Gives one flag per row. An empty name in a ``needed`` row becomes a problem."""
        is_filled: Mask = np.fromiter(names.values, bool, len(names.values))[names.position]
        self.context.problems.add_each(
            np.flatnonzero(needed & ~is_filled),
            lambda row: (rows.place(row), f"the {column} is missing"),
            "Fill it in on every row.",
        )
        return needed & is_filled

    def _numbers(self, rows: RowBatch, at: Positions) -> Numbers:
        context, layout = self.context, self.layout
        plain = {name: rows.numbers(at[name]) for name in at if name not in _NOT_NUMBERS}
        known = {name: numbers for name, numbers in plain.items() if numbers is not None}
        at = {name: at[name] for name in plain if name not in known}
        columns = {name: rows.column(at[name]) for name in at if name != "score"}
        for name in columns.keys() & {"track", *layout.columns[layout.least :]}:
            columns[name] = [cell or "-1" for cell in columns[name]]
        numbers = {name: read_column(context, rows, cells, name) for name, cells in columns.items()}
        if rows.decimals and not layout.normalized:
            refuse_thousands(context, rows, columns, numbers)
        if "score" in at:
            numbers["score"] = read_scores(
                context.problems, with_points(rows, rows.column(at["score"])), rows.place
            )
        return known | numbers


def _names_at(rows: RowBatch, position: int | Ints, are_ids: bool) -> Categorical:
    """Gives a column of names. Plain class ids are read as numbers, so that no cell is a string."""
    numbers = rows.numbers(position) if are_ids else None
    if numbers is None or not ((numbers % 1 == 0) & (abs(numbers) < 2**31)).all():
        return Categorical.of(rows.column(position))
    ids, index = Categorical.of(numbers.astype(int).tolist())
    return Categorical(list(map(str, ids)), index)


def _of_rows(names: Categorical, kept: Mask) -> Categorical:
    """Keeps some rows of a column. Every name but the empty one stays in ``values``."""
    is_filled = np.fromiter(names.values, bool, len(names.values))
    return Categorical(
        list(filter(None, names.values)), (is_filled.cumsum() - 1)[names.position[kept]]
    )


def _paired(one: Categorical, other: Categorical) -> Categorical:
    """Gives a column whose value in each row is the pair of the two columns' values."""
    count = len(other.values)
    used, position = np.unique(
        one.position.astype(np.int64) * count + other.position, return_inverse=True
    )
    pairs = [(one.values[at // count], other.values[at % count]) for at in used.tolist()]
    return Categorical(pairs, position)


def _class_number(cell: str) -> str:
    """Spells a class id in one way, so ``0.0`` is ``0``. Other text stays, and is refused later."""
    number = parse_numbers([cell.replace(",", ".")])[0]
    return str(int(number)) if abs(number) < 2**53 and number.is_integer() else cell


def _check_fractions(context: ReadContext, parsed: ParsedSource) -> None:
    """Refuses boxes in pixels in a source that should hold fractions of the image size.

    A detection may leave the frame. So detections are refused only if most of them are far outside
    it and at least as large as it.
    """
    xyxy = parsed.boxes.xyxy
    if not len(xyxy) or max(0.5 - xyxy.min(), xyxy.max() - 0.5) <= _MOST_OFF_CENTRE:
        return
    low, high = xyxy[:, :2], xyxy[:, 2:]
    is_far = np.abs(xyxy).max(axis=1) > _MOST_FRACTION
    if context.is_truth:
        is_far |= np.abs((low + high) / 2 - 0.5).max(axis=1) > _MOST_OFF_CENTRE
    elif (is_far & ((high - low).max(axis=1) >= 1)).mean() <= 0.5:
        return

    context.problems.add_each(
        np.flatnonzero(is_far),
        partial(tell_corners, xyxy, parsed.places),
        "Normalised coordinates lie between 0 and 1. If these are pixels, use `format: table` "
        "without `normalized`.",
    )

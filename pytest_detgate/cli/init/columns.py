"""Decides what the columns of a table hold, from its header and its first rows."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

import numpy as np

from pytest_detgate.cli.init.draft import TOP, Draft
from pytest_detgate.core.boxes import Floats
from pytest_detgate.core.frames import FrameIds
from pytest_detgate.core.wording import listing
from pytest_detgate.formats.format import BOX_LAYOUTS
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.columns import FLAG_COLUMNS
from pytest_detgate.formats.parsing.dialect import by_bare_name
from pytest_detgate.formats.parsing.tracks import TRACK_NAMES
from pytest_detgate.formats.recognition import SampleRow

# Header names in lower case, without separators. The first that a header has is taken.
_HEADERS = {
    "image": "filename imagename imagepath imagefile filepath image file path imageid img "
    "framename",
    "video": "videoname videofile videopath video videoid clipname clip clipid sequencename "
    "sequence seqname seq",
    "frame": "frame frameid frameindex frameidx framenumber framenum frameno framenr",
    "track": " ".join([*TRACK_NAMES, "id"]),
    "class": "classname labelname categoryname class label category classid categoryid cls name",
    "score": "score confidence conf probability prob",
    "difficult": "difficult ignore",
    "crowd": "iscrowd crowd isgroupof",
    "x1": "x1 xmin minx left xtl bbleft",
    "y1": "y1 ymin miny top ytl bbtop",
    "x2": "x2 xmax maxx right xbr",
    "y2": "y2 ymax maxy bottom ybr",
    "cx": "cx xc xcenter centerx xcentre centrex",
    "cy": "cy yc ycenter centery ycentre centrey",
    "x": "x",
    "y": "y",
    "w": "bboxwidth boxwidth bbwidth w width",
    "h": "bboxheight boxheight bbheight h height",
    "skip": "area depth imagewidth imageheight source isoccluded istruncated isdepiction isinside "
    + " ".join(f"xclick{nth}{axis}" for nth in "1234" for axis in "xy"),
}
_CHOICES = (
    "image, video, frame, track, class, score, x1 y1 x2 y2, x y w h, cx cy w h, difficult, "
    "crowd and skip"
)
_OPEN_IMAGES = (
    "Open Images labels only some classes in an image, and its table of boxes does not say which. "
    "Here each image counts as fully labelled, so there may be more false positives than its own "
    "evaluation gives."
)


class _Header:
    """A table's header, with the sampled rows below it."""

    def __init__(self, row: SampleRow, rows: Sequence[SampleRow]) -> None:
        self.row = row
        self._below = [own for own in rows if not np.isnan(own.numbers).all()]
        self.written = by_bare_name(row.cells)
        self.candidates = {
            column: found
            for column, names in _HEADERS.items()
            if (found := [self.written[name] for name in names.split() if name in self.written])
        }
        """Each column maps to the cells of the header that may name it, likeliest first."""

    def numbers(self, name: str) -> Floats:
        """Gives the filled cells of a column, with NaN for text."""
        at = self.row.cells.index(name)
        return np.array([row.numbers[at] for row in self._below if any(row.cells[at : at + 1])])

    def is_whole(self, name: str) -> bool:
        return bool((self.numbers(name) % 1 == 0).all())


def settle_columns(
    draft: Draft, role: str, rows: Sequence[SampleRow], truth: ParsedSource | None
) -> None:
    """Sets ``columns`` from the header among the sampled rows, or asks for them."""
    is_for_video = truth is not None and isinstance(truth.images, FrameIds)
    if (row := next((row for row in rows if np.isnan(row.numbers).all()), None)) is None:
        example = f"{'frame,' * is_for_video}class,{'score,' * (role != 'truth')}x1,y1,x2,y2"
        draft.ask(
            f"--{role}-columns COLUMN,...",
            f"The table has no header. The row at {rows[0].place} is "
            f"{' '.join(rows[0].cells)[:100]!r}. Name the columns in order, such as {example}. "
            f"The choices are {_CHOICES}. If it is not a plain table, give --{role}-format.",
        )
        return
    header = _Header(row, rows)
    columns = {column: names[0] for column, names in header.candidates.items()}
    _place_frames(header, columns, are_stills=truth is not None and not is_for_video)
    wanted = ["image", "video", "frame", "class"]
    wanted += FLAG_COLUMNS if role == "truth" else ["score"]
    is_video = "frame" in columns or "sequence" in draft.keys[TOP]
    if role == "truth" and is_video and _has_tracks(header):
        wanted.insert(3, "track")
    box = next((box for box in BOX_LAYOUTS if columns.keys() >= set(box)), ())
    columns = {column: columns[column] for column in (*wanted, *box) if column in columns}
    if not (doubt := _doubt(role, header, columns, rows)):
        draft.set(role, "columns", columns, "from the header")
        if role == "truth" and "isgroupof" in header.written:
            draft.notes.append(_OPEN_IMAGES)
        return
    if "frame" in columns:
        columns.pop("image", None)
    so_far = ",".join(f"{column}={name}" for column, name in columns.items())
    draft.ask(
        f"--{role}-columns COLUMN=HEADER,...",
        f"The header at {row.place} is {listing(row.cells, 20)}. {doubt} The choices are "
        f"{_CHOICES}. Start from this:",
        f"--{role}-columns {shlex.quote(so_far)}",
    )


def _place_frames(header: _Header, columns: dict[str, str], are_stills: bool) -> None:
    """Leaves ``frame`` in the columns only where it numbers the frames of a video.

    ``are_stills`` says that the table has to join a truth of still images.
    """
    if "video" in columns and "frame" not in columns and "image" in columns:
        if header.is_whole(columns["image"]):
            columns["frame"] = columns.pop("image")
    elif "frame" in columns:
        is_alone = "video" not in columns and (are_stills or "image" in columns)
        if is_alone or not header.is_whole(columns["frame"]):
            columns.setdefault("image", columns.pop("frame"))


def _has_tracks(header: _Header) -> bool:
    """Says whether a column may hold track ids. An ``id`` that never repeats numbers the rows."""
    if "track" not in header.candidates or not header.is_whole(header.candidates["track"][0]):
        return False
    name = header.candidates["track"][0]
    ids = header.numbers(name)
    return name != header.written.get("id") or len(np.unique(ids)) < len(ids)


def _doubt(role: str, header: _Header, columns: dict[str, str], rows: Sequence[SampleRow]) -> str:
    """Says what is unclear in the header, or gives no text if all is clear."""
    known = {name for names in header.candidates.values() for name in names}
    unknown = [cell for cell in header.row.cells if cell not in known]
    is_one_file = len({row.place.path for row in rows}) == 1
    scores = header.candidates.get("score", ()) if role == "truth" else ()
    if not columns.keys() & {"w", "x2"}:
        return "It does not show which columns are the box."
    if "x" in columns:
        return "x and y may be the top left corner (x, y) or the centre (cx, cy)."
    if "video" in columns and "frame" not in columns:
        return "It names a video, and no frame number. Add the frame, or leave out the video."
    if "image" in columns and "frame" in columns:
        return "It names both an image and a video's frame. Keep only one of them."
    if "track" in columns and columns["track"] == header.written.get("id"):
        return f"Keep the track only if {columns['track']!r} follows an object through its video."
    if is_one_file and not columns.keys() & {"image", "frame"}:
        return "It has no known name for the image. If no column has the image, export one."
    if any((header.numbers(name) != 1).any() for name in scores):
        return "It has scores, so it may be predictions. Give the labels as the first path."
    if unknown:
        return (
            f"Check that {listing(unknown)} can be left out. Keep a column if it is a score, a "
            "flag to ignore a box, or the name of a video."
        )
    return ""

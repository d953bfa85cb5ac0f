"""Refuses a table with frames of several videos, if ``columns`` leaves out its video column."""

from __future__ import annotations

from pytest_detgate.core.errors import FileError
from pytest_detgate.core.wording import quoted
from pytest_detgate.formats.parsing.columns import Positions
from pytest_detgate.formats.parsing.rows import RowBatch
from pytest_detgate.formats.parsing.values import is_number


class MergedVideos:
    """Watches a column that is not read, for two videos that have the same frame number.

    That column has a header that starts with ``video``, or else it holds text and comes just before
    the frame numbers.
    """

    def __init__(self) -> None:
        self._video_of: dict[tuple[int, str], str] = {}
        self._frame_of: dict[str, str] = {}
        self._clash: FileError | None = None
        self._has_a_long_video = False

    def watch(self, rows: RowBatch, at: Positions, headed: int | None) -> None:
        """``headed`` is the position of the column with that header, if there is one."""
        frames = at.get("frame", at.get("image"))
        if "video" in at or not isinstance(frames, int) or not len(rows):
            return
        column, top = frames - 1 if headed is None else headed, rows.row(0)
        is_read = any(isinstance(other, int) and other == column for other in at.values())
        if column < 0 or is_read or max(column, frames) >= len(top):
            return
        if headed is None and (is_number(top[column]) or not top[frames].isdecimal()):
            return
        # With a `frame` column each file is a video, and with an `image` column they are one set.
        files = rows.file.tolist() if "frame" in at else [0] * len(rows)
        cells = zip(files, rows.column(frames), rows.column(column), strict=True)
        for row, (file, frame, video) in enumerate(cells):
            # A column of box names also differs within a frame, but no name is in two frames.
            self._has_a_long_video |= self._frame_of.setdefault(video, frame) != frame
            other = self._video_of.setdefault((file, frame), video)
            if other != video and not self._clash:
                self._clash = FileError(
                    rows.place(row),
                    f"{quoted(video)} and {quoted(other)} both have a frame {quoted(frame)}, so "
                    "they would be read as one image",
                    "Name those two columns `video` and `frame` in `columns`.",
                )
        self._has_a_long_video |= headed is not None

    def refuse(self) -> None:
        """Raises FileError if the rows showed two videos with the same frame."""
        if self._clash and self._has_a_long_video:
            raise self._clash

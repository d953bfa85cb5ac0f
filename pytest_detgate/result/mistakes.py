"""The mistakes that a failure lists, and the table of every mistake."""

from typing import Literal

from msgspec import Struct

Kind = Literal["miss", "false positive"]

COLUMNS = (
    "spec", "candidate", "image", "file", "video", "frame", "class", "size", "mistake",
    "x1", "y1", "x2", "y2", "score", "cause", "new",
)  # fmt: skip
"""The file of mistakes has these columns."""


class Span(Struct, frozen=True):
    """Some frames of one video in which one thing went wrong."""

    video: str
    first: int
    last: int
    seconds: float | None
    """It is None if the frame rate is not known."""
    what: str
    """Examples are ``lost`` and ``2 false alarms``."""
    track: int | None = None
    """The id of the target, if the labels have several ids."""


class Mistake(Struct, frozen=True):
    """One miss or one false positive. With a ``span``, it is one example from that span."""

    image: str
    class_name: str
    box: tuple[float, float, float, float]
    where: str
    """It gives the box in words, such as ``6x6 at 100,100``."""
    cause: str
    detail: str
    """These numbers show the cause, such as ``0.38, was 0.80``."""
    span: Span | None = None


class VideoCount(Struct, frozen=True):
    """One video's part of a group's total."""

    video: str
    total: int
    baseline: int | None = None
    """It is given for false alarms, which have no group of new ones."""


class MistakeGroup(Struct, frozen=True):
    """The mistakes under one heading of a failure, of which only the ``first`` are listed."""

    title: str
    """An example is ``newly missed``."""
    total: int
    causes: dict[str, int]
    """These counts add up to ``total``."""
    first: tuple[Mistake, ...]
    videos: tuple[VideoCount, ...] = ()
    """The worst video comes first."""
    spans: int | None = None
    """The number of spans, if ``first`` lists spans."""

    @property
    def entries(self) -> int:
        """Gives the length that ``first`` would have with no limit."""
        return self.total if self.spans is None else self.spans


class MistakeImage(Struct, frozen=True, array_like=True, gc=False):
    """An image that has a mistake. Its sides are 0 if they are not known."""

    id: str
    path: str | None
    """The image file, if one was found."""
    stated_name: str | None
    """The name that the truth gives to the image file."""
    width: int
    height: int
    video: str | None
    frame: int | None


class MistakeType(Struct, frozen=True, array_like=True):
    """The columns of the table of mistakes that many rows have in common."""

    class_id: int
    size: str | None
    mistake: str
    cause: str | None
    is_new: bool | None


class MistakeTable(Struct, frozen=True, kw_only=True):
    """Every miss and false positive. The arrays are little-endian bytes, with a row for each."""

    classes: list[str]
    images: list[MistakeImage]
    types: list[MistakeType]
    image: bytes
    """An int32 index into ``images``."""
    type: bytes
    """An int32 index into ``types``."""
    numbers: bytes
    """Five float64 values: x1, y1, x2, y2 and the score, which is NaN if there is none."""

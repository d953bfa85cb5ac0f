"""The key `video`: the frame rate, and when an operator would be called."""

import re
from fractions import Fraction
from typing import Annotated

from msgspec import Meta

from pytest_detgate.spec.section import Section, Written

MAX_WINDOW = 300

_SECONDS_IN = {"ms": Fraction(1, 1000), "s": Fraction(1), "min": Fraction(60), "h": Fraction(3600)}
_DECIMAL = r"(\d{1,12}(?:\.\d{0,12})?|\.\d{1,12})"


def parse_time(written: object) -> Fraction:
    """Reads a time such as ``500ms`` as exact seconds. Raises ValueError."""
    text = str(written).strip().lower()
    if found := re.fullmatch(rf"{_DECIMAL}\s*(ms|s|min|h)", text):
        return Fraction(found[1]) * _SECONDS_IN[found[2]]
    if text == "0":
        return Fraction(0)
    raise ValueError(f"must be a time in ms, s, min or h, such as 500ms, not {written!r}.")


def parse_fps(written: object) -> Fraction:
    """Reads a frame rate such as ``25``, ``29.97`` or ``30000/1001`` exactly. Raises ValueError."""
    found = re.fullmatch(rf"{_DECIMAL}(?:\s*/\s*([1-9]\d{{0,8}}))?", str(written).strip())
    if not found or not Fraction(found[1]):
        raise ValueError(f"must be frames per second, such as 25 or 30000/1001, not {written!r}.")
    return Fraction(found[1]) / int(found[2] or 1)


def _confirm(written: object) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,9})\s*of\s*(\d{1,9})", str(written).strip().lower())
    if not found or not 1 <= int(found[1]) <= int(found[2]) <= MAX_WINDOW:
        raise ValueError(f"must be M of N frames, such as 3 of 5, with M <= N <= {MAX_WINDOW}.")
    return int(found[1]), int(found[2])


class VideoKeys(Section, frozen=True):
    """The frame rate, and the rules for detecting a target and for raising an alarm."""

    fps: Annotated[Fraction, Written(float | str, parse_fps)] | None = None
    """Frames per second, for videos whose files do not state it."""
    confirm: Annotated[tuple[int, int], Written(str, _confirm)] = (1, 1)
    """How many frames confirm a target or an alarm, such as `3 of 5`. The default is `1 of 1`."""
    realarm: Annotated[Fraction, Written(str, parse_time)] = Fraction(10)
    """After a false alarm, its video and class raise none for this long. The default is `10s`."""
    radius: Annotated[float, Meta(ge=0, le=1_000_000)] = 16
    """Two boxes are in one place if their centres are at most this many pixels apart."""

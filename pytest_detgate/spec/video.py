"""The key `video`: the frame rate, and when an operator would be called."""

from __future__ import annotations

import re
from fractions import Fraction
from typing import Annotated

from pydantic import Field, PlainValidator, WithJsonSchema

from pytest_detgate.spec.section import Section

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
    raise ValueError(f"is a time, so it needs ms, s, min or h, as in 500ms. It is {written!r}.")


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


_TEXT, _NUMBER_OR_TEXT = ({"type": kind} for kind in ("string", ["number", "string"]))


class VideoKeys(Section):
    """How the frames of a video turn into times, targets and alarms."""

    fps: Annotated[Fraction | None, PlainValidator(parse_fps), WithJsonSchema(_NUMBER_OR_TEXT)] = (
        Field(None, description="Frames per second, for the videos whose files state no rate.")
    )
    confirm: Annotated[tuple[int, int], PlainValidator(_confirm), WithJsonSchema(_TEXT)] = Field(
        default_factory=lambda: (1, 1),
        description="M of N: so many hits in so many frames confirm.",
    )
    realarm: Annotated[Fraction, PlainValidator(parse_time), WithJsonSchema(_TEXT)] = Field(
        default_factory=lambda: Fraction(10), description="The least time between two alarms: 10s."
    )
    radius: Annotated[float, Field(ge=0, le=1e6)] = Field(
        16, description="Boxes whose centres are this many pixels apart are near."
    )

"""The key `video`: the frame rate."""

from __future__ import annotations

import re
from fractions import Fraction
from typing import Annotated

from pydantic import Field, PlainValidator, WithJsonSchema

from pytest_detgate.spec.section import Section

_DECIMAL = r"(\d{1,12}(?:\.\d{0,12})?|\.\d{1,12})"


def parse_fps(written: object) -> Fraction:
    """Reads a frame rate such as ``25``, ``29.97`` or ``30000/1001`` exactly. Raises ValueError."""
    found = re.fullmatch(rf"{_DECIMAL}(?:\s*/\s*([1-9]\d{{0,8}}))?", str(written).strip())
    if not found or not Fraction(found[1]):
        raise ValueError(f"must be frames per second, such as 25 or 30000/1001, not {written!r}.")
    return Fraction(found[1]) / int(found[2] or 1)


_NUMBER_OR_TEXT = {"type": ["number", "string"]}


class VideoKeys(Section):
    """What the files of a video may leave unsaid."""

    fps: Annotated[Fraction | None, PlainValidator(parse_fps), WithJsonSchema(_NUMBER_OR_TEXT)] = (
        Field(None, description="Frames per second, for the videos whose files state no rate.")
    )

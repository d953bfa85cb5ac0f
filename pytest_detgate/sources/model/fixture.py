"""A user's callable as a detector."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any

from pytest_detgate.errors import Place
from pytest_detgate.sources.model.content import read_picture
from pytest_detgate.sources.model.detector import Card, Found, Picture, PictureError, describe
from pytest_detgate.sources.model.shapes import SHAPES, read_result


class FixtureDetector:
    card = Card()

    def __init__(self, name: str, function: Callable[[Path], Any]) -> None:
        self._model = f"the model of fixture {name!r}"
        self._function = function

    def detect(self, pictures: Sequence[Picture]) -> Generator[Found]:
        for picture in pictures:
            read_picture(picture)
            returned = self._call(picture)
            try:
                found = read_result(returned)
            except Exception as error:  # Converting a tensor runs its library's code.
                problem = error if isinstance(error, ValueError) else describe(error)
                raise PictureError(
                    picture, f"{self._model} gave an unusable result: {problem}. {SHAPES}"
                ) from None
            yield found

    def _call(self, picture: Picture) -> Any:
        try:
            return self._function(picture.path)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # Also pytest.skip, which must not excuse the gates.
            frames = traceback.extract_tb(error.__traceback__)[1:]
            calls = [
                f"\n  {Place(frame.filename, frame.lineno)} in {frame.name}" for frame in frames
            ]
            if len(calls) > 6:
                calls[3:-3] = ["\n  ..."]
            problem = f"{self._model} raised {describe(error)}{''.join(calls)}"
            raise PictureError(picture, problem) from None

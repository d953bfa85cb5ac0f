"""What the specs and xdist workers of one run tell each other of a model, besides its results."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pytest_detgate.errors import DataError
from pytest_detgate.sources.model.detector import Picture, PictureError


@dataclass(frozen=True)
class Notebook:
    """One file per note. The caller holds the model's lock."""

    folder: Path

    def token(self) -> str:
        """New in each run: a cluster outlives it, and the fixture may then give another model."""
        if not (self.folder / "token").exists():
            self._write("token", uuid.uuid4().hex)
        return self._read("token")

    @contextmanager
    def failing_once(self, setup_key: str, pictures: Sequence[Picture]) -> Iterator[None]:
        """Repeats an earlier error of this set-up or these pictures, without trying again."""
        notes = set(os.listdir(self.folder))
        if setup_key in notes:
            raise DataError(self._read(setup_key))
        for picture in pictures:
            if picture.key in notes:
                raise PictureError(picture, self._read(picture.key))
        try:
            yield
        except PictureError as error:
            self._write(error.picture.key, error.problem)
            raise
        except DataError as error:
            self._write(setup_key, str(error))
            raise

    def _write(self, name: str, text: str) -> None:
        (self.folder / name).write_text(text, "utf-8", "backslashreplace")

    def _read(self, name: str) -> str:
        return (self.folder / name).read_text("utf-8")

"""Version 1 of the stored file, with one line for each image. Every release must open it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, count, islice
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from pytest_detgate.baseline.stored import RESTORE, Contents, Settings, Size, first_line, laps
from pytest_detgate.core.boxes import Boxes, Ints
from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.core.ordering import chunks
from pytest_detgate.core.wording import printable
from pytest_detgate.model_run import ModelRun

_BATCH_BYTES = 1 << 16
_BATCH_ROWS = 4096


class StoredDetection(msgspec.Struct, array_like=True, forbid_unknown_fields=True, gc=False):
    """One detection as the file has it: a list of a label, a score and four edges."""

    label: str
    score: float | None
    x1: float
    y1: float
    x2: float
    y2: float
    lap: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] = 0


class StoredImage(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """One image that the model saw, which is one line of the file."""

    id: str
    detections: msgspec.Raw
    """The list of rows is decoded in batches, so that few are Python objects at once."""
    size: Size | None = None
    """The width and height that turned the model's fractions into these pixels."""


class ImageFile(Settings):
    """A whole file of version 1."""

    version: Literal[1]
    images: list[StoredImage]
    saw_every_image: bool = True
    """It is False if an image with truths has no row, and nothing proved that the model saw it."""
    blank_images: frozenset[str] = frozenset()
    """It names those images. Without it, any image that has no stored row may be one."""


_ROWS = msgspec.json.Decoder(list[StoredDetection])


def image_lines(run: ModelRun, kept: Ints, keeps_order: bool) -> Iterator[bytes]:
    """Gives each image's line, with those detections whose rows are in ``kept``."""
    detections, images = run.output, run.dataset.images.ids
    boxes = detections.labelled
    by_image = kept[np.argsort(boxes.image[kept], kind="stable")]
    rows = _rows(boxes, detections.labels, by_image, laps(boxes.image) if keeps_order else None)
    lengths = np.bincount(boxes.image[kept], minlength=len(images)).tolist()
    encode, was_scaled = (
        msgspec.json.Encoder().encode,
        detections.normalized and run.dataset.in_pixels,
    )
    for image, length, size in zip(images, lengths, detections.images.size, strict=True):
        scale = b'"size": [%.10g,%.10g], ' % tuple(size) if was_scaled and length else b""
        values = encode(image), scale, encode(list(islice(rows, length)))
        yield b'{"id": %b, %b"detections": %b}' % values


def _rows(
    boxes: Boxes, labels: Sequence[str], order: Ints, lap: Ints | None
) -> Iterator[tuple[object, ...]]:
    """Gives the rows with every digit, since the last one can decide a match at the threshold."""
    for part in chunks(len(order), _BATCH_ROWS):
        batch = order[part]
        yield from zip(
            map(labels.__getitem__, boxes.class_id[batch].tolist()),
            [None] * len(batch) if boxes.score is None else boxes.score[batch].tolist(),
            *boxes.xyxy[batch].T.tolist(),
            *([] if lap is None else [lap[batch].tolist()]),
            strict=True,
        )


class ImageReader:
    """Decodes the file's images into columns, and names the line of any that is damaged."""

    def __init__(self, path: Path, data: bytes, document: ImageFile) -> None:
        self.path, self.document, self.images = path, document, document.images
        self.first_line = first_line(data, b'\n  "images": [', len(self.images))
        self.most_rows = min(data.count(b"["), len(data) // len('["",0,0,0,0,0]'))
        self.labels: dict[str, int] = defaultdict(count().__next__)

    def contents(self) -> Contents:
        ids = self.ids()
        xyxy, score, image, label = self.columns()
        reversed_corners = (xyxy[:, 2] < xyxy[:, 0]) | (xyxy[:, 3] < xyxy[:, 1])
        if reversed_corners.any():
            raise self.error(image[reversed_corners.argmax()], "has a box with reversed corners")
        unscored = np.isnan(score)
        if unscored.any() and not unscored.all():
            raise self.error(image[unscored.argmax()], "has no score where others have one")
        unproven = np.full(len(ids), not self.document.saw_every_image)
        if blank := self.document.blank_images:
            unproven &= [name in blank for name in ids]
        size = None
        if any(own.size for own in self.images):
            size = np.array([own.size or (np.nan, np.nan) for own in self.images])[image]
        boxes = Boxes(xyxy, image, label, None if unscored.any() else score)
        line = None if self.first_line is None else image + self.first_line
        return Contents(ids, boxes, list(self.labels), line, unproven, size)

    def ids(self) -> list[str]:
        ids = [image.id for image in self.images]
        if len(set(ids)) < len(ids):
            repeated = Counter(ids).most_common(1)[0][0]
            raise self.error(ids.index(repeated, ids.index(repeated) + 1), "is listed twice")
        return ids

    def columns(self) -> list[NDArray[Any]]:
        """Gives the boxes, scores (NaN for none), images and labels, in the model's own order."""
        xyxy, score = np.empty((self.most_rows, 4)), np.empty(self.most_rows)
        label, lap = np.empty((2, self.most_rows), np.int32)
        lengths: list[int] = []
        labels, stop = self.labels, 0
        for by_image in self.batches():
            lengths += map(len, by_image)
            rows = list(chain.from_iterable(by_image))
            part = slice(stop, stop := stop + len(rows))
            xyxy[part, 0], xyxy[part, 1] = [row.x1 for row in rows], [row.y1 for row in rows]
            xyxy[part, 2], xyxy[part, 3] = [row.x2 for row in rows], [row.y2 for row in rows]
            score[part], lap[part] = [row.score for row in rows], [row.lap for row in rows]
            label[part] = [labels[row.label] for row in rows]
        image = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
        order = np.argsort(lap[:stop], kind="stable") if lap[:stop].any() else slice(stop)
        return [column[order] for column in (xyxy, score, image, label)]

    def batches(self) -> Iterator[list[list[StoredDetection]]]:
        batch, size = [], 0
        for index, image in enumerate(self.images):
            batch.append(self.rows(index))
            size += len(image.detections)
            if size > _BATCH_BYTES:
                yield batch
                batch, size = [], 0
        yield batch

    def rows(self, index: int) -> list[StoredDetection]:
        try:
            return _ROWS.decode(self.images[index].detections)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise self.error(index, f"has a damaged detection: {printable(str(error))}") from None

    def error(self, index: int, complaint: str) -> DataError:
        place = Place(self.path, self.first_line and self.first_line + int(index))
        return DataError(f"{place}: the image {self.images[index].id!r} {complaint}. {RESTORE}")

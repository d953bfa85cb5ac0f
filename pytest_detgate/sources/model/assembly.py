"""From each picture's result to one Reading of the whole set."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from pytest_detgate.boxes import Boxes, Ints
from pytest_detgate.errors import DataError, Place, counted
from pytest_detgate.sources.dataset import ValidationSet
from pytest_detgate.sources.model.detector import ROW, Card, Found, Picture
from pytest_detgate.sources.reading import Places, Reading

_Seen = Sequence[tuple[Picture, Found]]


def assemble(
    validation_set: ValidationSet, pictures: Sequence[Picture], results: Sequence[Found], card: Card
) -> Reading:
    seen = [
        (picture, found) for picture, found in zip(pictures, results, strict=True) if found.rows
    ]
    scored = _agreed(seen, lambda found: found.scored, "scores")
    numbered = _agreed(seen, lambda found: found.numbered, "class ids")
    rows = np.frombuffer(b"".join(found.rows for found in results), ROW)
    counts = [len(found.rows) // ROW.itemsize for found in results]
    image = np.repeat(np.arange(len(results), dtype=np.int32), counts)
    classes = rows[:, 5].astype(np.int64)
    class_id: Ints
    if numbered:
        ids, class_id = np.unique(classes, return_inverse=True)
        labels = [str(number) for number in ids]
    else:
        labels, class_id = _shared_labels(results, image, classes)
    return Reading(
        Boxes(rows[:, :4].copy(), image, class_id, rows[:, 4].copy() if scored else None),
        validation_set.images,
        labels,
        Places([picture.path for picture in pictures], image),
        numbered=numbered,
        names=card.names or (_names_of_ids(seen) if numbered else {}),
        complete=True,
        notes=(*card.notes, *_size_notes(validation_set, pictures, results)),
    )


def _agreed(seen: _Seen, has: Callable[[Found], bool], what: str) -> bool:
    examples = {has(found): Place(picture.path) for picture, found in reversed(seen)}
    if len(examples) > 1:
        raise DataError(
            f"{examples[False]}: the model gave no {what} here, but did for {examples[True]}. "
            "It must answer in one form for every picture."
        )
    return False not in examples


def _shared_labels(results: Sequence[Found], image: Ints, classes: Ints) -> tuple[list[str], Ints]:
    """Each picture numbered its own labels from 0."""
    words = [word for found in results for word in found.names.values()]
    labels, label_of_word = np.unique(np.array(words), return_inverse=True)
    first_word = np.cumsum([0, *(len(found.names) for found in results)])
    return labels.tolist(), label_of_word[first_word[image] + classes]


def _names_of_ids(seen: _Seen) -> dict[int, str]:
    names: dict[int, str] = {}
    for picture, found in seen:
        for number, name in found.names.items():
            if names.setdefault(number, name) != name:
                raise DataError(
                    f"{Place(picture.path)}: the model calls class {number} {name!r} here, and "
                    f"{names[number]!r} elsewhere. If its ids vary, return the names alone."
                )
    return dict(sorted(names.items()))


def _size_notes(
    validation_set: ValidationSet, pictures: Sequence[Picture], results: Sequence[Found]
) -> Iterator[str]:
    """Not an error: labelling tools often state a wrong size beside boxes that are right."""
    decoded = np.array([found.size or (np.nan, np.nan) for found in results]).reshape(-1, 2)
    stated = validation_set.image_sizes
    differing = np.flatnonzero((np.abs(decoded - stated) >= 1).any(axis=1))
    if len(differing):
        first = differing[0]
        sizes = ["{:g}x{:g}".format(*size[first]) for size in (decoded, stated)]
        yield (
            f"The model saw {counted(len(differing), 'picture')} at another size than the truth "
            f"states: {Place(pictures[first].path)} is {sizes[0]} when upright, not {sizes[1]}."
        )

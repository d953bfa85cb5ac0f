"""Reads a PNG mask per image. Each 8-connected component becomes its enclosing box."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from pytest_detgate.core.boxes import Floats, Ints
from pytest_detgate.core.errors import DataError, FileError, Place
from pytest_detgate.core.wording import install_advice
from pytest_detgate.formats.image_files import open_image, upright
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.collector import BoxBatch, BoxCollector, stated_sizes
from pytest_detgate.formats.parsing.context import ReadContext

if TYPE_CHECKING:
    from pytest_detgate.formats.recognition import FileSample

MAX_MASK_PIXELS = 50_000_000
MAX_COMPONENTS = 100_000

Levels = NDArray[np.unsignedinteger[Any]]
"""A mask has the shape (height, width), and 8 or 16 bits for each pixel."""

_MOST_LIT = 0.9
_SIRST_SUFFIX = "_pixels0"
_NEIGHBOURS = np.ones((3, 3), bool)
_INSTALL = install_advice("masks")


def read(context: ReadContext) -> ParsedSource:
    files, threshold = context.files, context.options.threshold
    collector, sizes = BoxCollector(context), np.zeros((len(files.paths), 2))
    brightest, lit, ndimage = 0, 0, _ndimage()
    for file, path in _each_file(context):
        with context.problems.noted():
            levels = _levels(path)
            sizes[file], brightest = levels.shape[::-1], max(brightest, int(levels.max()))
            lit += int(np.count_nonzero(levels))
            xyxy, score = _components(ndimage, levels, threshold, context.is_truth, path)
            collector.add(BoxBatch(xyxy, image=file, file=file, score=score))
        context.progress.update(1)
    if threshold and brightest == 1 and not collector.rows:
        what = (
            "this mask and all others have only the values 0 and 1, so no pixel is above the "
            "threshold"
        )
        context.problems.add(Place(files.paths[0]), what, "Remove `threshold`.")
    if context.is_truth and threshold is None and lit > _MOST_LIT * sizes.prod(axis=1).sum():
        what = (
            "this mask and the others have almost no black, so their objects may be the black parts"
        )
        remedy = (
            "Save objects as white on black. If they really fill the images, add `threshold: 0`."
        )
        context.problems.add(Place(files.paths[0]), what, remedy)
    label = context.options.class_name or "object"
    parsed = collector.parsed(
        [name.removesuffix(_SIRST_SUFFIX) for name in files.ids],
        [label],
        names={0: label} if files.paths or context.options.class_name else {},
        box_files=files.paths,
        image_sizes=stated_sizes(sizes),
    )
    return replace(parsed, has_exact_sizes=True)


def recognise(sample: FileSample) -> bool:
    """Says whether the files are PNGs that are mostly black, as photographs are not."""
    for path in sample.image_files:
        with suppress(DataError):
            levels = _levels(path) if path.lower().endswith(".png") else None
            if levels is not None and np.median(levels) <= 0.01 * np.iinfo(levels.dtype).max:
                continue
        return False
    return bool(sample.image_files)


def _ndimage() -> Any:
    try:
        from scipy import ndimage
    except ImportError:
        raise DataError(f"Masks need SciPy. {_INSTALL}") from None
    return ndimage


def _each_file(context: ReadContext) -> Iterator[tuple[int, str]]:
    """Gives the index and the path of each file that can be read, which is hashed on the way."""
    for batch in context.file_batches(convert=lambda data, *_: data):
        yield from ((file, context.files.paths[file]) for file in batch)


def _levels(path: str) -> Levels:
    """Gives the level of each pixel. A colour has that of its brightest channel."""
    with open_image(path) as stored:
        if stored.width * stored.height > MAX_MASK_PIXELS:
            over = f"is over the limit of {MAX_MASK_PIXELS:,} pixels for a mask"
            raise FileError(Place(path), over, "Cut it into tiles.")
        image = upright(stored)
        if image.mode.startswith("I"):
            return np.asarray(image).astype(np.uint16)
        if image.mode in ("1", "L"):
            return np.asarray(image.convert("L"))
        if image.mode == "P" and not any(image.getpalette() or ()):  # It was given no colours.
            return np.asarray(image)
        red, green, blue, alpha = map(np.asarray, image.convert("RGBA").split())
    levels: Levels = np.maximum(np.maximum(red, green), blue)
    is_black_on_nothing = not levels.any() and not alpha.all()
    return np.asarray(alpha if is_black_on_nothing else np.minimum(levels, alpha))


def _components(
    ndimage: Any, levels: Levels, threshold: float | None, is_truth: bool, path: str
) -> tuple[Floats, Floats | None]:
    """Gives the box of each component and, for a model, its peak as a share of white."""
    white = np.iinfo(levels.dtype).max
    is_object = levels > _level(threshold or 0, white, path)
    values = levels[is_object]
    if not len(values):
        return np.empty((0, 4)), None
    if threshold is None and not is_truth:
        white = 1 if values.max() == 1 else white
        if values.min() < white:
            raise FileError(
                Place(path),
                "has pixels between black and white",
                "Add a threshold, such as `threshold: 0.5`. Brighter pixels then belong to an "
                "object.",
            )
    # Most pixel rows are empty, so skip them. One stays after each object, to keep objects apart.
    rows = np.flatnonzero(is_object.any(axis=1))
    rows = np.union1d(rows, rows[:-1] + 1)
    component, count = ndimage.label(is_object[rows], _NEIGHBOURS)
    if count > MAX_COMPONENTS:
        over = f"is over the limit of {MAX_COMPONENTS:,} objects in a mask"
        raise FileError(Place(path), over, "Check that it is a mask. Check `threshold` too.")
    of_value = component[component > 0] - 1
    peak = _peaks(values, of_value, count)
    if threshold is None and is_truth and (values != peak[of_value]).any():
        raise FileError(
            Place(path),
            "has an object with several grey levels",
            "For soft edges or noise, add a threshold, such as `threshold: 0.5`. Darker objects "
            "are then left out. If each grey level is one object, put a gap between objects that "
            "touch, or add `threshold: 0` to count them as one.",
        )
    spans = ndimage.find_objects(component)
    xyxy = [(x.start, rows[y.start], x.stop, rows[y.stop - 1] + 1) for y, x in spans]
    return np.array(xyxy, np.float64), None if is_truth else peak / white


def _level(threshold: float, white: int, path: str) -> int:
    """Gives a threshold as a level. One that is under 1 is a share of white."""
    if threshold >= white:
        remedy = "Lower `threshold`. A value under 1 is a fraction of white, such as 0.5."
        raise FileError(Place(path), f"can have no pixel above {threshold:g}", remedy)
    return int(threshold * white if threshold < 1 else threshold)


def _peaks(values: Levels, component: Ints, count: int) -> Levels:
    peaks = np.zeros(count, values.dtype)
    np.maximum.at(peaks, component, values)
    return peaks

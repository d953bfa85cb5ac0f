"""Runs a fixture's callable as a detector, and reads what the callable returns."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable, Generator, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_detgate.core.boxes import Floats
from pytest_detgate.core.errors import Place
from pytest_detgate.core.wording import counted, listing
from pytest_detgate.inference.detector import (
    AnyClip,
    Frame,
    HashedImage,
    ImageDetections,
    Input,
    InputError,
    ModelInfo,
    as_float64,
    describe_error,
    pack_rows,
)

_KEYS = ("boxes", "scores", "labels")
_ACCEPTED_SHAPES = (
    "Return an (n, 6) array of x1 y1 x2 y2 score class, a mapping with `boxes`, `scores` and "
    "`labels`, or a supervision.Detections. Return [] if there are no detections."
)


class UserFunction:
    """A callable that a fixture returned. Its exceptions become errors that name the image."""

    def __init__(self, title: str, function: Callable[[Any], Any]) -> None:
        self.title, self._function = title, function

    def __call__(self, image: Input, argument: object) -> Any:
        return self._call(image, self._function, argument)

    @property
    def keeps_state(self) -> bool:
        return _reset_of(self._function) is not None

    def reset(self, clip: AnyClip) -> None:
        """Calls the callable's ``reset`` method, if it has one, as a new video starts."""
        if (reset := _reset_of(self._function)) is not None:
            self._call(clip, reset)

    def _call(self, image: Input, function: Callable[..., Any], *arguments: object) -> Any:
        try:
            return function(*arguments)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # Even pytest.skip must be an error here.
            stack = traceback.extract_tb(error.__traceback__)[1:]
            calls = [f"\n  {Place(call.filename, call.lineno)} in {call.name}" for call in stack]
            if len(calls) > 6:
                calls[3:-3] = ["\n  ..."]
            problem = f"{self.title} raised {describe_error(error)}{''.join(calls)}"
            raise InputError(image, problem) from None


def _reset_of(function: object) -> Callable[[], object] | None:
    """Finds ``reset`` on a callable, on the object of a method, or inside a ``partial``."""
    owner = function.__self__ if inspect.ismethod(function) else function
    reset: Callable[[], object] | None = getattr(owner, "reset", None)
    if callable(reset):
        return reset
    return _reset_of(owner.func) if isinstance(owner, partial) else None


class FixtureDetector:
    """Calls a user's function with the path or the pixels of each image."""

    info = ModelInfo()

    def __init__(self, name: str, function: Callable[[Any], Any]) -> None:
        self._model = UserFunction(f"the model of fixture {name!r}", function)

    def detect(self, images: Iterable[HashedImage | Frame]) -> Generator[ImageDetections]:
        for image in images:
            if isinstance(image, Frame):
                returned = self._model(image, image.pixels)
            else:
                image.read()  # This refuses an image that has changed since it was hashed.
                returned = self._model(image, image.path)
            try:
                found = _read_result(returned)
            except Exception as error:  # Converting a tensor runs its library's code.
                problem = error if isinstance(error, ValueError) else describe_error(error)
                unusable = f"{self._model.title} gave an unusable result: {problem}"
                raise InputError(image, f"{unusable}. {_ACCEPTED_SHAPES}") from None
            yield found


def _read_result(returned: Any) -> ImageDetections:
    """Reads any of the accepted shapes. It raises ValueError for anything else."""
    if isinstance(returned, Mapping):
        if missing := [key for key in _KEYS if returned.get(key) is None]:
            raise ValueError(f"the mapping lacks {listing(missing)}; it has {listing(returned)}")
        return _from_columns(*(returned[key] for key in _KEYS))
    if hasattr(returned, "xyxy") and hasattr(returned, "class_id"):
        names = (getattr(returned, "data", None) or {}).get("class_name")
        if returned.class_id is None:
            return _from_columns(returned.xyxy, returned.confidence, names)
        return _from_columns(returned.xyxy, returned.confidence, returned.class_id, names)
    rows = _table("it", returned, 6)
    return _from_columns(rows[:, :4], rows[:, 4], rows[:, 5])


def _from_columns(boxes: Any, scores: Any, labels: Any, class_names: Any = None) -> ImageDetections:
    """Joins boxes of shape (n, 4) and other columns of shape (n,) into one result."""
    xyxy = _numbers("boxes", _table("`boxes`", boxes, 4))
    count = len(xyxy)
    if labels is None and count:
        raise ValueError("it has neither `class_id` nor class names")
    score = np.zeros(count)
    if scores is not None:
        score = _numbers("scores", _column("scores", scores, count))
    labels = _column("labels", [] if labels is None else labels, count)
    numbered = not all(isinstance(label, str) for label in labels)
    if numbered:
        classes = _numbers("labels", labels)
        names = {}
    else:
        words, places = np.unique(labels.astype(str), return_inverse=True)
        classes, names = places.astype(np.float64), dict(enumerate(words.tolist()))
    rows = pack_rows(np.column_stack([xyxy, score, classes]))
    if class_names is not None and numbered:
        written = _column("class names", class_names, count).astype(str).tolist()
        pairs = set(zip(classes.astype(int).tolist(), written, strict=True))
        names = dict(pairs)
        if len(names) < len(pairs):
            raise ValueError("it gives one class id two names")
    "".join(names.values()).encode()  # This refuses a lone surrogate, which could not be stored.
    return ImageDetections(rows, scores is not None, names, numbered)


def _table(name: str, values: Any, columns: int) -> NDArray[Any]:
    table = _array(values)
    if table.shape == (0,):
        return table.reshape(0, columns)
    if table.ndim != 2 or table.shape[1] != columns:
        raise ValueError(f"{name} is {_kind(values, table)}, not of shape (n, {columns})")
    return table


def _column(name: str, values: Any, count: int) -> NDArray[Any]:
    column = _array(values)
    if column.shape != (count,):
        raise ValueError(
            f"the {name} are {_kind(values, column)}, for {counted(count, 'box', 'boxes')}"
        )
    return column


def _kind(values: Any, array: NDArray[Any]) -> str:
    shape = f" of shape {array.shape}" if array.ndim else ""
    kind = "an array" if isinstance(values, np.ndarray) else f"a {type(values).__name__}"
    return "None" if values is None else kind + shape


def _numbers(name: str, values: NDArray[Any]) -> Floats:
    if values.dtype == object:
        values = np.array(values.tolist()).reshape(values.shape)
    if values.dtype.kind not in "iuf" and values.size:
        raise ValueError(f"the {name} are not all numbers: {listing(values.flat[:4])}")
    return as_float64(values)


def _array(values: Any) -> NDArray[Any]:
    """Converts values to an array. That of a list holds objects, as a row may have a name too."""
    plain = _without_tensors(values)
    return np.array(plain, dtype=object) if isinstance(plain, list) else np.asarray(plain)


def _without_tensors(values: Any) -> Any:
    """Turns torch tensors into NumPy arrays, inside lists too."""
    if hasattr(values, "detach"):  # A torch tensor may be on a GPU, or of a type that NumPy lacks.
        tensor = values.detach().cpu()
        return (tensor.float() if "bfloat" in str(tensor.dtype) else tensor).numpy()
    if isinstance(values, list | tuple):
        return [_in_list(_without_tensors(value)) for value in values]
    if hasattr(values, "__len__") and not (hasattr(values, "__array__") or isinstance(values, str)):
        # NumPy would unpack some objects without end, such as Ultralytics' Results.
        raise ValueError(f"there is a {type(values).__name__} where numbers belong")
    return values


def _in_list(value: Any) -> Any:
    """Converts NumPy values to Python numbers, while it is still known which were float32."""
    if isinstance(value, np.ndarray | np.floating):
        return (as_float64(np.asarray(value)) if value.dtype.kind == "f" else value).tolist()
    return value

"""Gives a model pixels in place of files, after any ``transform`` has changed them."""

from __future__ import annotations

import uuid
import zlib
from collections import deque
from collections.abc import Generator, Iterable
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from pytest_detgate.formats.image_files import open_image, upright
from pytest_detgate.inference import ModelHost
from pytest_detgate.inference.detector import (
    Detector,
    DetectorFactory,
    Frame,
    HashedImage,
    ImageDetections,
    InputError,
    digest_of,
)
from pytest_detgate.inference.fixture import UserFunction
from pytest_detgate.inference.identity import ModelIdentity, identify, identify_fixture
from pytest_detgate.spec.sources import PredictionSource


def identify_with_input(source: PredictionSource, host: ModelHost) -> ModelIdentity:
    """Identifies the source's model together with its ``transform`` and its kind of input."""
    model = identify(source, host)
    function, user_code = None, model
    if name := source.transform:
        user_code = identify_fixture("transform", source, host)
        function = UserFunction(f"the transform {name!r}", host.fixture(name))
        model = replace(model, weights=f"{model.weights}, after transform {name}")
    if names := list(filter(None, (source.fixture, source.transform))):
        host.check_unpatched(names)
    if not source.takes_arrays:
        return model
    is_lasting = model.lasting_key and user_code.lasting_key
    return replace(
        model,
        make_detector=partial(ArrayDetector, model.make_detector, function),
        run_key=digest_of(model.run_key, user_code.run_key),
        lasting_key=digest_of(model.lasting_key, user_code.lasting_key) if is_lasting else None,
        worker_key=uuid.uuid4().hex,
        depends_on=model.depends_on or user_code.depends_on,
    )


class ArrayDetector:
    """Decodes each image, transforms it if asked, and passes it to another detector."""

    def __init__(self, make_detector: DetectorFactory, transform: UserFunction | None) -> None:
        self._detector: Detector = make_detector()
        self._transform = transform
        self.info = self._detector.info

    def detect(self, images: Iterable[HashedImage | Frame]) -> Generator[ImageDetections]:
        checksums: deque[int] = deque()  # The detector reads a few frames ahead.

        def prepared(image: HashedImage | Frame) -> Frame:
            frame = decoded(image) if isinstance(image, HashedImage) else image
            if self._transform:
                frame = _transformed(frame, self._transform)
            checksums.append(zlib.crc32(frame.pixels.data) if self._transform else 0)
            return frame

        for found in self._detector.detect(map(prepared, images)):
            yield replace(found, input_checksum=checksums.popleft())


def decoded(image: HashedImage) -> Frame:
    """Decodes an image file. 16-bit grey stays 16-bit, and everything else becomes 8-bit."""
    image.read()  # This refuses an image that has changed since it was hashed.
    with open_image(image.path) as stored:
        turned = upright(stored)
        if not turned.mode.startswith(("I", "F")):
            return Frame(np.array(turned.convert("RGB")), image.path)
        grey = np.asarray(turned)
    if grey.dtype.kind == "f" or grey.min() < 0 or grey.max() > 0xFFFF:
        raise InputError(
            image,
            "cannot be given as an array, because it has no 8- or 16-bit pixels. Use a `fixture` "
            "that reads the file from its path.",
        )
    return Frame(grey.astype(np.uint16)[..., None].repeat(3, axis=2), image.path)


def _transformed(frame: Frame, transform: UserFunction) -> Frame:
    """Applies the transform. The labels need the same size, and the model the same type."""
    before, after = _describe(frame.pixels), _describe(pixels := transform(frame, frame.pixels))
    if after != before:
        raise InputError(
            frame,
            f"{transform.title} was given {before}, and returned {after}. It must return an "
            "array of the same shape and type.",
        )
    return frame._replace(pixels=np.array(pixels, order="C"))  # It may reuse its buffer.


def _describe(pixels: Any) -> str:
    if isinstance(pixels, np.ndarray):
        return f"an array of {pixels.dtype} with shape {pixels.shape}"
    return "None" if pixels is None else f"a {type(pixels).__name__}"

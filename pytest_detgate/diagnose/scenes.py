"""Draws each mistake with the boxes around it, both as a crop and on its whole image."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from PIL import Image

from pytest_detgate.core.boxes import Boxes, Floats, Mask
from pytest_detgate.core.dataset import Images
from pytest_detgate.core.errors import DataError
from pytest_detgate.core.progress import progress_bar
from pytest_detgate.core.wording import counted, printable
from pytest_detgate.diagnose.crops import Window, cut, open_upright, reduced
from pytest_detgate.formats.video_files import read_some_frames
from pytest_detgate.metrics.comparison import Comparison
from pytest_detgate.model_run import ModelRun
from pytest_detgate.result.evidence import Crop, Outline, Rectangle, Role, WholeImage

_MARGIN = 8
_MARGIN_WITHOUT_PIXELS = 0.01
_MOST_OUTLINES_PER_ROLE = 6
_LONGEST_LABEL = 40
_FILES_AT_ONCE = 4

_BYTES_OF_ALL_CROPS = 3_000_000
_BYTES_OF_ALL_IMAGES = 4_000_000
_BOXES_OF_ALL_IMAGES = 15_000
_FIRST_IMAGES, _SHARES_OF_A_FIRST_IMAGE = 60, 5


class CropSubject(Struct, frozen=True, eq=False):
    """The mistake that a crop is about."""

    image: int
    box: Floats
    related: Floats | None = None
    """This box shows the cause. It is a detection for a miss, and a truth for a false positive."""
    related_is_below: bool = False
    """The related box is a detection under ``min_score``. No other such detection is drawn."""


class Scene(NamedTuple):
    """The fields of an ``Exhibit`` that show its mistake."""

    outlines: tuple[Outline, ...]
    crop: Crop | None
    whole: int
    spot: Rectangle


class Drawing(NamedTuple):
    scenes: list[Scene]
    images: tuple[WholeImage, ...]
    notes: tuple[str, ...]
    """These say why some mistakes are drawn without their image."""


def draw_scenes(runs: Comparison, subjects: Sequence[CropSubject]) -> Drawing:
    """Draws the subjects. The images of the first ones get more of the page's bytes."""
    images, dataset = runs.candidate.output.images, runs.dataset
    on_image: dict[int, list[CropSubject]] = {}
    for subject in subjects:
        on_image.setdefault(subject.image, []).append(subject)
    layers = _layers(runs.candidate, runs.baseline, list(on_image))
    numbers = {image: number for number, image in enumerate(on_image)}
    shares = np.where(np.arange(len(numbers)) < _FIRST_IMAGES, _SHARES_OF_A_FIRST_IMAGE, 1)
    shares = shares / max(shares.sum(), 1)
    scenes: dict[CropSubject, Scene] = {}
    wholes: dict[int, WholeImage] = {}

    def draw(image: int, bitmap: Image.Image | None) -> None:
        scale, margin = _units(dataset.in_pixels, images.size[image], bitmap)
        boxes = {role: layer[layer.image == image] for role, layer in layers.items()}
        edges = {role: own.xyxy * scale for role, own in boxes.items()}
        for subject in on_image[image]:
            related = None if subject.related is None else subject.related * scale
            window = Window(subject.box * scale, related, margin)
            outlines = [one for own in edges.items() for one in _outlines(*own, window, related)]
            if related is not None and subject.related_is_below:
                outlines.append(Outline("below", window.locate(related)))
            crop = cut(bitmap, window, _BYTES_OF_ALL_CROPS // len(subjects)) if bitmap else None
            scenes[subject] = Scene(tuple(outlines), crop, numbers[image], _rectangle(window.box))
        size = bitmap.size if bitmap else images.size[image] if dataset.in_pixels else (1, 1)
        spots = np.array([subject.box * scale for subject in on_image[image]])
        share = shares[numbers[image]]
        wholes[image] = _whole_image(bitmap, size, boxes, scale, spots, share, dataset.classes)

    def draw_all(together: list[int]) -> list[str]:
        """Draws the images of one file. It gives the error for each that could not be read."""
        done = 0
        try:
            for bitmap in _decoded(images, together):
                draw(together[done], bitmap)
                done += 1
        except DataError as error:
            for image in together[done:]:
                draw(image, None)
            return [str(error)] * (len(together) - done)
        return []

    groups, problems = _by_file(images, on_image), []
    # Each thread saves and restores the warning filters. This puts them right afterwards.
    with (
        warnings.catch_warnings(),
        progress_bar(runs.terminal, "Drawing mistakes", len(on_image), "image") as progress,
        ThreadPoolExecutor(_FILES_AT_ONCE) as pool,
    ):
        warnings.simplefilter("ignore")
        for group, errors in zip(groups, pool.map(draw_all, groups), strict=True):
            problems += errors
            progress.update(len(group))
    notes = tuple(_notes(images, list(on_image), problems))
    return Drawing(
        [scenes[one] for one in subjects], tuple(map(wholes.__getitem__, numbers)), notes
    )


def _whole_image(
    bitmap: Image.Image | None,
    size: Floats | tuple[int, int],
    boxes: Mapping[Role, Boxes],
    scale: Floats,
    spots: Floats,
    share: float,
    classes: Sequence[str],
) -> WholeImage:
    """Draws an image with its boxes, or with those nearest its first mistake if not all fit."""
    every = [(role, row) for role, own in boxes.items() for row in range(len(own))]
    edges = np.concatenate([spots[:0], *(own.xyxy * scale for own in boxes.values())])
    nearest = np.argsort(np.abs(edges - spots[0]).sum(axis=1), kind="stable")
    drawn = []
    for at in np.sort(nearest[: math.ceil(share * _BOXES_OF_ALL_IMAGES)]).tolist():
        role, row = every[at]
        class_id, score = int(boxes[role].class_id[row]), boxes[role].score
        name = printable(classes[class_id][:_LONGEST_LABEL]) if class_id >= 0 else "any class"
        label = name if score is None else f"{name} {score[row]:.2f}"
        drawn.append((role, _rectangle(edges[at]), label))
    # An image of unknown size reaches a little past its boxes.
    reach = np.maximum(1.05 * np.vstack([edges, spots])[:, 2:].max(axis=0), 1)
    width, height = np.where(np.array(size) > 0, size, reach).tolist()
    url = reduced(bitmap, int(share * _BYTES_OF_ALL_IMAGES)) if bitmap else None
    return WholeImage(url, width, height, tuple(drawn), len(every) - len(drawn))


def _rectangle(edges: Floats) -> Rectangle:
    x1, y1, x2, y2 = edges.clip(-1e9, 1e9).tolist()
    left, top, width, height = (float(f"{side:.5g}") for side in (x1, y1, x2 - x1, y2 - y1))
    return left, top, width, height


def _by_file(images: Images, chosen: Iterable[int]) -> list[list[int]]:
    """Groups the frames that one video file holds, in their order. Any other image is alone."""
    groups: dict[object, list[int]] = {}
    for image in chosen:
        groups.setdefault(images.file_of(image) or image, []).append(image)
    return [sorted(group, key=images.index_in_file) for group in groups.values()]


def _decoded(images: Images, together: list[int]) -> Iterator[Image.Image | None]:
    if file := images.file_of(together[0]):
        for pixels in read_some_frames(file, list(map(images.index_in_file, together))):
            yield Image.fromarray(pixels if pixels.dtype == np.uint8 else pixels[..., 0].copy())
    else:
        path = images.path[together[0]]
        yield open_upright(path) if path else None


def _layers(candidate: ModelRun, baseline: ModelRun | None, images: list[int]) -> dict[Role, Boxes]:
    """Gives the boxes on these images, in the order in which they are drawn."""

    def on_images(boxes: Boxes, kept: Mask) -> Boxes:
        return boxes[kept & np.isin(boxes.image, images)]

    layers: dict[Role, Boxes] = {
        "ignored": on_images(candidate.truths, ~candidate.truths.counted),
        "truth": on_images(candidate.truths, candidate.truths.counted),
        "candidate": on_images(candidate.detections, candidate.is_deployed),
    }
    if baseline:
        layers["baseline"] = on_images(baseline.detections, baseline.is_deployed)
    return {role: layer for role, layer in layers.items() if len(layer)}


def _outlines(
    role: Role, boxes: Floats, window: Window, related: Floats | None
) -> Iterator[Outline]:
    """Gives the boxes in view that are most like the mistake, or like the box related to it."""
    seen = boxes[_touch(boxes, window.edges)]
    focus = np.array([window.box] if related is None else [window.box, related])
    unlikeness = np.abs(seen[:, None] - focus).sum(axis=2).min(axis=1)
    for rank, row in enumerate(np.argsort(unlikeness)[:_MOST_OUTLINES_PER_ROLE].tolist()):
        is_counterpart = role == "baseline" and rank == 0 and _touch(seen[row], window.box)
        is_bystander = bool(unlikeness[row] and not is_counterpart)
        yield Outline(role, window.locate(seen[row]), is_bystander)


def _touch(boxes: Floats, box: Floats) -> Mask:
    x1, y1, x2, y2 = boxes.T
    touching: Mask = (x2 >= box[0]) & (y2 >= box[1]) & (x1 <= box[2]) & (y1 <= box[3])
    return touching


def _units(in_pixels: bool, size: Floats, bitmap: Image.Image | None) -> tuple[Floats, float]:
    """Gives the factors from a box's edges to the file's pixels, and a window's margin."""
    if bitmap is None:
        return np.ones(4), _MARGIN if in_pixels else _MARGIN_WITHOUT_PIXELS
    if not in_pixels:
        return np.array(bitmap.size * 2, dtype=float), _MARGIN
    # A file of the stated shape but another size is a resized copy of the labelled image.
    across, down = np.array(bitmap.size) / size.clip(1)
    is_resized = np.isclose(across, down, rtol=0.01)
    return np.array([across, down] * 2) if is_resized else np.ones(4), _MARGIN


def _notes(images: Images, chosen: list[int], problems: list[str]) -> Iterator[str]:
    alone = "Only the boxes are drawn"
    if chosen and not (images.files or any(images.path)):
        yield f"{alone}. To see the images too, set `images` in `truth` to their folder."
    elif absent := sum(not images.has_pixels(image) for image in chosen):
        yield f"{alone} for {counted(absent, 'image')} whose file was not found."
    if problems:
        unreadable = counted(len(problems), "image")
        yield f"{alone} for {unreadable} whose file cannot be used. {problems[0]}"

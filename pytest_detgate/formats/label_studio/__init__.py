"""Reads Label Studio's own JSON export, a list of tasks. Each region becomes its enclosing box."""

from __future__ import annotations

import re
from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote

import msgspec
import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.errors import Place
from pytest_detgate.core.image_ids import has_extension, image_id
from pytest_detgate.core.wording import quoted
from pytest_detgate.formats.label_studio.regions import Result, TaskError, image_size, regions_of
from pytest_detgate.formats.parsed import ParsedSource, Unlabelled
from pytest_detgate.formats.parsing.collector import BoxCollector, stated_sizes
from pytest_detgate.formats.parsing.context import ReadContext
from pytest_detgate.formats.parsing.json import in_our_words, json_errors, line_finder
from pytest_detgate.formats.parsing.shapes import SHAPES_IN_BATCH, Shape, as_batch

if TYPE_CHECKING:
    from pytest_detgate.formats.recognition import FileSample

_REMEDY = (
    "A Label Studio file is a list of tasks, each with 'data' and 'annotations'. Export as JSON, "
    "not JSON-MIN, or check the `format`."
)
_UNLABELLED_REMEDY = (
    "Label it, or leave it out with `list`. If such images have no objects, add `absent: "
    "background`."
)
_PREDICTIONS = re.compile(rb'"predictions"\s*:\s*\[')
_UPLOADS = re.compile(r"(?:^|/)upload(?:/\d+)?$")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_BEFORE_PATH = re.compile(r"^(?:.*local-files/?\?d=|[a-z][a-z0-9-]*://[^/]*/)")


class _Annotation(msgspec.Struct, gc=False):
    """The work of one person or one model on a task."""

    result: list[Result] | None = None
    was_cancelled: bool = False
    ground_truth: bool = False


class _Task(msgspec.Struct, gc=False):
    """One image. Some exports give only the id of each prediction."""

    data: dict[str, Any]
    annotations: list[_Annotation] = []
    predictions: list[_Annotation | int] | None = None
    file_upload: Any = None


class _Image(NamedTuple):
    """The image of one task."""

    id: str
    id_as_stored: str
    """An uploaded file keeps its random prefix here."""
    file: int
    nth: int
    size: tuple[float, float]
    is_labelled: bool


_decode = msgspec.json.Decoder(_Task, strict=False).decode


def read(context: ReadContext) -> ParsedSource:
    tasks = _Tasks(context)
    for contents in context.file_batches():
        for file, data in contents.items():
            path = context.files.paths[file]
            with context.problems.noted(), json_errors(path, partial(bytes, data), _REMEDY):
                tasks.read(file, data)
    return tasks.parsed()


def recognise(sample: FileSample) -> bool:
    """Says whether the file is JSON with the results or the data of Label Studio's tasks."""
    has_results = r'"(annotations|predictions)"\s*:\s*\[\s*\{[^][]*"result"\s*:'
    return sample.starts_with(rf'\s*[\[{{].*({has_results}|"file_upload"\s*:|"from_name"\s*:)')


class _Tasks:
    """Gathers the images and the regions of all files of a source."""

    def __init__(self, context: ReadContext) -> None:
        self.context = context
        self.find_line = line_finder("", context.options.encoding)
        self.collector = BoxCollector(context, self.find_line)
        self.images: list[_Image] = []
        self.keypoints = 0
        self.read_annotations = False

    def read(self, file: int, data: bytes) -> None:
        is_one_task, shapes = data[:4096].lstrip()[:1] == b"{", []
        tasks = msgspec.json.decode(b"[%b]" % data if is_one_task else data, type=list[msgspec.Raw])
        # A model's file may be an export of annotations, but it is never a mix of the two.
        annotations = self.context.is_truth or not _PREDICTIONS.search(data)
        self.read_annotations |= annotations
        faults: dict[str, dict[int, str]] = {}
        for nth, task in enumerate(tasks):
            try:
                shapes += self._read_task(_decode(task), annotations, file, nth)
            except msgspec.ValidationError as error:
                faults.setdefault(_REMEDY, {})[nth] = in_our_words(error)
            except TaskError as error:
                faults.setdefault(error.args[1], {})[nth] = error.args[0]
            if len(shapes) >= SHAPES_IN_BATCH or nth == len(tasks) - 1:
                self.collector.add(as_batch(shapes))
                shapes = []
            self.context.progress.update(1 / len(tasks))
        for remedy, whats in faults.items():
            self.context.problems.add_each(list(whats), partial(self._tell, file, whats), remedy)

    def parsed(self) -> ParsedSource:
        images, paths = self.images, self.context.files.paths
        namesakes = Counter(image.id for image in images)
        ids = [image.id if namesakes[image.id] == 1 else image.id_as_stored for image in images]
        unlabelled = [at for at, image in enumerate(images) if not image.is_labelled]

        def tell(nth: int) -> tuple[Place, str]:
            image = images[unlabelled[nth]]
            what = f"the task of {quoted(image.id)} was skipped or has no annotation"
            return self._place(image.file, image.nth), what

        parsed = self.collector.parsed(
            ids,
            self.collector.spelt("label", str.strip),
            box_files=[paths[image.file] for image in images],
            image_sizes=stated_sizes([image.size for image in images]),
            unlabelled=[Unlabelled([ids[at] for at in unlabelled], tell, _UNLABELLED_REMEDY)],
            dropped={"drawn as a keypoint": self.keypoints} if self.keypoints else {},
            is_apart_from_labels=not self.read_annotations,
        )
        return _in_pixels(parsed)

    def _place(self, file: int, nth: int) -> Place:
        path = self.context.files.paths[file]
        return Place(path, self.find_line(path, nth))

    def _tell(self, file: int, whats: dict[int, str], nth: int) -> tuple[Place, str]:
        return self._place(file, nth), whats[nth]

    def _read_task(self, task: _Task, annotations: bool, file: int, nth: int) -> list[Shape]:
        options, (name, stored) = self.context.options, _image_names(task)
        results = _chosen_results(task, annotations)
        if results is None and not options.is_truth:  # Nothing shows that the model saw it.
            return []
        size, shapes = image_size(results or []), []
        for region in regions_of(results or []):
            if region.is_keypoint:
                self.keypoints += 1
                continue
            edges, score = region.edges_and_score(size, options.is_truth)
            label = region.label(options.class_name)
            attributes = region.attributes() if options.wants_attributes else {}
            shapes.append(
                Shape(edges, len(self.images), label, file, nth, score, False, attributes)
            )
        self.images.append(_Image(name, stored, file, nth, size, results is not None))
        return shapes


def _image_names(task: _Task) -> tuple[str, str]:
    """Gives the id of a task's image file without an upload's random prefix, and with it."""
    paths = {
        key: unquote(_BEFORE_PATH.sub("", url).partition("?")[0])
        for key, url in task.data.items()
        if isinstance(url, str) and not url.startswith("data:")
    }
    image_files = (
        [paths["image"]] if paths.get("image") else list(filter(has_extension, paths.values()))
    )
    if len(image_files) != 1:
        raise TaskError(
            f"the data of this task names {'several images' if image_files else 'no image'}",
            "Put the address of one image file under the key 'image'.",
        )
    folder, _, name = image_files[0].rpartition("/")
    if name == task.file_upload or _UPLOADS.search(folder):
        return image_id(_UPLOAD_PREFIX.sub("", name)), image_id(name)
    return image_id(image_files[0]), image_id(image_files[0])


def _chosen_results(task: _Task, annotations: bool) -> list[Result] | None:
    """Gives the results of a task's one annotation or prediction, or None if it has none."""
    if annotations:
        done = [own for own in task.annotations if not own.was_cancelled]
        done = [own for own in done if own.ground_truth] or done
        what, remedy = "annotations", "Keep one, or mark one as the ground truth."
    else:
        done = [own for own in task.predictions or () if isinstance(own, _Annotation)]
        what, remedy = "predictions", "Keep the entry of only one model."
        if len(done) < len(task.predictions or ()):
            raise TaskError(
                "this task has only the id of a prediction",
                "Export the project again, with its whole predictions.",
            )
    if len(done) > 1:
        raise TaskError(f"this task has {len(done)} {what}, and only one can be read", remedy)
    return (done[0].result or []) if done else None


def _in_pixels(parsed: ParsedSource) -> ParsedSource:
    """Scales the boxes to pixels. They stay fractions if some image with a box has no size."""
    assert parsed.image_sizes is not None
    sizes = np.tile(parsed.image_sizes[parsed.boxes.image], 2)
    if np.isnan(sizes).any():
        return replace(parsed, normalized=True)
    boxes = parsed.boxes.with_columns(xyxy=(parsed.boxes.xyxy * sizes).round(2))
    return replace(parsed, boxes=boxes, follows_size=True)

"""From a reading of predictions to detections on the validation set."""

from __future__ import annotations

import numpy as np

from pytest_detgate.boxes import Boxes
from pytest_detgate.errors import Place
from pytest_detgate.sources.dataset import Detections
from pytest_detgate.sources.files.problems import Problems
from pytest_detgate.sources.join.classes import DROPPED
from pytest_detgate.sources.join.naming import name_detections
from pytest_detgate.sources.join.pixels import SIZE_REMEDY, in_pixels
from pytest_detgate.sources.join.predicted_files import (
    check_none_skipped,
    check_not_the_truth,
    check_one_run,
    check_sequences,
)
from pytest_detgate.sources.join.predicted_images import (
    check_covered,
    find_exactly,
    find_images,
    notes_on_coco_ids,
)
from pytest_detgate.sources.join.truths import Truth, check_sizes
from pytest_detgate.sources.reading import Reading
from pytest_detgate.spec import Spec
from pytest_detgate.spec.predictions import PredictionSource


def join_detections(
    spec: Spec, truth: Truth, source: PredictionSource | None, reading: Reading, problems: Problems
) -> Detections:
    if reading.complete:
        position = find_exactly(truth.images, reading)
    else:
        check_not_the_truth(truth, reading)
        if source and source.format == spec.truth.format == "mot":
            check_sequences(truth, reading)
        position = find_images(truth.images, truth.reading, reading, problems)
    if source:
        check_none_skipped(truth, source, reading, position, problems)
        check_covered(truth.images, source, problems)
    naming = name_detections(source, reading, spec, truth.naming, problems)

    boxes = reading.boxes
    is_same_order = np.array_equal(position, np.arange(len(position)))
    if (position < 0).any():
        reading = reading.keep((position >= 0)[boxes.image])
    boxes = reading.boxes
    image = boxes.image if is_same_order else position[boxes.image]
    boxes = boxes.with_columns(image=image, ignored=False, crowd=False, stated_area=None)
    labelled = _in_truths_units(truth, reading, boxes, problems)
    check_one_run(truth, reading, labelled)

    class_id = truth.classes.of(reading, naming, problems)
    kept = class_id != DROPPED
    if kept.all():
        counted, places = labelled.with_columns(class_id=class_id), reading.places
    else:
        counted, places = (
            labelled[kept].with_columns(class_id=class_id[kept]),
            reading.places[kept],
        )
    return Detections(
        counted,
        places,
        labelled,
        [label or "" for label in naming.labels],
        saw_every_image=reading.complete or bool(source and source.image_list),
        notes=(*reading.notes, *notes_on_coco_ids(truth.reading, reading)),
        names=naming.names if naming.is_by_id else {},
        first_id=naming.first_id,
        normalized=reading.normalized,
        source=source,
    )


def _in_truths_units(truth: Truth, reading: Reading, boxes: Boxes, problems: Problems) -> Boxes:
    validation_set = truth.validation_set
    if not len(boxes) or reading.normalized != validation_set.in_pixels:
        return boxes
    if not reading.normalized:
        what = "these boxes are in pixels, the truths are normalised, and no image size is known"
        problems.add(Place(reading.places.files[0]), what, SIZE_REMEDY)
        return boxes
    sizes = validation_set.image_sizes
    check_sizes(boxes, sizes, truth.reading, truth.images, problems)
    return in_pixels(boxes, sizes)

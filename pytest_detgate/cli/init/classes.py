"""What class ids stand for, and which labels make which classes."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import numpy as np

from pytest_detgate.cli.init import nearby
from pytest_detgate.cli.init.draft import SIDES, TOP, Draft, Side
from pytest_detgate.errors import DataError, DetgateError, listing, short_path
from pytest_detgate.explain.mix_ups.sample import confident
from pytest_detgate.matching import match
from pytest_detgate.sources.formats.data_yaml import read_names
from pytest_detgate.sources.join.classes import choose_classes
from pytest_detgate.sources.join.naming import class_ids, name_detections, name_truths
from pytest_detgate.sources.problems import Problems
from pytest_detgate.sources.reading import Reading, with_columns

_MOST_NAMES_SUGGESTED = 200


def settle_classes(draft: Draft, truth: Reading, predictions: Reading) -> None:
    asked_before = len(draft.questions)
    draft.set("truth", "first_id", draft.flags.truth_first_id)
    draft.set("predictions", "first_id", draft.flags.first_id)
    if draft.flags.names:
        _place_names(draft, truth, predictions)
    elif not truth.names:
        _find_names(draft, truth, predictions)
    for side, reading in zip(SIDES, (truth, predictions), strict=True):
        if _has_ids(reading) and "first_id" not in draft.keys[side]:
            _settle_first_id(draft, side, reading, truth)
    if len(draft.questions) == asked_before and "--class NAME" not in draft.questions:
        _settle_labels(draft, draft.reading("truth"), draft.reading("predictions"))


def _has_ids(reading: Reading) -> bool:
    """Ids that the source does not name itself."""
    is_all_ids = reading.numbered or len(class_ids(reading)) == len(reading.labels)
    return is_all_ids and bool(class_ids(reading)) and not reading.names


def _place_names(draft: Draft, truth: Reading, predictions: Reading) -> None:
    """On the source whose ids lack names; else on those whose format has names of its own."""
    readings = dict(zip(SIDES, (truth, predictions), strict=True))
    sides = [side for side in SIDES if _has_ids(readings[side])][:1] or [
        side for side in SIDES if readings[side].numbered or draft.keys[side]["format"] == "mot"
    ]
    if not sides:
        raise DetgateError("--names is for class ids, and these files hold names. Remove it.")
    for side in sides:
        draft.set(side, "names", draft.flags.names)
        if draft.keys[side]["format"] in ("mot", "visdrone"):
            draft.keys[side].setdefault("first_id", 1)


def _find_names(draft: Draft, truth: Reading, predictions: Reading) -> None:
    if _has_ids(truth):
        files = _names_nearby(draft, count=max(class_ids(truth)))
        if len(files) == 1:
            draft.set("truth", "names", files[0], "found nearby")
        elif files or not _has_ids(predictions):
            found = f" These files disagree: {listing(map(short_path, files))}." if files else ""
            draft.ask("--names A,B,...|FILE", f"TRUTH has class ids. Name them in order.{found}")
        else:
            draft.notes.append("No file names the classes, so their ids do. --names gives names.")
    elif _has_ids(predictions):
        labels = [truth.labels[code] for code in np.unique(truth.boxes.class_id) if code >= 0]
        files = _names_nearby(draft, count=max(class_ids(predictions)), holding=labels)
        if len(files) == 1:
            draft.set("predictions", "names", files[0], "found nearby; it has the truth's names")
        elif len(labels) == 1 and class_ids(predictions) in ({0}, {1}):
            draft.set("predictions", "names", labels, "one class on either side")
        else:
            draft.ask(
                "--names A,B,...|FILE",
                "PREDICTIONS has class ids and TRUTH has names. Give the model's names in the "
                f"order of its ids.{_names_by_overlap(draft, labels, predictions)}",
            )


def _names_nearby(draft: Draft, count: int, holding: Collection[str] = ()) -> list[Path]:
    """One file for each different list of names that could be meant."""
    found: dict[tuple[str, ...], Path] = {}
    sources = [draft.flags.truth, draft.flags.predictions] if holding else [draft.flags.truth]
    for path in (path for source in sources for path in nearby.names_files(source)):
        with suppress(DataError):
            names = tuple(read_names(path, draft.flags.encoding).values())
            if len(names) >= count and set(names) >= set(holding):
                found.setdefault(names, path)
    return list(found.values())


def _names_by_overlap(draft: Draft, labels: list[str], predictions: Reading) -> str:
    """A suggestion only, since a rare class may land on another by the model's own mistake."""
    ids = class_ids(predictions)
    try:
        spec = draft.spec(classes=[*labels, *map(str, ids)])
        validation_set = draft.loader.validation_set(spec)
        boxes = draft.loader.detections(spec, spec.predictions).boxes
    except DetgateError:
        return f" The truth's are {listing(labels)}."
    truths, classes = validation_set.truths, validation_set.classes
    boxes = boxes[confident(boxes, len(truths))]
    matches = match(with_columns(truths, class_id=0), with_columns(boxes, class_id=0))
    landed = truths.class_id[matches.truth_of[matches.is_hit]].tolist()
    votes = Counter(zip(boxes.class_id[matches.is_hit].tolist(), landed, strict=True))
    names: dict[str, str] = {}
    for (own, theirs), _ in votes.most_common():
        if classes[own] not in names and classes[theirs] not in names.values():
            names[classes[own]] = classes[theirs]
    if not names or max(ids) > _MOST_NAMES_SUGGESTED:
        return f" The truth's are {listing(labels)}."
    order = [names.get(str(number), "?") for number in range(min(1, *ids), max(ids) + 1)]
    rest = [label for label in labels if label not in order]
    left = f" (left over: {listing(rest)})" if rest else ""
    return f" By the truths that its boxes land on{left}:\n--names {shlex.quote(','.join(order))}"


def _settle_first_id(draft: Draft, side: Side, reading: Reading, truth: Reading) -> None:
    keys, ids = draft.keys[side], class_ids(reading)
    names = keys.get("names") or truth.names or draft.keys["truth"].get("names")
    if isinstance(names, Path):
        names = read_names(names, draft.flags.encoding)
    shares_coco_ids = reading.is_coco_results and truth.coco_ids and "names" not in keys
    if keys["format"] == "yolo" and truth.coco_ids and "names" not in keys:
        draft.set(side, "first_id", 0, "assumed: the truth's classes, in its order; else --names")
    if keys["format"] == "yolo" or (shares_coco_ids and ids <= truth.names.keys()):
        return
    if not names and not reading.is_coco_results:
        return
    count = len(names) if names else max(ids) + 1
    fitting = [first for first in (0, 1) if first <= min(ids) and max(ids) < first + count]
    span = f"ids run from {min(ids)} to {max(ids)}" + (f", for {count} names" if names else "")
    if len(fitting) == 1:
        draft.set(side, "first_id", fitting[0], span)
    elif fitting:
        flag = "--first-id" if side == "predictions" else "--truth-first-id"
        draft.ask(f"{flag} 0|1", f"In {side.upper()}, {span}. Which id has the first class?")
    else:
        raise DataError(f"In {side.upper()}, {span}. Give all the names with --names.")


def _settle_labels(draft: Draft, truth: Reading, predictions: Reading) -> None:
    spec, problems = draft.spec(), Problems()
    truth_naming = name_truths(spec.truth, truth, problems)
    naming = name_detections(spec.predictions, predictions, spec, truth_naming, problems)
    problems.raise_any()
    own = choose_classes(spec, truth, truth_naming).names
    used = np.flatnonzero(np.bincount(predictions.boxes.class_id))
    detected = sorted(filter(None, (naming.labels[code] for code in used)))
    merges: dict[str, list[str]] = {}
    for name, labels in draft.flags.merge:
        merges.setdefault(name, []).extend(labels)
    merged = {label for name, labels in merges.items() for label in (name, *labels)}
    if misspelt := sorted(merged - {*merges, *own, *filter(None, naming.labels)}):
        raise DetgateError(f"--merge: no file has {listing(misspelt)}. The truth: {listing(own)}.")
    others = [label for label in dict.fromkeys(detected) if label not in {*own, *merged}]
    if others and not draft.flags.other_classes:
        draft.ask(
            "--other-classes count|ignore",
            f"The model detects {listing(others)}, which the truth lacks; it has {listing(own)}. "
            "Count those detections as false positives, or ignore them. Where two names mean one "
            "class, give --merge CLASS=LABEL instead.",
        )
    added = others if draft.flags.other_classes == "count" else []
    classes = [name for name in (*own, *added) if name not in merged]
    if merges:
        draft.set(TOP, "classes", merges | {name: [] for name in classes})
    elif added:
        draft.set(TOP, "classes", classes)
    if others and not added:
        draft.set(TOP, "ignore_classes", others)

"""What class ids stand for: their names, and the id of the first."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from pytest_detgate.cli.init import nearby
from pytest_detgate.cli.init.classes import labels_in_use
from pytest_detgate.cli.init.draft import SIDES, Draft, Side
from pytest_detgate.errors import DataError, DetgateError, listing, short_path
from pytest_detgate.explain.confident import confident
from pytest_detgate.matching import match
from pytest_detgate.sources.formats.data_yaml import read_names
from pytest_detgate.sources.join.naming import class_ids
from pytest_detgate.sources.reading import Reading, with_columns

_NAMES_FLAG = "--names A,B,...|FILE"
_MOST_NAMES_SUGGESTED = 200


def settle_names(draft: Draft, truth: Reading, predictions: Reading) -> bool:
    """Whether every box now has a label."""
    readings: dict[Side, Reading] = {"truth": truth, "predictions": predictions}
    asked_before = len(draft.questions)
    draft.set("truth", "first_id", draft.flags.truth_first_id)
    draft.set("predictions", "first_id", draft.flags.first_id)
    if draft.flags.names:
        _place_given_names(draft, readings)
    elif _has_bare_ids(truth):
        _find_truth_names(draft, truth, predictions)
    elif _has_bare_ids(predictions) and not truth.names:
        _find_model_names(draft, labels_in_use(truth, truth.labels), class_ids(predictions))
    for side, reading in readings.items():
        if _has_bare_ids(reading) and "first_id" not in draft.keys[side]:
            _settle_first_id(draft, side, reading, truth)
    return len(draft.questions) == asked_before and "--class NAME" not in draft.questions


def _has_bare_ids(reading: Reading) -> bool:
    """Ids that the source does not name itself."""
    ids = class_ids(reading)
    is_all_ids = reading.numbered or len(ids) == len(reading.labels)
    return bool(ids) and is_all_ids and not reading.names


def _place_given_names(draft: Draft, readings: dict[Side, Reading]) -> None:
    """On the first source whose ids lack names; else on those whose format names them."""
    unnamed = [side for side in SIDES if _has_bare_ids(readings[side])]
    numbered = [side for side in SIDES if readings[side].numbered or draft.format(side) == "mot"]
    if not (unnamed or numbered):
        raise DetgateError("--names is for class ids, and these files hold names. Remove it.")
    for side in unnamed[:1] or numbered:
        draft.set(side, "names", draft.flags.names)
        if draft.format(side) in ("mot", "visdrone"):
            draft.keys[side].setdefault("first_id", 1)


def _find_truth_names(draft: Draft, truth: Reading, predictions: Reading) -> None:
    files = _names_files(draft, [draft.flags.truth], class_ids(truth))
    if len(files) == 1:
        draft.set("truth", "names", files[0], "found nearby")
    elif files or not _has_bare_ids(predictions):
        found = f" These files disagree: {listing(map(short_path, files))}." if files else ""
        draft.ask(_NAMES_FLAG, f"TRUTH has class ids. Name them in order.{found}")
    else:
        draft.notes.append("No file names the classes, so their ids do. --names gives names.")


def _find_model_names(draft: Draft, labels: list[str], ids: set[int]) -> None:
    """``labels`` are the truth's, and ``ids`` the model's."""
    files = _names_files(draft, [draft.flags.truth, draft.flags.predictions], ids, labels)
    if len(files) == 1:
        draft.set("predictions", "names", files[0], "found nearby; it has the truth's names")
    elif len(labels) == 1 and ids in ({0}, {1}):
        draft.set("predictions", "names", labels, "one class on either side")
    else:
        draft.ask(
            _NAMES_FLAG,
            "PREDICTIONS has class ids and TRUTH has names. Give the model's names in the "
            f"order of its ids. {_suggest_names(draft, labels, ids)}",
        )


def _names_files(
    draft: Draft, near: list[Path], ids: set[int], holding: Collection[str] = ()
) -> list[Path]:
    """One file for each different list of names that could be meant."""
    found: dict[tuple[str, ...], Path] = {}
    for path in (path for source in near for path in nearby.names_files(source)):
        with suppress(DataError):
            names = tuple(read_names(path, draft.flags.encoding).values())
            if len(names) >= max(ids) and set(names) >= set(holding):
                found.setdefault(names, path)
    return list(found.values())


def _suggest_names(draft: Draft, labels: list[str], ids: set[int]) -> str:
    """A suggestion only, since a rare class may land on another by the model's own mistake."""
    name_of: dict[str, str] = {}
    with suppress(DetgateError):
        for (class_id, label), _ in _overlaps(draft, labels, ids).most_common():
            if label not in name_of.values():
                name_of.setdefault(class_id, label)
    if not name_of or max(ids) > _MOST_NAMES_SUGGESTED:
        return f"The truth's are {listing(labels)}."
    order = [name_of.get(str(number), "?") for number in range(min(1, *ids), max(ids) + 1)]
    rest = [label for label in labels if label not in order]
    left = f" (left over: {listing(rest)})" if rest else ""
    return f"Its boxes suggest this order{left}:\n--names {shlex.quote(','.join(order))}"


def _overlaps(draft: Draft, labels: list[str], ids: set[int]) -> Counter[tuple[str, str]]:
    """How many boxes of each id match a truth of each label, when classes are disregarded."""
    spec = draft.spec(classes=[*labels, *map(str, ids)])
    validation_set = draft.loader.validation_set(spec)
    truths, classes = validation_set.truths, validation_set.classes
    boxes = draft.loader.detections(spec, spec.predictions).boxes
    boxes = boxes[confident(boxes, len(truths))]
    matches = match(with_columns(truths, class_id=0), with_columns(boxes, class_id=0))
    detected = boxes.class_id[matches.is_hit].tolist()
    labelled = truths.class_id[matches.truth_of[matches.is_hit]].tolist()
    pairs = zip(detected, labelled, strict=True)
    return Counter((classes[one], classes[other]) for one, other in pairs)


def _settle_first_id(draft: Draft, side: Side, reading: Reading, truth: Reading) -> None:
    own_names, ids = draft.keys[side].get("names"), class_ids(reading)
    borrows_from_coco = bool(truth.coco_ids) and not own_names
    if draft.format(side) == "yolo":
        if borrows_from_coco:
            reason = "assumed: the truth's classes, in its order; else --names"
            draft.set(side, "first_id", 0, reason)
        return
    if reading.is_coco_results and borrows_from_coco and ids <= truth.names.keys():
        return
    names = own_names or truth.names or draft.keys["truth"].get("names") or ()
    if isinstance(names, Path):
        names = read_names(names, draft.flags.encoding)
    if names or reading.is_coco_results:
        _fit_first_id(draft, side, ids, len(names))


def _fit_first_id(draft: Draft, side: Side, ids: set[int], name_count: int) -> None:
    count = name_count or max(ids) + 1
    fitting = [first for first in (0, 1) if first <= min(ids) and max(ids) < first + count]
    span = f"ids run from {min(ids)} to {max(ids)}"
    if name_count:
        span += f", for {name_count} names"
    if len(fitting) == 1:
        draft.set(side, "first_id", fitting[0], span)
    elif fitting:
        flag = "--first-id" if side == "predictions" else "--truth-first-id"
        draft.ask(f"{flag} 0|1", f"In {side.upper()}, {span}. Which id has the first class?")
    else:
        raise DataError(f"In {side.upper()}, {span}. Give all the names with --names.")

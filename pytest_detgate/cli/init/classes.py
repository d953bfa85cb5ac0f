"""Decides what the class ids are called, and which labels make which classes."""

from __future__ import annotations

import shlex
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from pytest_detgate.cli.init import nearby
from pytest_detgate.cli.init.draft import TOP, Draft
from pytest_detgate.cli.init.remedies import told_in_flags
from pytest_detgate.core.errors import DataError, DetgateError, Problems, short_path
from pytest_detgate.core.wording import counted, listing
from pytest_detgate.dataset.labels import (
    class_ids,
    differing_in_case,
    name_detections,
    name_truths,
    own_classes,
)
from pytest_detgate.formats import FORMATS
from pytest_detgate.formats.data_yaml import read_names
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.matching import match
from pytest_detgate.sanity.misread import confident
from pytest_detgate.sanity.misread.sample import by_vote

_MOST_NAMES_SUGGESTED = 200


def settle_names(draft: Draft, truth: ParsedSource, predictions: ParsedSource) -> bool:
    """Sets ``names`` and ``first_id``, and says whether every box now has a label."""
    asked_before = len(draft.questions)
    model_lacks_names = _has_bare_ids(predictions) and "names" not in draft.keys["predictions"]
    if _has_bare_ids(truth) and "names" not in draft.keys["truth"]:
        _find_truth_names(draft, class_ids(truth), ids_will_do=model_lacks_names)
    truth_has_names = not _has_bare_ids(truth) or "names" in draft.keys["truth"]
    goes_by_rows = model_lacks_names and truth_has_names and any(predictions.label_names)
    if model_lacks_names and not (goes_by_rows or truth.names or _has_bare_ids(truth)):
        _ask_for_model_names(draft, truth.labels_in_use(truth.labels), class_ids(predictions))
    for role, parsed in (("truth", truth), ("predictions", predictions)):
        keys = draft.keys[role]
        has_order = isinstance(keys.get("names"), list | Path)
        if has_order and (meaning := FORMATS[keys["format"]].meaning_of_id_zero):
            draft.set(role, "first_id", 1, f"0 is {meaning}")
        is_numbered = "first_id" in keys or isinstance(keys.get("names"), dict)
        if _has_bare_ids(parsed) and not (is_numbered or (goes_by_rows and parsed is predictions)):
            _settle_first_id(draft, role, parsed, truth)
    return len(draft.questions) == asked_before


def settle_classes(draft: Draft, truth: ParsedSource, predictions: ParsedSource) -> None:
    """Sets ``classes`` and ``ignore_classes``, or asks about labels that only the model has."""
    spec, problems = draft.spec(), Problems()
    with told_in_flags("truth"):
        truth_labels = name_truths(spec.truth, truth, problems)
        problems.raise_any()
    labels = name_detections(spec.predictions, predictions, spec, truth_labels, problems).labels
    problems.raise_any()
    truth_classes = own_classes(truth, truth_labels)
    merges = _merges(draft, truth_classes, labels)
    merged = set(merges).union(*merges.values())
    if not truth_labels.names and (twins := differing_in_case(sorted(set(truth_classes) - merged))):
        upper, lower = twins
        draft.ask(
            f"--merge {shlex.quote(f'{lower}={upper}')}",
            f"TRUTH has the labels {listing(twins)}, which differ only in letter case. If they "
            f"are two classes, give --merge {shlex.quote(f'{upper}={upper}')} instead.",
        )
    others = sorted(set(predictions.labels_in_use(labels)).difference(truth_classes, merged))
    if others and not draft.flags.ignore_classes:
        draft.ask(
            "--other-classes count|ignore",
            f"The model detects {listing(others)}, but the truth has only "
            f"{listing(truth_classes)}. Count those detections as false positives, or ignore "
            "them. If two names mean the same class, give --merge CLASS=LABEL instead.",
        )
    added = others if draft.flags.ignore_classes == "count" else []
    classes = [name for name in (*truth_classes, *added) if name not in merged]
    if merges:
        draft.set(TOP, "classes", merges | {name: [] for name in classes})
    elif added:
        draft.set(TOP, "classes", classes)
    if others and not added:
        draft.set(TOP, "ignore_classes", others)


def _has_bare_ids(parsed: ParsedSource) -> bool:
    """Says whether the labels are class ids that the source does not name itself."""
    ids = class_ids(parsed)
    is_all_ids = parsed.numbered or len(ids) == len(parsed.labels)
    return bool(ids) and is_all_ids and not parsed.names


def _find_truth_names(draft: Draft, ids: set[int], ids_will_do: bool) -> None:
    keys, by_content = draft.keys["truth"], dict[tuple[str, ...], Path]()
    for path in nearby.names_files(keys["path"]):
        with suppress(DataError):
            names = tuple(read_names(path, keys.get("encoding")).values())
            if len(names) >= max(ids):
                by_content.setdefault(names, path)
    files = list(by_content.values())
    if len(files) == 1:
        draft.set("truth", "names", files[0], "found nearby")
    elif files or not ids_will_do:
        found = f" These files disagree: {listing(map(short_path, files))}." if files else ""
        question = f"TRUTH has class ids. Give their names, in the order of the ids.{found}"
        draft.ask("--truth-names A,B,...|FILE", question)
    else:
        draft.notes.append("No file names the classes, so their ids are used. See --truth-names.")


def _ask_for_model_names(draft: Draft, labels: list[str], ids: set[int]) -> None:
    """Asks for the model's names, since a file nearby may have the labelling tool's order."""
    order = _likely_order(draft, labels, ids)
    rest = [label for label in labels if label not in order]
    left = f" The truth also has {listing(rest)}. To join labels, use --merge." if rest else ""
    draft.ask(
        "--predictions-names A,B,...|FILE",
        "PREDICTIONS has class ids and TRUTH has names. Give the model's names in the order of "
        "its ids. "
        + (f"Its boxes suggest the order below.{left}" if order else f"TRUTH has {listing(rest)}."),
        f"--predictions-names {shlex.quote(','.join(order))}" if order else "",
    )


def _likely_order(draft: Draft, labels: list[str], ids: set[int]) -> list[str]:
    """Suggests the model's names from the truths that its boxes overlap.

    It is only a suggestion, because the model may confuse a rare class with another.
    """
    name_of: dict[str, str] = {}
    with suppress(DetgateError):
        name_of, _ = by_vote(_overlaps(draft, labels, ids))
    if not name_of or max(ids) > _MOST_NAMES_SUGGESTED:
        return []
    return [name_of.get(str(number), "?") for number in range(min(1, *ids), max(ids) + 1)]


def _overlaps(draft: Draft, labels: list[str], ids: set[int]) -> list[tuple[str, str]]:
    """Gives each box's class id, and the label of the truth that it matches in any class."""
    spec = draft.spec(classes=[*labels, *map(str, ids)])
    dataset = draft.loader.dataset(spec)
    truths, classes = dataset.truths, dataset.classes
    boxes = draft.loader.detections(spec, spec.predictions).boxes
    boxes = boxes[confident(boxes, len(truths))]
    matches = match(truths.with_columns(class_id=0), boxes.with_columns(class_id=0))
    detected = boxes.class_id[matches.is_hit].tolist()
    labelled = truths.class_id[matches.truth_of[matches.is_hit]].tolist()
    pairs = zip(detected, labelled, strict=True)
    return [(classes[one], classes[other]) for one, other in pairs]


def _settle_first_id(draft: Draft, role: str, parsed: ParsedSource, truth: ParsedSource) -> None:
    keys, ids = draft.keys[role], class_ids(parsed)
    borrows_from_coco = bool(truth.coco_ids) and "names" not in keys
    if FORMATS[keys["format"]].ids_count_from_zero:
        if borrows_from_coco:
            reason = "assumed: the model has the truth's classes, in the same order"
            draft.set(role, "first_id", 0, reason)
        return
    if parsed.is_coco_results and borrows_from_coco and ids <= truth.names.keys():
        return
    names = keys.get("names") or truth.names or draft.keys["truth"].get("names") or ()
    if isinstance(names, Path):
        owner = role if "names" in keys else "truth"
        with told_in_flags(owner):
            names = read_names(names, draft.keys[owner].get("encoding"))
    if not names and not parsed.is_coco_results:
        return
    count = len(names) or max(ids) + 1
    fitting = [first for first in (0, 1) if first <= min(ids) and max(ids) < first + count]
    span = f"ids run from {min(ids)} to {max(ids)}" + (
        f", for {counted(count, 'name')}" if names else ""
    )
    if len(fitting) == 1:
        draft.set(role, "first_id", fitting[0], span)
    elif fitting:
        draft.ask(f"--{role}-first-id 0|1", f"In {role.upper()}, {span}. Which id is the first?")
    else:
        raise DataError(f"In {role.upper()}, {span}. Give all the names with --{role}-names.")


def _merges(
    draft: Draft, truth_classes: Collection[str], model_labels: Collection[str | None]
) -> dict[str, list[str]]:
    merges: dict[str, list[str]] = {}
    for name, labels in draft.flags.classes:
        merges.setdefault(name, []).extend(labels)
    given = {label for labels in merges.values() for label in labels}
    if unknown := sorted(given.difference(merges, truth_classes, model_labels)):
        raise DetgateError(
            f"--merge: no file has {listing(unknown)}. The truth has {listing(truth_classes)}."
        )
    return merges

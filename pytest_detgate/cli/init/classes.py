"""Which labels make which classes."""

from __future__ import annotations

from collections.abc import Collection

from pytest_detgate.cli.init.draft import TOP, Draft
from pytest_detgate.core.errors import DetgateError, Problems
from pytest_detgate.core.wording import listing
from pytest_detgate.dataset.labels import choose_classes, name_detections, name_truths
from pytest_detgate.formats.parsed import ParsedSource


def settle_classes(draft: Draft, truth: ParsedSource, predictions: ParsedSource) -> None:
    spec, problems = draft.spec(), Problems()
    truth_labels = name_truths(spec.truth, truth, problems)
    labels = name_detections(spec.predictions, predictions, spec, truth_labels, problems).labels
    problems.raise_any()
    truth_classes = choose_classes(spec.classes, spec.ignore_classes, truth, truth_labels).names
    merges = _merges(draft, truth_classes, labels)
    merged = set(merges).union(*merges.values())
    others = sorted(set(predictions.labels_in_use(labels)).difference(truth_classes, merged))
    if others and not draft.flags.other_classes:
        draft.ask(
            "--other-classes count|ignore",
            f"The model detects {listing(others)}, which the truth lacks; it has "
            f"{listing(truth_classes)}. Count those detections as false positives, or ignore "
            "them. Where two names mean one class, give --merge CLASS=LABEL instead.",
        )
    added = others if draft.flags.other_classes == "count" else []
    classes = [name for name in (*truth_classes, *added) if name not in merged]
    if merges:
        draft.set(TOP, "classes", merges | {name: [] for name in classes})
    elif added:
        draft.set(TOP, "classes", classes)
    if others and not added:
        draft.set(TOP, "ignore_classes", others)


def _merges(
    draft: Draft, truth_classes: Collection[str], model_labels: Collection[str | None]
) -> dict[str, list[str]]:
    merges: dict[str, list[str]] = {}
    for name, labels in draft.flags.merge:
        merges.setdefault(name, []).extend(labels)
    given = {label for labels in merges.values() for label in labels}
    if unknown := sorted(given.difference(merges, truth_classes, model_labels)):
        raise DetgateError(
            f"--merge: no file has {listing(unknown)}. The truth has {listing(truth_classes)}."
        )
    return merges

"""The steps that fill a draft, in order. Each sets keys, or asks for what it cannot tell."""

from __future__ import annotations

from pytest_detgate.cli.init.classes import settle_classes
from pytest_detgate.cli.init.draft import SIDES, TOP, Draft
from pytest_detgate.cli.init.formats import settle_format
from pytest_detgate.cli.init.images import settle_images
from pytest_detgate.cli.init.names import settle_names
from pytest_detgate.cli.init.units import read_in_units, settle_image_size, settle_pixels
from pytest_detgate.errors import DetgateError
from pytest_detgate.sources.reading import Reading


def survey(draft: Draft) -> None:
    _set_rules(draft)
    truth = predictions = None
    if settle_format(draft, "truth"):
        draft.set("truth", "split", draft.flags.split)
        truth = read_in_units(draft, "truth")
    if settle_format(draft, "predictions", truth):
        predictions = read_in_units(draft, "predictions")
        _ask_for_score(draft, predictions)
    if truth and predictions:
        settle_pixels(draft)
        settle_images(draft, truth, predictions)
        settle_image_size(draft, truth, predictions)
        if settle_names(draft, truth, predictions):
            settle_classes(draft)
        _refuse_idle_flags(draft)


def _set_rules(draft: Draft) -> None:
    flags = draft.flags
    draft.set(TOP, "min_score", flags.min_score, "the deployed confidence")
    if isinstance(flags.sizes, str):
        draft.set(TOP, "sizes", flags.sizes)
    elif flags.sizes is not None:
        draft.set(TOP, "sizes", {"small": {"max_side": flags.sizes}, "large": "rest"})
    draft.set(TOP, "match", {"iou": flags.iou}, "the least overlap of a hit")
    draft.spec()  # A mistake in these flags is told before any file is read.


def _ask_for_score(draft: Draft, predictions: Reading) -> None:
    """Never inferred: an export is usually cut far below the score that is deployed."""
    scores = predictions.boxes.score
    if scores is not None and len(scores) and draft.flags.min_score is None:
        draft.ask(
            "--min-score SCORE",
            "The confidence at which the model is deployed, or 0 to count every detection. "
            f"The scores run from {scores.min():.3g} to {scores.max():.3g}.",
        )


def _refuse_idle_flags(draft: Draft) -> None:
    flags = draft.flags
    given = {"pixels": flags.pixels, "class": flags.class_name, "keypoints": flags.keypoints}
    given["track_ids"] = flags.track_ids
    for key, value in given.items():
        if value is not None and not draft.either_has(key):
            formats = " and ".join(map(draft.format, SIDES))
            raise DetgateError(
                f"--{key.replace('_', '-')} does nothing for these files ({formats}). Remove it."
            )

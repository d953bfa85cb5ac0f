"""Decides which images are the frames of videos, and how each source numbers them."""

from __future__ import annotations

from contextlib import suppress

from pytest_detgate.cli.init.draft import TOP, Draft
from pytest_detgate.core.boxes import Ints
from pytest_detgate.core.errors import DataError, DetgateError
from pytest_detgate.core.frames import FrameIds
from pytest_detgate.core.wording import first_few
from pytest_detgate.formats import FORMATS
from pytest_detgate.formats.parsed import ParsedSource

_FROM_ZERO = "it has a frame 0"


def settle_truths_first_frame(draft: Draft) -> None:
    """Sets ``first_frame`` to 0 if the labels cannot be read otherwise."""
    try:
        draft.parsed("truth")
    except DataError as error:
        with suppress(DetgateError):
            if "first_frame" not in draft.keys["truth"]:
                draft.parsed("truth", first_frame=0)
                draft.set("truth", "first_frame", 0, _FROM_ZERO)
                return
        raise error


def settle_frames(draft: Draft, truth: ParsedSource, predictions: ParsedSource) -> None:
    if not isinstance(truth.images, FrameIds):
        _ask_for_sequence(draft, truth)
        return
    keys = draft.keys["predictions"]
    has_numbers = not FORMATS[keys["format"]].has_a_row_per_frame
    if isinstance(predictions.images, FrameIds) and has_numbers and "first_frame" not in keys:
        _settle_first_frame(draft, predictions.images.locate(predictions.boxes.image)[1])


def _ask_for_sequence(draft: Draft, truth: ParsedSource) -> None:
    """Asks which video each image is in, where a flag or a track id shows that there are videos."""
    keys = draft.keys[TOP]
    if "sequence" not in keys and ("video" in keys or draft.keys["truth"].get("track_ids")):
        in_folders = all("/" in image for image in truth.images)
        draft.ask(
            "--sequence folder|REGEX",
            f"TRUTH has single images, such as {first_few(truth.images)}. Say how to find each "
            "image's video: by its folder, or by the first group of a regular expression. The last "
            "number in the image's name is its frame number.",
            "--sequence folder" if in_folders else r"--sequence '(.*)[_-]\d+'",
        )


def _settle_first_frame(draft: Draft, frames: Ints) -> None:
    """Sets the predictions' ``first_frame`` where their format's own would be wrong or unclear."""
    truth, predictions = (FORMATS[draft.keys[role]["format"]] for role in ("truth", "predictions"))
    stated = draft.keys["truth"].get("first_frame")
    first = truth.first_frame if stated is None else stated
    if not (frames == 0).any():
        if predictions.needs_columns or (predictions is truth and first != truth.first_frame):
            draft.set("predictions", "first_frame", first, "assumed: the same as in the truth")
    elif truth.needs_columns and stated is None:
        draft.ask(
            "--truth-first-frame 0|1",
            "PREDICTIONS has a frame 0, and TRUTH has none. Which number does TRUTH give to the "
            "first frame of a video?",
        )
    elif predictions.first_frame:
        draft.set("predictions", "first_frame", 0, _FROM_ZERO)

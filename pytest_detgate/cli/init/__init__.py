"""``detgate init``: from two paths to a spec that passes, or to the questions that they leave."""

from __future__ import annotations

import argparse
import os
import shlex
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_detgate.cli.init.classes import settle_classes
from pytest_detgate.cli.init.draft import SIDES, TOP, Draft
from pytest_detgate.cli.init.formats import settle_format
from pytest_detgate.cli.init.images import settle_images
from pytest_detgate.cli.init.measuring import measure, run_spec
from pytest_detgate.cli.init.units import read_in_units, settle_image_size, settle_pixels
from pytest_detgate.cli.init.writing import key_lines, spec_text
from pytest_detgate.errors import DetgateError, Place, counted, listing, short_path
from pytest_detgate.reports.text import summary_text
from pytest_detgate.result import Cell, SpecResult
from pytest_detgate.sources import Loader
from pytest_detgate.sources.reading import Reading


def init(flags: argparse.Namespace) -> str:
    """Writes the spec, and gives the report to print. Raises DetgateError, having written none."""
    output: Path = flags.output
    _check_output(output)
    draft = Draft(flags, Loader(sys.stderr if sys.stderr.isatty() else None))
    cells = _todays_counts(draft)
    try:
        result = _write_if_passing(output, spec_text(draft, cells), draft.loader)
    except OSError as error:
        raise DetgateError(f"{Place(output)}: cannot be written: {error.strerror}.") from None
    name = short_path(output)
    report = [*key_lines(draft), "", *draft.notes, *_never_found(cells)]
    tests = counted(len(result.gates), "test")
    closing = f"Wrote {name}, whose {tests} pass: pytest {shlex.quote(name)}"
    return "\n".join([*report, summary_text(result, every_row=True), "", closing])


def _never_found(cells: Sequence[Cell]) -> Iterator[str]:
    found = {cell.class_name for cell in cells if cell.candidate.true_positives}
    names = dict.fromkeys(cell.class_name for cell in cells if cell.candidate.truths)
    if lost := [name for name in names if name not in found]:
        yield f"The model finds nothing of {listing(lost)}. Check that the export has them."


def _check_output(output: Path) -> None:
    if os.path.lexists(output):
        raise DetgateError(f"{Place(output)}: exists already. Choose another name with --output.")
    if not output.name.endswith((".detgate.yaml", ".detgate.yml")):
        raise DetgateError(f"{Place(output)}: pytest would not find it. End it in .detgate.yaml.")
    if not os.path.isdir(output.parent):
        raise DetgateError(f"{Place(output.parent)}: is not a folder. Check --output.")


def _todays_counts(draft: Draft) -> list[Cell]:
    try:
        _survey(draft)
        if not draft.questions:
            return measure(draft.spec(), draft.loader)
    except DetgateError as error:
        # While the columns are only a guess, it may be the guess that failed.
        if not any("-columns" in flag for flag in draft.questions):
            names_keys = "`" in str(error)
            help_line = "\n`detgate init --help` has the flags that stand for a spec's keys."
            raise DetgateError(f"{error}{help_line if names_keys else ''}") from None
    raise DetgateError(draft.questions_text())


def _survey(draft: Draft) -> None:
    _set_rules(draft)
    truth = predictions = None
    if settle_format(draft, "truth"):
        draft.set("truth", "split", draft.flags.split)
        truth = read_in_units(draft, "truth")
    if settle_format(draft, "predictions", truth):
        predictions = read_in_units(draft, "predictions")
        _ask_for_score(draft, predictions)
    if truth and predictions:
        for settle in (settle_pixels, settle_images, settle_image_size, settle_classes):
            settle(draft, truth, predictions)
        _refuse_idle_flags(draft)


def _refuse_idle_flags(draft: Draft) -> None:
    flags = draft.flags
    for key, value in {
        "pixels": flags.pixels,
        "class": flags.class_name,
        "keypoints": flags.keypoints,
    }.items():
        if value is not None and not any(key in draft.keys[side] for side in SIDES):
            formats = " and ".join(draft.keys[side]["format"] for side in SIDES)
            raise DetgateError(f"--{key} does nothing for these files ({formats}). Remove it.")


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
    scores = predictions.boxes.score
    if scores is not None and len(scores) and draft.flags.min_score is None:
        draft.ask(
            "--min-score SCORE",
            "The confidence at which the model is deployed, or 0 to count every detection. "
            f"The scores run from {scores.min():.3g} to {scores.max():.3g}.",
        )


def _write_if_passing(output: Path, text: str, loader: Loader) -> SpecResult:
    """The very text is run first, from a hidden file in the same folder."""
    descriptor, trial = tempfile.mkstemp(prefix=".", suffix=".yaml", dir=output.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(text.encode())
        result = run_spec(Path(trial), loader)
    finally:
        os.unlink(trial)
    if not result.passed:
        red = next(gate for gate in result.gates if gate.outcome != "passed")
        raise DetgateError(f"The spec would not pass: {red.message}")
    file = output.open("xb")
    try:
        with file:
            file.write(text.encode())
    except BaseException:
        output.unlink()
        raise
    return result

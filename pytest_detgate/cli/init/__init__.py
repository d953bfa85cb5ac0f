"""``detgate init`` writes a spec that passes, or asks for what the files do not say."""

from __future__ import annotations

import argparse
import os
import shlex
from pathlib import Path

from pytest_detgate.cli.init.classes import settle_classes, settle_names
from pytest_detgate.cli.init.draft import Draft
from pytest_detgate.cli.init.frames import settle_frames
from pytest_detgate.cli.init.images import settle_images
from pytest_detgate.cli.init.measuring import measure, refuse_objections, run_spec
from pytest_detgate.cli.init.remedies import told_in_flags
from pytest_detgate.cli.init.score import settle_score
from pytest_detgate.cli.init.sources import read_source
from pytest_detgate.cli.init.units import settle_image_size, settle_pixels
from pytest_detgate.cli.init.writing import key_lines, spec_text
from pytest_detgate.core.errors import DetgateError, Place, short_path
from pytest_detgate.core.progress import progress_bar, watched_terminal
from pytest_detgate.core.wording import counted
from pytest_detgate.dataset import Loader
from pytest_detgate.reports.text import summary_text
from pytest_detgate.result import SpecResult


@told_in_flags("predictions")
def init(flags: argparse.Namespace) -> str:
    """Writes the spec, and gives the report to print. After an error, no file is left."""
    output: Path = flags.output
    _check_output(output)
    draft = Draft(flags, Loader(terminal := watched_terminal()))
    with progress_bar(terminal, "Writing the spec", 3, "step") as progress:
        _survey(draft)
        if draft.questions:
            heading = f"Add {counted(len(draft.questions), 'more flag')} to the command:"
            raise DetgateError("\n\n".join([heading, *draft.questions]))
        progress.update()
        text = spec_text(draft, measure(draft))
        progress.update()
        try:
            result = _write_and_run(output, text, draft.loader)
        except OSError as error:
            raise DetgateError(f"{Place(output)}: cannot be written: {error.strerror}.") from None
    name, tests = short_path(output), counted(len(result.gates), "passing test")
    closing = f"Wrote {name}, with {tests}. Next, run: pytest {shlex.quote(name)}"
    table = summary_text(result, every_row=True)
    return "\n".join([*key_lines(draft), "", *draft.notes, table, "", closing])


def _survey(draft: Draft) -> None:
    """Runs the steps that look at the files. Each sets some keys, or adds a question."""
    with told_in_flags("truth"):
        truth = read_source(draft, "truth")
    if truth and not len(truth.boxes) and draft.keys["truth"].get("absent") != "background":
        raise DetgateError(
            f"{Place(draft.keys['truth']['path'])}: has no boxes. Check TRUTH. If this set really "
            "has no objects, add --absent background."
        )
    predictions = read_source(draft, "predictions", truth)
    if truth and predictions:
        settle_pixels(draft)
        settle_frames(draft, truth, predictions)
        with told_in_flags("truth"):
            settle_images(draft, truth, predictions)
        settle_image_size(draft, truth, predictions)
        if settle_names(draft, truth, predictions):
            settle_classes(draft, truth, predictions)
    if predictions:
        settle_score(draft, predictions)


def _check_output(output: Path) -> None:
    if os.path.lexists(output):
        raise DetgateError(f"{Place(output)}: exists already. Choose another name with --output.")
    if not output.name.endswith((".detgate.yaml", ".detgate.yml")):
        raise DetgateError(f"{Place(output)}: must end in .detgate.yaml, so that pytest finds it.")
    if not os.path.isdir(output.parent):
        raise DetgateError(f"{Place(output.parent)}: is not a folder. Check --output.")


def _write_and_run(output: Path, text: str, loader: Loader) -> SpecResult:
    """Writes the spec and runs it. The file is kept only if every gate passes."""
    file = output.open("xb")
    try:
        with file:
            file.write(text.encode())
        result = run_spec(output, loader)
        refuse_objections(check for check in result.sanity if not check.is_accepted)
        if red := next((gate for gate in result.gates if gate.outcome != "passed"), None):
            raise DetgateError(f"The spec would not pass: {red.message}")
    except BaseException:
        output.unlink()
        raise
    return result

"""``detgate init``: from two paths to a spec that passes, or to the questions that they leave."""

from __future__ import annotations

import argparse
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_detgate.cli.init.draft import Draft
from pytest_detgate.cli.init.measuring import measure, run_spec
from pytest_detgate.cli.init.survey import survey
from pytest_detgate.cli.init.writing import key_lines, spec_text
from pytest_detgate.errors import DetgateError, Place, counted, listing, short_path
from pytest_detgate.reports.text import summary_text
from pytest_detgate.result import Cell, SpecResult
from pytest_detgate.sources import Loader

_ABOUT_KEYS = "\nHere, flags set the keys of the spec: see `detgate init --help`."


def init(flags: argparse.Namespace) -> str:
    """Writes the spec, and gives the report to print. Raises DetgateError, leaving no file."""
    output: Path = flags.output
    _check_output(output)
    draft = Draft(flags, Loader(sys.stderr if sys.stderr.isatty() else None))
    cells = _todays_counts(draft)
    try:
        result = _write_and_run(output, spec_text(draft, cells), draft.loader)
    except OSError as error:
        raise DetgateError(f"{Place(output)}: cannot be written: {error.strerror}.") from None
    name = short_path(output)
    report = [*key_lines(draft), "", *draft.notes, *_never_found(cells)]
    tests = counted(len(result.gates), "test")
    closing = f"Wrote {name}, whose {tests} pass: pytest {shlex.quote(name)}"
    return "\n".join([*report, summary_text(result, every_row=True), "", closing])


def _check_output(output: Path) -> None:
    if os.path.lexists(output):
        raise DetgateError(f"{Place(output)}: exists already. Choose another name with --output.")
    if not output.name.endswith((".detgate.yaml", ".detgate.yml")):
        raise DetgateError(f"{Place(output)}: pytest would not find it. End it in .detgate.yaml.")
    if not os.path.isdir(output.parent):
        raise DetgateError(f"{Place(output.parent)}: is not a folder. Check --output.")


def _todays_counts(draft: Draft) -> list[Cell]:
    try:
        survey(draft)
        if not draft.questions:
            return measure(draft.spec(), draft.loader)
    except DetgateError as error:
        # While the columns are only a guess, it may be the guess that failed.
        if not any("-columns" in flag for flag in draft.questions):
            names_a_key = "`" in str(error)
            raise DetgateError(f"{error}{_ABOUT_KEYS if names_a_key else ''}") from None
    raise DetgateError(draft.questions_text())


def _write_and_run(output: Path, text: str, loader: Loader) -> SpecResult:
    """Keeps the file only if every gate passes."""
    file = output.open("xb")
    try:
        with file:
            file.write(text.encode())
        result = run_spec(output, loader)
        if not result.passed:
            red = next(gate for gate in result.gates if gate.outcome != "passed")
            raise DetgateError(f"The spec would not pass: {red.message}")
    except BaseException:
        output.unlink()
        raise
    return result


def _never_found(cells: Sequence[Cell]) -> Iterator[str]:
    found = {cell.class_name for cell in cells if cell.candidate.true_positives}
    present = dict.fromkeys(cell.class_name for cell in cells if cell.candidate.truths)
    if lost := [name for name in present if name not in found]:
        yield f"The model finds nothing of {listing(lost)}. Check that the export has them."

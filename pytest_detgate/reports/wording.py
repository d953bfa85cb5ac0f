"""Text that the Markdown and HTML reports share, and users' text cut to a bounded length."""

from __future__ import annotations

from bisect import bisect
from itertools import accumulate

from pytest_detgate.errors import counted, printable
from pytest_detgate.result import GateResult, SpecResult

STATUS_WORDS = {"failed": "Failed", "unchecked": "Nothing was checked", "passed": "Passed"}
UPDATE_WORDS = {
    "written": "The stored baseline was updated.",
    "unchanged": "The stored baseline was already up to date.",
    "refused": "The update of the stored baseline was refused.",
}


_LONGEST_NAME = 200
_LONGEST_LINE = 600
_LONGEST_MESSAGE = 6000


def name_text(name: object) -> str:
    """A name, an id or a path on one line."""
    return _shortened(printable(str(name)), _LONGEST_NAME)


def message_text(message: str) -> str:
    lines = [_shortened(printable(line), _LONGEST_LINE) for line in message.split("\n")]
    kept = bisect(list(accumulate(len(line) + 1 for line in lines)), _LONGEST_MESSAGE)
    if kept < len(lines):
        lines[kept:] = [f"... and {counted(len(lines) - kept, 'more line')}"]
    return "\n".join(lines)


def item_name(spec: SpecResult, gate: GateResult) -> str:
    """The gate's id, less the file."""
    return gate.id.removeprefix(f"{spec.path}::")


def _shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest // 2]}...{text[-longest // 2 :]}"

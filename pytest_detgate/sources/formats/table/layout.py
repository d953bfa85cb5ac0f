"""What the columns of a line-based format hold."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from pytest_detgate.boxes import Floats
from pytest_detgate.sources.formats.job import Job
from pytest_detgate.sources.formats.table.rows import Rows

Numbers = dict[str, Floats]


class Layout(Struct, frozen=True):
    columns: Sequence[str]
    """As in a spec. Any other name is a column of numbers, kept as an attribute."""
    optional: int = 0
    """How many of the last columns a row may lack."""
    headers: Mapping[str, str] = {}
    normalized: bool = False
    numbered: bool = False
    file_labels: Sequence[str] = ()
    """Per file, the class of its rows, where no column holds it."""
    numbers: Callable[[Rows], Numbers] | None = None
    """Reads the numbers of a format whose rows may be longer than ``columns``."""
    remedy: str = "Check the `format`, and that `path` holds nothing but its files."

    @property
    def least(self) -> int:
        """The cells that every row must have."""
        return len(self.columns) - self.optional


def stated_layout(job: Job, **facts: Any) -> Layout:
    source = job.source
    columns = list(source.columns or ())
    needed = max(n for n, name in enumerate(columns, 1) if name not in ("difficult", "skip"))
    return Layout(
        columns,
        optional=len(columns) - needed,
        headers=dict[Any, str](source.columns) if isinstance(source.columns, dict) else {},
        file_labels=[source.class_name] * len(job.files.paths) if source.class_name else (),
        remedy="Name every column in `columns` (`skip` for those of no use), and put double "
        "quotes round a name that holds the separator.",
        **{"normalized": source.normalized, **facts},
    )

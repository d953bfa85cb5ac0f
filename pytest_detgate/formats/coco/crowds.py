"""Refuses a truth whose crowds may be ordinary objects, until the spec says which they are."""

from __future__ import annotations

import numpy as np

from pytest_detgate.core.errors import Problems
from pytest_detgate.formats.parsed import ParsedSource

_MOST_CROWDS = 0.25


def check_crowds(truth: ParsedSource, tool: str | None, problems: Problems) -> None:
    """Adds a problem if the crowds are many, or come from a ``tool`` that marks masks so."""
    crowds = np.flatnonzero(truth.boxes.crowd)
    if len(crowds) > (0 if tool else _MOST_CROWDS * len(truth.boxes)):
        what = f"'iscrowd' is set on {len(crowds):,} of {len(truth.boxes):,} annotations"
        problems.add(
            truth.places.of(crowds[0]),
            f"{what}, and {tool} sets it on masks of single objects" if tool else what,
            "No crowd can be missed. State `crowds: objects` on `truth` if a model has to find "
            "each of them, or `crowds: regions` if they are areas to ignore.",
        )

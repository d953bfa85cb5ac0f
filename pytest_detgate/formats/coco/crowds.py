"""Refuses a truth whose crowds may be ordinary objects, until the spec says which they are."""

from __future__ import annotations

import numpy as np

from pytest_detgate.core.errors import Problems
from pytest_detgate.formats.parsed import ParsedSource

_MOST_CROWDS = 0.25


def check_crowds(truth: ParsedSource, tool: str | None, problems: Problems) -> None:
    """Adds a problem if the crowds are many, or if ``tool`` marks masks as crowds."""
    crowds = np.flatnonzero(truth.boxes.crowd)
    if len(crowds) > (0 if tool else _MOST_CROWDS * len(truth.boxes)):
        what = f"'iscrowd' is set on {len(crowds):,} of {len(truth.boxes):,} annotations"
        problems.add(
            truth.places.of(crowds[0]),
            f"{what}, and {tool} sets it on masks of single objects" if tool else what,
            "A crowd is never counted as a miss. If the model must find each of them, add "
            "`crowds: objects` to `truth`. If they are areas to ignore, add `crowds: regions`.",
        )

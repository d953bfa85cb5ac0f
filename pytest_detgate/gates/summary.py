"""The class-by-size table."""

from __future__ import annotations

import numpy as np

from pytest_detgate.gates.comparison import Comparison
from pytest_detgate.gates.wording import rules_text
from pytest_detgate.metrics.definitions import METRICS
from pytest_detgate.metrics.measuring import Meter
from pytest_detgate.model_run import Scope
from pytest_detgate.result import Cell, Summary, Tally
from pytest_detgate.spec.section import ALL


def summarise(comparison: Comparison) -> Summary:
    meters = [model.meter for model in (comparison.candidate, comparison.baseline) if model]
    candidate = meters[0]
    cells = [cell for name in (None, *candidate.outcomes.slices) for cell in cells_of(meters, name)]
    totals = [Tally(*meter.total(Scope())[:3]) for meter in meters]
    means = [meter.mean_over(METRICS["miss_rate"], meter.cells_in(Scope())) for meter in meters]
    return Summary(
        candidate.image_count(None),
        rules_text(candidate),
        tuple(cells),
        Cell(ALL, ALL, ALL, *totals),
        *(None if mean.value is None else float(mean.value) for mean in means),
    )


def cells_of(meters: list[Meter], slice_name: str | None) -> list[Cell]:
    """Every cell of the whole set, or the cells of a slice that hold anything."""
    outcomes = meters[0].outcomes
    sizes = list(outcomes.spec.sizes) or [ALL]
    by_size = [
        [meter.by_class(None if size == ALL else size, slice_name) for meter in meters]
        for size in sizes
    ]
    table = np.array(by_size).transpose(3, 0, 1, 2)  # class, size, model, count
    shown = table.any(axis=(2, 3)) | (slice_name is None)
    return [
        Cell(
            outcomes.dataset.classes[class_id],
            sizes[size],
            slice_name or ALL,
            *(Tally(*counts) for counts in tallies),
        )
        for (class_id, size), tallies in zip(
            np.argwhere(shown).tolist(), table[shown].tolist(), strict=True
        )
    ]

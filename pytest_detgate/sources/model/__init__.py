"""Detections from running a model, in place of reading its exported files."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_detgate.sources.dataset import ValidationSet
    from pytest_detgate.sources.model.host import ModelHost
    from pytest_detgate.sources.reading import Reading
    from pytest_detgate.spec.predictions import PredictionSource


def run_model(source: PredictionSource, validation_set: ValidationSet, host: ModelHost) -> Reading:
    """The model's detections on every image of the set. Raises DataError."""
    # Imported here, so that a spec of files pays nothing for them.
    from pytest_detgate.sources.model.assembly import assemble
    from pytest_detgate.sources.model.models import model_of
    from pytest_detgate.sources.model.pictures import pictures_of
    from pytest_detgate.sources.model.running import results_of

    model = model_of(source, host)
    pictures = pictures_of(source, validation_set, model.sees_paths, host.progress)
    results, card = results_of(model, source.executor, host, pictures)
    return assemble(validation_set, pictures, results, card)

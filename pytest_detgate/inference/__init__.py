"""Detections from running a model, in place of reading its exported files."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_detgate.core.dataset import Images
    from pytest_detgate.formats.parsed import ParsedSource
    from pytest_detgate.inference.host import ModelHost
    from pytest_detgate.spec.sources import PredictionSource


def run_model(source: PredictionSource, images: Images, host: ModelHost) -> ParsedSource:
    """The model's detections on every image of the set. Raises DataError."""
    # Imported here, so that a spec of files pays nothing for them.
    from pytest_detgate.inference.models import model_of
    from pytest_detgate.inference.running import assemble, pictures_of, results_of

    model = model_of(source, host)
    pictures = pictures_of(source, images, model.sees_paths, host.progress)
    results, info = results_of(model, source.executor, host, pictures)
    return assemble(images, pictures, results, info)

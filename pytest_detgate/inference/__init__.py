"""Gets detections by running a model, in place of reading its exported files.

Start at `image_files` or `videos`. `identity` says which model it is, `running` gets the results
from the `cache` or from the model, and `executor` spreads the work. `fixture` and `onnx` are the
two kinds of `detector.Detector`. `arrays` decodes and transforms the images for either of them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from msgspec import Struct

if TYPE_CHECKING:
    from pytest_detgate.core.dataset import Images, Origin
    from pytest_detgate.formats.parsed import ParsedSource
    from pytest_detgate.spec.sources import PredictionSource


def run_inference(
    source: PredictionSource, images: Images, host: ModelHost
) -> tuple[ParsedSource, Origin]:
    """Gives the model's detections on every image of the set, and where they came from.

    It raises DataError if any image has no result.
    """
    # These are slow to import, and `ModelHost` is needed without them.
    from pytest_detgate.inference.image_files import detect_on_image_files
    from pytest_detgate.inference.videos import detect_on_videos

    detect = detect_on_videos if images.files else detect_on_image_files
    return detect(source, images, host)


class ModelHost(Struct, frozen=True):
    """What pytest or ``evaluate`` provides for running a model."""

    fixture: Callable[[str], Any]
    """Gives a fixture's value. It raises DataError if that is unknown, skips or fails."""
    fixture_key: Callable[[str], str]
    """Gives text that differs between fixtures of one name. It is called after `fixture`."""
    cache_dir: Path | None
    """A folder that lasts from run to run, if there is one."""
    run_dir: Path
    """A temporary folder that this run's specs and xdist workers share."""
    progress: TextIO | None = None
    """Progress bars are drawn on this terminal."""
    started: float = math.inf
    """When the run began. A file that was written later may be newer than the loaded model."""
    check_unpatched: Callable[[Sequence[str]], None] = lambda names: None
    """Takes the names of a model's fixtures. Raises DataError if another model left a patch."""

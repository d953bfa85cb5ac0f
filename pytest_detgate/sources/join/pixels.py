"""Image sizes, and normalised coordinates as pixels."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

import numpy as np

from pytest_detgate.boxes import Boxes, Floats
from pytest_detgate.sources.files.problems import Problems
from pytest_detgate.sources.files.progress import progress_bar
from pytest_detgate.sources.images.pictures import picture_size

SIZE_REMEDY = "State `image_size: [width, height]`, or give the pictures as `images`."


def complete_sizes(
    stated: Floats,
    pictures: Sequence[Path | None],
    default: tuple[int, int] | None,
    problems: Problems,
    terminal: TextIO | None,
) -> Floats:
    """What the labels state, else the picture's header, else ``image_size``; else NaN."""
    sizes = stated.copy()
    unknown = np.flatnonzero(np.isnan(sizes[:, 0])).tolist()
    to_open = {image: picture for image in unknown if (picture := pictures[image])}
    with progress_bar(terminal, "reading image sizes", len(to_open), "picture") as progress:
        for image, picture in to_open.items():
            sizes[image] = 1  # If the picture is a problem, its size is not a second one.
            with problems.noted():
                sizes[image] = picture_size(picture)
            progress.update()
    if default:
        sizes[np.isnan(sizes[:, 0])] = default
    return sizes


def in_pixels(boxes: Boxes, sizes: Floats) -> Boxes:
    """Rounded to 0.01 px, which undoes the rounding of fractions to six decimals."""
    xyxy = np.nan_to_num(np.tile(sizes, 2))[boxes.image]
    xyxy *= boxes.xyxy
    return boxes.with_columns(xyxy=xyxy.round(2, out=xyxy))

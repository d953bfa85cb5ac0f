"""Which mistakes of many to show, and in what order."""

from __future__ import annotations

import numpy as np

from pytest_detgate.boxes import Floats, Ints


def most_telling(weight: Floats, image: Ints, code: Ints, most: int) -> Ints:
    """Places of the heaviest mistake of each cause, then of the rest, heaviest first.

    Ties go by image, then by place. Asking for more only adds to the end.
    """
    if not most:
        return np.empty(0, np.intp)
    leads = np.zeros(len(weight), bool)
    for cause in np.flatnonzero(np.bincount(code)):
        own = np.flatnonzero(code == cause)
        tied = own[weight[own] == weight[own].max()]
        leads[tied[image[tied].argmin()]] = True
    least = np.partition(weight, -most)[-most] if len(weight) > most else -np.inf
    places = np.flatnonzero(leads | (weight >= least))
    return places[np.lexsort((image[places], -weight[places], ~leads[places]))[:most]]

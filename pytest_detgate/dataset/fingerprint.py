"""Computes a short hash that pins a validation set. Users commit it, so it must never change."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pytest_detgate.core.boxes import Boxes
from pytest_detgate.core.dataset import Dataset
from pytest_detgate.core.errors import DataError
from pytest_detgate.spec.root import Spec

Words = NDArray[np.uint64]

_CHUNK = 1 << 14


def fingerprint(dataset: Dataset) -> str:
    """Hashes the image ids, and each truth's image, class, box and flags, in any order."""
    truths, images = dataset.truths, dataset.images.ids
    order = sorted(range(len(images)), key=images.__getitem__)
    image_ranks = np.empty(len(images), np.uint64)
    image_ranks[order] = np.arange(len(images))
    # The last entry serves EVERY_CLASS.
    names = [*dataset.classes, ""]
    class_words = np.frombuffer(b"".join(_digest([name])[:8] for name in names), "<u8")
    total = sum(
        _sum_of_hashes(truths[start : start + _CHUNK], image_ranks, class_words)
        for start in range(0, len(truths), _CHUNK)
    )
    return _digest([str(total % 2**64), *map(images.__getitem__, order)]).hex()[:16]


def check_fingerprint(spec: Spec, found: str) -> None:
    """Raises DataError if the spec pins another fingerprint than the one that was found."""
    pinned = spec.truth.fingerprint
    if pinned is not None and pinned.strip().lower() != found:
        raise DataError(
            f"{spec.truth.at('fingerprint')}: the validation set is not the one that the "
            f"fingerprint {pinned!r} pins: its images, classes, boxes or ignore flags differ. "
            f"If the change is meant, write `fingerprint: {found}`."
        )


def _digest(texts: Sequence[str]) -> bytes:
    return hashlib.sha256("\0".join(texts).encode(errors="surrogatepass")).digest()


def _sum_of_hashes(truths: Boxes, image_ranks: Words, class_words: Words) -> int:
    """Adds up one hash per truth, so that the order of the rows does not matter."""
    flags = np.where(truths.crowd, 2, truths.ignored).astype(np.uint64)
    hashes = _mix(class_words[truths.class_id] ^ (image_ranks[truths.image] * 4 + flags))
    for edge in truths.xyxy.T:
        # Rounding hides the noise of x + w, and adding 0 turns -0.0 into 0.0.
        hashes ^= (np.rint(edge * 1e7) + 0.0).view(np.uint64)
        hashes = _mix(hashes)
    return int(hashes.sum())


def _mix(words: Words) -> Words:
    """Applies the SplitMix64 finaliser in place, so that each bit changes half of the others."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words ^= words >> np.uint64(shift)
        words *= np.uint64(factor)
    words ^= words >> np.uint64(31)
    return words

"""Computes a short hash that pins a validation set. Users commit it, so it must never change."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from pytest_detgate.core.boxes import Boxes, Ints
from pytest_detgate.core.dataset import Dataset
from pytest_detgate.core.errors import DataError
from pytest_detgate.core.federated import FederatedLabels
from pytest_detgate.core.frames import FrameIds, numbers_in
from pytest_detgate.core.ordering import chunks, run_starts
from pytest_detgate.spec.root import Spec

Words = NDArray[np.uint64]

_CHUNK = 1 << 14
_MOST_SORTED = 1_000_000


def fingerprint(dataset: Dataset, for_video_metrics: bool = False) -> str:
    """Hashes the image ids, and each truth's image, class, box and flags, in any order.

    Video metrics also depend on the videos, their rates and the tracks. Those get a second part,
    so that the first is the same for every spec.
    """
    truths, images, image_ranks = dataset.truths, dataset.images.ids, None
    if isinstance(images, FrameIds) and _keep_their_order(images):
        texts = _frames_as_text(images)
    else:
        ids = list(images)
        order = sorted(range(len(ids)), key=ids.__getitem__)
        image_ranks = np.empty(len(ids), np.int32)
        image_ranks[order] = np.arange(len(ids))
        truths = truths.with_columns(image=image_ranks[truths.image])
        texts = iter([_encoded("\0".join(["", *map(ids.__getitem__, order)]))])
    # The last entry serves EVERY_CLASS.
    names = [*dataset.classes, ""]
    class_words = np.frombuffer(
        b"".join(hashlib.sha256(_encoded(name)).digest()[:8] for name in names), "<u8"
    )
    hashes = np.empty(len(truths), np.uint64)
    for rows in chunks(len(truths), _CHUNK):
        hashes[rows] = _hashes(truths[rows], class_words)
    digest = hashlib.sha256(str(hashes.sum()).encode())  # A sum is the same in any order.
    for text in texts:
        digest.update(text)
    if dataset.federated:
        digest.update(_labelled_in_full(dataset.federated, image_ranks, class_words))
    first_part = digest.hexdigest()[:16]
    return f"{first_part}-{_video_part(dataset, hashes)}" if for_video_metrics else first_part


def check_fingerprint(spec: Spec, found: str) -> None:
    """Raises DataError if the spec pins another fingerprint than the one that was found."""
    pinned = spec.truth.fingerprint
    if pinned is None:
        return
    first, _, second = pinned.strip().lower().partition("-")
    if found in (first, f"{first}-{second}"):
        return
    place, remedy = spec.truth.at("fingerprint"), f"write `fingerprint: {found}`."
    if first == "new":
        raise DataError(f"{place}: to pin the validation set as it is now, {remedy}")
    is_same_set = found.startswith(f"{first}-")
    if is_same_set and not second:
        raise DataError(
            f"{place}: the fingerprint {pinned!r} is correct, but video metrics also need it to "
            f"cover the tracks and the frame rates. To include those, {remedy}"
        )
    parts = (
        "videos, tracks or frame rates" if is_same_set else "images, classes, boxes or ignore flags"
    )
    raise DataError(
        f"{place}: the validation set does not match the fingerprint {pinned!r}: its {parts} have "
        f"changed. If you meant to change them, {remedy}"
    )


def _video_part(dataset: Dataset, hashes: Words) -> str:
    """Hashes each video's name, length and rate, and which counted truths make one track."""
    images, truths = dataset.images, dataset.truths
    digest, rows = hashlib.sha256(), np.flatnonzero(truths.counted)
    if images.video is not None:
        track = np.full(len(rows), -1) if dataset.track is None else dataset.track[rows]
        keys = np.stack([track, truths.class_id[rows], images.video[truths.image[rows]]])
        order = np.lexsort(keys)
        starts = np.flatnonzero(run_starts(*keys[:, order]))
        digest.update(str(_mix(np.add.reduceat(hashes[rows[order]], starts)).sum()).encode())
        lengths = np.bincount(images.video, minlength=len(images.fps))
        for video in sorted(zip(images.video_names, lengths, map(str, images.fps), strict=True)):
            digest.update(_encoded("\0{}\0{}\0{}".format(*video)))
    return digest.hexdigest()[:8]


def _labelled_in_full(labels: FederatedLabels, ranks: Ints | None, class_words: Words) -> bytes:
    """Hashes the classes that each image labels in full, on which false positives depend."""
    ranks = np.arange(len(labels.lists_the_full)) if ranks is None else ranks
    images = _mix(ranks.astype(np.uint64) * 2 + labels.lists_the_full)
    cells = _mix(class_words[labels.class_id] ^ images[labels.image])
    return f"\0{images.sum()}\0{cells.sum()}".encode()


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _keep_their_order(ids: FrameIds) -> bool:
    """Says whether to hash the frames in their own order, which is quicker than sorting them."""
    if len(ids) > _MOST_SORTED:
        return True
    videos = [video for video in ids.videos if video.frames]
    ends = [video.frame_id(video.frames[at]) for video in videos for at in (0, -1)]
    has_six_digits = all(video.frames[-1] < 10**6 for video in videos)
    return has_six_digits and all(one <= other for one, other in pairwise(ends))


def _frames_as_text(ids: FrameIds) -> Iterator[bytes]:
    """Gives a NUL and then the id for every frame, many at a time, without a string for each."""
    for video in ids.videos:
        prefix, rest = np.frombuffer(_encoded(f"\0{video.prefix}"), np.uint8), video.frames
        while rest:
            digits = max(len(str(rest[0])), 6)
            count = min(len(range(rest[0], 10**digits, rest.step)), _CHUNK)
            numbers, rest = numbers_in(rest[:count]), rest[count:]
            text = np.empty((len(numbers), len(prefix) + digits), np.uint8)
            text[:, : len(prefix)] = prefix
            for column in range(1, digits + 1):
                tens = numbers // 10
                text[:, -column], numbers = numbers - tens * 10 + ord("0"), tens
            yield text.tobytes()


def _hashes(truths: Boxes, class_words: Words) -> Words:
    """Gives each truth one hash of its image, class, box and flags."""
    flags = np.where(truths.crowd, 2, truths.ignored).astype(np.uint64)
    hashes = _mix(class_words[truths.class_id] ^ (truths.image.astype(np.uint64) * 4 + flags))
    for edge in truths.xyxy.T:
        # Rounding hides the noise of x + w, and adding 0 turns -0.0 into 0.0.
        hashes ^= (np.rint(edge * 1e7) + 0.0).view(np.uint64)
        hashes = _mix(hashes)
    return hashes


def _mix(words: Words) -> Words:
    """Applies the SplitMix64 finaliser in place, so that each bit changes half of the others."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words ^= words >> np.uint64(shift)
        words *= np.uint64(factor)
    words ^= words >> np.uint64(31)
    return words

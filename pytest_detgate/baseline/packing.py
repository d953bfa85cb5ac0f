"""Packs a table of numbers into a short text, and unpacks it with no loss.

No compressor is used, because one may give other bytes in its next version. The text is a list of
whole numbers, each in as few Base64 digits as it needs.
"""

from __future__ import annotations

import string
from typing import NamedTuple

import numpy as np

from pytest_detgate.core.boxes import Floats, Ints

_ALPHABET = np.frombuffer(
    f"{string.ascii_uppercase}{string.ascii_lowercase}{string.digits}+/".encode(), np.uint8
)
_DIGIT_OF = np.full(256, 255, np.uint8)
_DIGIT_OF[_ALPHABET] = np.arange(64)
_MORE = 32  # A digit has five bits of its number, and this one if another digit follows.

# Files hold decimals, and models give float32 numbers, which are multiples of a power of two.
_SCALES = np.array([10**n for n in range(13)] + [2**n for n in range(4, 33, 4)])
_SAMPLED_ROWS = 32


class Table(NamedTuple):
    """Detections as they are packed. Each array has one entry or row for each detection."""

    image: Ints
    xyxy: Floats
    score: Floats | None
    tags: Ints
    """These three columns of whole numbers seldom change from one row to the next."""


def pack(table: Table) -> str:
    """Gives the text of a table that has at least one row."""
    edge_scale, edges, errors = _on_a_grid(table.xyxy.T)
    score_scale, scores, score_errors = 0, edges[:0], errors[:0]
    if table.score is not None:
        score_scale, scores, score_errors = _on_a_grid(table.score[None])
    edges[2:] -= edges[:2]  # A width changes less than a right edge does.
    steps = np.diff(np.vstack([table.image, edges, scores]), prepend=0)
    rare = np.vstack([np.diff(table.tags.T, prepend=0), errors, score_errors]).ravel()
    at = np.flatnonzero(rare)
    head = [len(table.image), edge_scale, score_scale]
    return to_text(np.concatenate([head, steps.ravel(), np.diff(at, prepend=0), rare[at]]))


def unpack(text: str) -> Table:
    """Undoes ``pack``, or raises ValueError. A short text cannot unpack to a huge table."""
    numbers = from_text(text)
    rows, edge_scale, score_scale = numbers[:3].tolist()
    floats = 5 if score_scale else 4
    if rows < 1 or edge_scale < 1 or score_scale < 0 or 3 + (1 + floats) * rows > len(numbers):
        raise ValueError("its first numbers do not fit the rest")
    steps, rest = np.split(numbers[3:], [(1 + floats) * rows])
    whole = steps.reshape(-1, rows).cumsum(axis=1)
    whole[3:5] += whole[1:3]
    gaps, values = rest.reshape(2, -1)
    rare, at = np.zeros((3 + floats, rows), np.int64), gaps.cumsum()
    if ((at < 0) | (at >= rare.size)).any():
        raise ValueError("it refers to a row that it lacks")
    rare.put(at, values)
    grid = whole[1:] / np.array([edge_scale] * 4 + [score_scale])[:floats, None]
    exact = (grid.view(np.int64) + rare[3:]).view(np.float64)
    return Table(whole[0], exact[:4].T, exact[4] if score_scale else None, rare[:3].cumsum(1).T)


def _on_a_grid(columns: Floats) -> tuple[int, Ints, Ints]:
    """Gives the scale that makes the text shortest, and what ``_rounded`` gives for it."""
    sample = columns[:, :: -(-columns.shape[1] // _SAMPLED_ROWS)].ravel()
    errors = _rounded(sample, _SCALES[:, None])[1]
    bits = len(sample) * np.frexp(_SCALES)[1] + (np.frexp(errors)[1] + 10 * (errors != 0)).sum(1)
    scale = _SCALES[bits.argmin()]
    return int(scale), *_rounded(columns, scale)


def _rounded(values: Floats, scale: Ints) -> tuple[Ints, Ints]:
    """Gives whole numbers, and by how many floats each value lies beyond ``whole / scale``."""
    whole = np.rint(values.clip(-1e6, 1e6) * scale).astype(np.int64)
    return whole, values.view(np.int64) - (whole / scale).view(np.int64)


def to_text(numbers: Ints) -> str:
    signed = numbers.astype(np.int64, copy=False)
    rest = (signed << 1 ^ signed >> 63).view(np.uint64)  # 0, -1, 1, -2 become 0, 1, 2, 3.
    lengths = (32 ** np.arange(1, 13, dtype=np.uint64)).searchsorted(rest, "right") + 1
    digits, at = np.empty(lengths.sum(), np.uint8), lengths.cumsum() - lengths
    while len(at):
        has_more = rest >= _MORE
        digits[at] = rest.astype(np.uint8) % _MORE + has_more * np.uint8(_MORE)
        rest, at = rest[has_more] // _MORE, at[has_more] + 1
    return _ALPHABET[digits].tobytes().decode()


def from_text(text: str) -> Ints:
    """Undoes ``to_text``, or raises ValueError."""
    digits = _DIGIT_OF[np.frombuffer(text.encode(), np.uint8)]
    at = np.flatnonzero(digits < _MORE)
    lengths = np.diff(at, prepend=-1)
    if lengths.sum() < len(digits) or (digits == 255).any() or (lengths > 13).any():
        raise ValueError("it is not a list of numbers")
    zigzag, rows = digits[at].astype(np.uint64), np.arange(len(at))
    for back in range(1, lengths.max(initial=0)):
        rows = rows[lengths[rows] > back]
        zigzag[rows] = zigzag[rows] * _MORE + digits[at[rows] - back] % _MORE
    return (zigzag // 2).view(np.int64) ^ -(zigzag % 2).view(np.int64)

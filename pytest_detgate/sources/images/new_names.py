"""Whether a name that fits no labelled image may become a background image."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence

from pytest_detgate.sources.images.ids import UNKNOWN, ImageIndex, has_extension, image_id

REMARK_REMEDY = "Remove the line. If it is an image, write its name in full, with its extension."

_FEWEST_FOR_A_PATTERN = 4
_DIGIT, _LETTER = re.compile(r"\d"), re.compile(r"[^\W\d_]")
_PADDING = re.compile(r"(?<!\d)0+(?=\d)")
_GAP = re.compile(r"[\s_.-]+")
# A number that a spreadsheet has rounded, a total, or a header.
_NO_NAME = re.compile(
    r"\d(?:[.,]\d+)?e\+\d+|(?:(?:sub)?totals?|summe?|count|mean|average|gesamt|итого|[合总][计計]"
    r"|(?:image|file|picture|photo)s?(?:_?(?:file|name|id|path))*|图[片像]名?称?|文件名):?",
    re.IGNORECASE,
)


def remarks(names: Sequence[str], new: Iterable[int]) -> list[int]:
    """Of the ``new`` positions in a file's names, those that hold a title, a header or a total.

    A name with a picture's extension never does.
    """
    new = set(new)
    bare = sorted(row for row in new if not has_extension(names[row]))
    if not bare:
        return []
    has_spaces = any(" " in name for row, name in enumerate(names) if row not in new)
    ends = {names[row] for row in (0, len(names) - 1) if row in bare}
    others = [name for name in names if name not in ends]
    odd_ends = {name for name in ends if _stands_out(name, others)}
    return [
        row
        for row in bare
        if (" " in names[row] and not has_spaces)
        or _NO_NAME.fullmatch(names[row])
        or names[row] in odd_ends
    ]


def _stands_out(bare: str, others: Sequence[str]) -> bool:
    """It alone has no extension, is a word among numbered names, or a number among words."""
    if len(others) > 1 and all(map(has_extension, others)):
        return True
    return len(others) >= _FEWEST_FOR_A_PATTERN and any(
        not mark.search(bare) and all(map(mark.search, others)) for mark in (_DIGIT, _LETTER)
    )


def loosely(name: str) -> str:
    """Less what people and spreadsheets change: case, leading zeros and marks between words."""
    folded = unicodedata.normalize("NFKC", image_id(name)).casefold().strip()
    return _GAP.sub("_", _PADDING.sub("", folded))


def near_misses(
    ids: Sequence[str], left_out: Iterable[int], names: Sequence[str], new: Sequence[int]
) -> dict[int, str]:
    """For ``new`` positions in ``names``, the one of the ``left_out`` ids that each misspells."""
    if not new:
        return {}
    by_stem = {_loose_stem(ids[image]): ids[image] for image in left_out}
    suspects = {row: meant for row in new if (meant := by_stem.get(_loose_stem(names[row])))}
    if not suspects:
        return {}
    # The folders must fit too, by the usual rules.
    found = ImageIndex(list(map(loosely, ids))).find_all(list(map(loosely, names)))
    return {
        row: ids[found[row]] if found[row] >= 0 else meant
        for row, meant in suspects.items()
        if found[row] != UNKNOWN
    }


def _loose_stem(name: str) -> str:
    return loosely(name).rpartition("/")[2]

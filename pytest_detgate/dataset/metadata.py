"""Reads the fields that ``where`` tests, from the ``metadata`` CSV or the truth's files."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Sequence
from decimal import Decimal
from pathlib import Path

import numpy as np

from pytest_detgate.core.boxes import Ints, Mask
from pytest_detgate.core.dataset import Dataset
from pytest_detgate.core.errors import DataError, Place, Problems
from pytest_detgate.core.image_ids import ImageIndex
from pytest_detgate.core.wording import counted, did_you_mean, listing, quoted
from pytest_detgate.dataset.headed_table import HeadedTable, Row, cells_at
from pytest_detgate.dataset.images import check_one_fits
from pytest_detgate.dataset.values import values_meant
from pytest_detgate.dataset.video_table import VideoTable
from pytest_detgate.formats.parsing.collector import Categorical
from pytest_detgate.formats.parsing.dialect import (
    MOST_TITLE_ROWS,
    ExpectedTable,
    plain_header,
)
from pytest_detgate.formats.parsing.rows import read_rows
from pytest_detgate.formats.parsing.text import sharing_encoding
from pytest_detgate.spec.root import Spec
from pytest_detgate.spec.scopes import Values

_NUMBER = re.compile(r"[-+]?(?:\d{1,30}(?:\.|,(?!\d{3}$))?\d{0,30}|\.\d{1,30})(?:e[-+]?\d{1,3})?")
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0{1,2}")
# What a failed look-up leaves in a spreadsheet, or pandas in a column of numbers.
_UNKNOWN = re.compile(r"#N/A|#[A-Z/0]+[!?]|NaN|nan|n/a|N/A")


def read_fields(
    spec: Spec, dataset: Dataset, index: ImageIndex, videos: VideoTable | None
) -> dict[str, Field]:
    """Gives the fields that the slices name. A column of the CSV wins over the truth's own."""
    wanted = {name: rules.at("where") for rules in spec.slices.values() for name in rules.where}
    table = None
    if spec.metadata and wanted and not videos:
        table = _MetadataTable(spec.metadata, spec, index, wanted)
    own = {plain_header(name): name for name in dataset.fields}
    fields = {}
    for name, place in wanted.items():
        if videos and (cells := videos.cells(name)) is not None:
            names = dataset.images.video_names
            of_videos = [cells[row] for row in videos.rows_of(names)]
            fields[name] = Field(name, of_videos, names, Place(videos.path), dataset.images.video)
        elif table and (values := table.column(name)):
            fields[name] = Field(name, values, index.ids, Place(table.path))
        elif plain_header(name) in own:
            key = name if name in dataset.fields else own[plain_header(name)]
            fields[name] = Field(name, dataset.fields[key], index.ids, Place(spec.truth.path[0]))
        else:
            csv = table or videos
            known = [*filter(None, csv.header if csv else ()), *dataset.fields]
            remedy = "" if csv else " To add fields, give a CSV file as `metadata`."
            raise DataError(
                f"{place}: the images have no field {name!r}.{did_you_mean(name, known)} "
                f"The fields found are {listing(known, 20)}.{remedy}"
            )
    return fields


class Field:
    """A field with one value per image, or one per video if ``video`` gives each image's video.

    It may have blanks only if it has just one other value, as a flag such as `yes` does.
    """

    def __init__(
        self,
        name: str,
        values: Sequence[str | None],
        images: Sequence[str],
        source: Place,
        video: Ints | None = None,
    ) -> None:
        self.name, self.source, self.video = name, source, video
        distinct, self.value_of_image = Categorical.of(values)
        self.spellings: dict[str | Decimal, dict[str, list[int]]] = {}
        unknown = set()
        for number, value in enumerate(distinct):
            if not value or _UNKNOWN.fullmatch(value):
                unknown.add(value)
            else:
                alike = self.spellings.setdefault(_meaning(value), {})
                alike.setdefault(_spelling(value), []).append(number)
        if any(unknown) or (unknown and len(self.spellings) > 1):
            lacking = [at for at, value in enumerate(values) if value in unknown]
            written = f" ({listing(sorted(filter(None, unknown)), 3)})" if any(unknown) else ""
            some = counted(len(lacking), "image" if video is None else "video")
            raise DataError(
                f"{source}: {name!r} has no value{written} for {some}: "
                f"{listing((images[at] for at in lacking), 5)}. No slice on this field would "
                "check them. Give each a value, such as `other`."
            )

    def is_one_of(self, rule: Values, place: Place) -> Mask:
        """Flags the images with these values. One that is absent or spelt two ways is an error."""
        written = [spelling for alike in self.spellings.values() for spelling in alike]
        wanted = values_meant(self.name, rule, written, _number, place)
        spelt = set(map(_spelling, wanted))
        numbers: list[int] = []
        for value in wanted:
            meaning = _meaning(value)
            found = self.spellings.get(meaning, {})
            is_one_number = isinstance(meaning, Decimal) and len(found) == 1
            if not is_one_number and _spelling(value) not in found:
                raise DataError(f"{place}: {self._absent(value)}")
            if not is_one_number and not found.keys() <= spelt:
                raise DataError(
                    f"{place}: {self.name!r} is spelt {listing(found)} in {self.source}, so the "
                    "slice would leave some of those images out. Use one spelling in that file, "
                    "or list all the spellings in the slice."
                )
            numbers += (number for same in found.values() for number in same)
        flags = np.isin(self.value_of_image, numbers)
        return flags if self.video is None else flags[self.video]

    def _absent(self, value: str) -> str:
        found = sorted(spelling for alike in self.spellings.values() for spelling in alike)
        return (
            f"no image of the set has the value {value!r} for "
            f"{self.name!r}.{did_you_mean(value, found[:1000])} The values found are "
            f"{listing(found, 20)}."
        )


def _spelling(value: str) -> str:
    """Undoes what a spreadsheet or pandas changes unasked, such as 1 to 1.0 and true to TRUE."""
    value = unicodedata.normalize("NFKC", value).strip()
    if whole := _WHOLE_NUMBER.fullmatch(value):
        return whole[1]
    return value.lower() if value.lower() in ("true", "false") else value


def _meaning(value: str) -> str | Decimal:
    """Gives one form for likely spellings of one value, like ``Low light`` and ``low_light``."""
    value = _spelling(value).casefold()
    if _NUMBER.fullmatch(value):
        return Decimal(value.replace(",", "."))
    # Between digits a separator matters, or 1-11 would be 11-1.
    value = re.sub(r"(?<=\d)[\s_-]+(?=\d)", ":", value)
    return re.sub(r"(?<=\w)(?:[\s_-]+(?=\w)|[.,;]+$)", "", value)


def _number(value: str) -> float | None:
    return float(meaning) if isinstance(meaning := _meaning(value), Decimal) else None


class _MetadataTable(HeadedTable):
    """The rows of the ``metadata`` CSV. Every image of the set must have one."""

    def __init__(self, path: Path, spec: Spec, index: ImageIndex, wanted: Collection[str]) -> None:
        self.path, self.ids = path, index.ids
        expected = ExpectedTable(2, headers=wanted, has_boxes=False)
        with sharing_encoding(spec.truth.encoding):
            rows = list(read_rows(path, spec.truth.encoding, expected))
        if not rows:
            raise DataError(f"{Place(path)}: is empty. It needs a header and a row for each image.")
        self.image_column = self._image_column(rows, index)
        image = self._find_images(rows, index)
        used = np.flatnonzero(image >= 0)
        self.image: list[int] = image[used].tolist()
        header = self._header(rows[: used[0]][:MOST_TITLE_ROWS], rows[used[0]], wanted)
        super().__init__(path, header, [rows[row] for row in used.tolist()])
        for row in range(len(self.rows)):
            self.check_width(row)

    def column(self, name: str) -> list[str | None] | None:
        """Gives a column's value for each image, or None if the header does not have it."""
        if (at := self.position(name)) is None or at == self.image_column:
            return None
        values: list[str | None] = [None] * len(self.ids)
        for row, (image, value) in enumerate(zip(self.image, cells_at(self.rows, at), strict=True)):
            earlier = values[image]
            if earlier is not None and _spelling(earlier) != _spelling(value):
                raise DataError(
                    f"{self.place(row)}: the image {self.ids[image]!r} has {quoted(value)} "
                    f"for {name!r} here, but {quoted(earlier)} on line "
                    f"{self.rows[self.image.index(image)][0]}. Keep one row."
                )
            values[image] = value
        return values

    def _header(self, above: Sequence[Row], first: Row, wanted: Collection[str]) -> Row:
        """Chooses the header among the titles and other images' rows above the data."""
        if not above:
            raise DataError(
                f"{Place(self.path, first[0])}: has no header. Add a first row that names "
                "the columns, such as `image,light`."
            )
        titles = set(map(plain_header, wanted))
        return max(above, key=lambda row: (len(titles & {*map(plain_header, row[1])}), len(row[1])))

    def _image_column(self, rows: Sequence[Row], index: ImageIndex) -> int:
        """Chooses the column that names every image. Among several, the header `image` decides."""
        top = [list(map(plain_header, cells)) for _, cells in rows[:MOST_TITLE_ROWS]]
        headed = next((row.index("image") for row in top if "image" in row and len(row) > 1), None)
        whole = {}
        for column in range(max(map(len, top))):
            if len(set(names := cells_at(rows, column))) >= len(self.ids):
                image = index.find_all(names, any_padding=True).clip(-1)
                if len(np.unique(image[image >= 0])) == len(self.ids):
                    whole[column] = image.tobytes()
        if headed not in whole and len(set(whole.values())) > 1:
            raise DataError(
                f"{Place(self.path)}: the columns {listing([at + 1 for at in whole])} could "
                "each name the images. Give the right one the header `image`."
            )
        return headed if headed in whole else next(iter(whole), headed or 0)

    def _find_images(self, rows: Sequence[Row], index: ImageIndex) -> Ints:
        """Gives each row the index of its image, which is negative if it names none of the set."""
        names = cells_at(rows, self.image_column)
        image = index.find_all(names, any_padding=True)  # A spreadsheet saves 000012 as 12.
        problems = Problems()
        check_one_fits(index, names, image, lambda row: Place(self.path, rows[row][0]), problems)
        problems.raise_any()
        missing = np.flatnonzero(np.bincount(image[image >= 0], minlength=len(self.ids)) == 0)
        if len(missing):
            raise DataError(
                f"{Place(self.path)}: has no row for {counted(len(missing), 'image')} of the set: "
                f"{listing((self.ids[at] for at in missing.tolist()), 5)}. Its column "
                f"{self.image_column + 1} has {listing(names, 3)}. Give each image a row, with "
                "its id or file name in a column called `image`."
            )
        return image

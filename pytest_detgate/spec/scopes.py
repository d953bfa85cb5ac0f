"""The keys `sizes`, `slices` and `match`: how the set is divided, and what counts as a hit."""

from __future__ import annotations

import math
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, PositiveInt, Tag

from pytest_detgate.core.wording import did_you_mean, listing
from pytest_detgate.matching.pairs import DEFAULT_NWD_SCALE, Criteria
from pytest_detgate.matching.rules import SizeBin
from pytest_detgate.spec.section import (
    KeyMistakes,
    Name,
    OneOrMore,
    Positive,
    ScopeName,
    Section,
    SpecPath,
    Threshold,
    by_shape,
)

REST = "rest"

# The side of the square whose area bounds each size; the last size takes the rest.
_PRESETS: dict[str, dict[str, int | None]] = {
    "coco": {"small": 32, "medium": 96, "large": None},
    "ai-tod": {"verytiny": 8, "tiny": 16, "small": 32, "medium": None},
    "tinyperson": {"tiny1": 8, "tiny2": 12, "tiny3": 20, "small": 32, "reasonable": None},
}

Protocol = Literal["size-split", "voc", "coco", "caltech"]


class Size(Section):
    """One object size, as inclusive upper bounds in pixels. A size with no bound is `rest`."""

    max_side: Positive | None = Field(None, description="The longer side.")
    max_area: Positive | None = None
    max_width: Positive | None = None
    max_height: Positive | None = None

    @property
    def is_rest(self) -> bool:
        return not self.model_fields_set

    @property
    def largest(self) -> tuple[float, float, float]:
        """Gives the greatest width, height and area of a box that meets every bound."""
        width = min(self.max_side or math.inf, self.max_width or math.inf)
        height = min(self.max_side or math.inf, self.max_height or math.inf)
        return width, height, min(self.max_area or math.inf, width * height)

    @property
    def bin(self) -> SizeBin:
        return SizeBin(*self.largest[:2], self.max_area or math.inf)


def _expand_sizes(written: Any) -> Any:
    if isinstance(written, str):
        if written not in _PRESETS:
            hint = did_you_mean(written, _PRESETS) or f" The presets are {listing(_PRESETS)}."
            raise ValueError(f"names no preset: {written!r}.{hint}")
        sides = _PRESETS[written].items()
        return {name: {"max_area": side**2} if side else {} for name, side in sides}
    if isinstance(written, dict):
        return {name: {} if bounds == REST else bounds for name, bounds in written.items()}
    return written


def _check_order(sizes: dict[str, Size]) -> dict[str, Size]:
    earlier: dict[str, Size] = {}
    for name, size in sizes.items():
        for earlier_name, other in earlier.items():
            if all(own <= its for own, its in zip(size.largest, other.largest, strict=True)):
                raise KeyMistakes(
                    {
                        name: f"no box can be {name!r}, since {earlier_name!r} above it takes "
                        "them all. List sizes from small to large."
                    }
                )
        earlier[name] = size
    if not sizes or not size.is_rest:
        raise ValueError("must end with a size that takes the rest, such as `large: rest`.")
    return sizes


Sizes = Annotated[
    dict[ScopeName, Size],
    Field(max_length=100),
    AfterValidator(_check_order),
    BeforeValidator(_expand_sizes, json_schema_input_type=str | dict[str, Size | str]),
]


class ValueRule(Section):
    """An inclusive range of numbers, or just the values that are listed."""

    min: float | None = None
    max: float | None = None
    only: OneOrMore[Name] = Field((), alias="in", description="Just these values.")

    def spans(self, number: float) -> bool:
        return (self.min is None or self.min <= number) and (self.max is None or number <= self.max)

    def _check(self) -> None:
        if bool(self.only) == (self.min is not None or self.max is not None):
            raise ValueError("needs either `in`, or a range with `min`, `max` or both.")
        if self.min is not None and not self.spans(self.min):
            raise KeyMistakes({"min": "`min` is over `max`, so no value would fit."})


Values = Annotated[
    Annotated[Name, Tag("<one>")]
    | Annotated[tuple[Name, ...], Field(min_length=1), Tag("<list>")]
    | Annotated[ValueRule, Tag("<map>")],
    by_shape("a value, a list of values, or a range such as {min: 1, max: 5}"),
]


class Slice(Section):
    """A named subset of the images. An image belongs to it if it meets every key given."""

    images: OneOrMore[Name] = Field((), description="Globs on the image id.")
    image_list: SpecPath | None = Field(None, alias="list", description="A file of image ids.")
    where: dict[str, Values] = Field({}, description="Values of per-image fields.")

    def _check(self) -> None:
        if not (self.images or self.image_list or self.where):
            raise ValueError("needs `images`, `list` or `where`.")


class CriteriaKeys(Section):
    """A detection fits a truth if it meets any one criterion. The default is IoU 0.5."""

    iou: Threshold | None = Field(None, description="The least intersection over union.")
    center_distance: NonNegativeFloat | None = Field(
        None, description="The greatest distance between centres, in pixels."
    )
    nwd: Threshold | None = Field(None, description="The least normalised Wasserstein distance.")
    nwd_scale: Positive | None = Field(None, description="NWD's constant; 12.8 px unless stated.")


class MatchKeys(CriteriaKeys):
    """The criteria for a hit, and the protocol by which detections are given to truths."""

    protocol: Protocol = "size-split"
    sizes: dict[Name, CriteriaKeys] = Field({}, description="Other criteria for some sizes.")
    max_detections: PositiveInt = Field(100, description="Per image and class, under coco.")

    @property
    def all_criteria(self) -> list[CriteriaKeys]:
        return [self, *self.sizes.values()]

    def criteria_of(self, size: str | None) -> Criteria:
        """Gives the criteria for the truths of a size."""
        own = self.sizes.get(size or "", self)
        scale = own.nwd_scale or self.nwd_scale or DEFAULT_NWD_SCALE
        return Criteria(own.iou, own.center_distance, own.nwd, scale)

    def _check(self) -> None:
        if self.states("max_detections") and self.protocol != "coco":
            raise KeyMistakes({"max_detections": "`max_detections` needs `protocol: coco`."})
        for criteria in self.all_criteria:
            users = self.all_criteria if criteria is self else [criteria]
            if criteria.nwd_scale and not any(user.nwd for user in users):
                raise KeyMistakes({criteria.at("nwd_scale"): "`nwd_scale` needs `nwd`."})
            if criteria is not self and not criteria.model_fields_set:
                raise KeyMistakes({criteria.at(): "give `iou`, `center_distance` or `nwd`."})

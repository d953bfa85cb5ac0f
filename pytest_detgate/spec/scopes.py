"""The keys `sizes`, `slices`, `count_if` and `match`: how the set is divided, and what counts."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, field

from pytest_detgate.core.wording import did_you_mean, listing
from pytest_detgate.matching.pairs import DEFAULT_NWD_SCALE, Criteria
from pytest_detgate.matching.rules import SizeBin
from pytest_detgate.spec.section import (
    NOT_EMPTY,
    KeyMistakes,
    Name,
    NotNegative,
    OneOrMore,
    Positive,
    PositiveInt,
    ScopeName,
    Section,
    Threshold,
    Written,
)

REST = "rest"

# The side of the square whose area bounds each size; the last size has all other boxes.
_PRESETS: dict[str, dict[str, int | None]] = {
    "coco": {"small": 32, "medium": 96, "large": None},
    "ai-tod": {"verytiny": 8, "tiny": 16, "small": 32, "medium": None},
    "tinyperson": {"tiny1": 8, "tiny2": 12, "tiny3": 20, "small": 32, "reasonable": None},
}

Protocol = Literal["size-split", "voc", "coco", "caltech"]


class Size(Section, frozen=True):
    """The upper bounds of one object size, in pixels. A box exactly on a bound has this size."""

    max_side: Positive | None = None
    """The greatest length of the box's longer side."""
    max_area: Positive | None = None
    """The greatest area."""
    max_width: Positive | None = None
    """The greatest width."""
    max_height: Positive | None = None
    """The greatest height."""

    @property
    def is_rest(self) -> bool:
        return not self.stated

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
            raise ValueError(f"has no preset named {written!r}.{hint}")
        sides = _PRESETS[written].items()
        return {name: {"max_area": float(side**2)} if side else {} for name, side in sides}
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
                        name: f"no box can be {name!r}, because every such box is already "
                        f"{earlier_name!r}. List sizes from small to large."
                    }
                )
        earlier[name] = size
    if not sizes or not size.is_rest:
        raise ValueError("must end with a size for all other boxes, such as `large: rest`.")
    return sizes


Sizes = Annotated[
    dict[ScopeName, Size],
    Written(str | dict[str, Size | str], _expand_sizes),
    Meta(max_length=100),
    _check_order,
]


class ValueRule(Section, frozen=True):
    """A range of numbers that includes both ends, or a list of values."""

    min: float | None = None
    """The lowest number in the range."""
    max: float | None = None
    """The highest number in the range."""
    only: OneOrMore[Name] = field(default=(), name="in")
    """Only these values, and no numbers between them."""

    def spans(self, number: float) -> bool:
        return (self.min is None or self.min <= number) and (self.max is None or number <= self.max)

    def check(self) -> None:
        if bool(self.only) == (self.min is not None or self.max is not None):
            raise ValueError("needs either `in`, or a range with `min`, `max` or both.")
        if self.min is not None and not self.spans(self.min):
            raise KeyMistakes({"min": "`min` is over `max`, so no value would fit."})


Values = Name | Annotated[tuple[Name, ...], NOT_EMPTY] | ValueRule


class Slice(Section, frozen=True):
    """A named group of images. An image is in the slice if it meets every key that is given."""

    images: OneOrMore[Name] = ()
    """Patterns for the image id, such as `night_*`."""
    image_list: Path | None = field(default=None, name="list")
    """A file with one image id on each line."""
    where: dict[str, Values] = field(default_factory=dict)
    """The values that an image's fields must have, such as `weather: fog`."""

    def check(self) -> None:
        if not (self.images or self.image_list or self.where):
            raise ValueError("needs `images`, `list` or `where`.")


class CountIf(Section, frozen=True):
    """The bounds and attributes that a truth must have to count. Other truths are ignored."""

    min_width: NotNegative | None = None
    """The smallest width of a truth that counts."""
    max_width: NotNegative | None = None
    """The greatest width of a truth that counts."""
    min_height: NotNegative | None = None
    """The smallest height of a truth that counts."""
    max_height: NotNegative | None = None
    """The greatest height of a truth that counts."""
    min_side: NotNegative | None = None
    """The smallest longer side of a truth that counts."""
    max_side: NotNegative | None = None
    """The greatest longer side of a truth that counts."""
    min_area: NotNegative | None = None
    """The smallest area of a truth that counts."""
    max_area: NotNegative | None = None
    """The greatest area of a truth that counts."""
    within: tuple[float, float, float, float] | None = None
    """A region of the image, as [x1, y1, x2, y2]. Only the truths inside it count."""
    attributes: dict[str, Values] = field(default_factory=dict)
    """The values that a truth's attributes must have, such as `occluded: 0`."""
    lacking: Literal["count", "ignore"] | None = None
    """What to do with a truth that does not have one of the attributes."""

    def check(self) -> None:
        if not self.attributes and not self.stated - {"attributes"}:
            raise KeyMistakes({self.at(): "`count_if` needs a bound, `within` or `attributes`."})
        if self.lacking and not self.attributes:
            raise KeyMistakes({"lacking": "`lacking` does nothing without `attributes`."})
        for measure in ("width", "height", "side", "area"):
            least, most = getattr(self, f"min_{measure}"), getattr(self, f"max_{measure}")
            if least is not None and most is not None and least > most:
                over = f"`min_{measure}` is over `max_{measure}`, so no truth would count."
                raise KeyMistakes({f"min_{measure}": over})
        if self.within and (self.within[0] >= self.within[2] or self.within[1] >= self.within[3]):
            raise KeyMistakes({"within": "`within` is [x1, y1, x2, y2], with x1 < x2 and y1 < y2."})


class CriteriaKeys(Section, frozen=True):
    """A detection can match a truth if it meets any one criterion. The default is IoU 0.5."""

    iou: Threshold | None = None
    """The lowest intersection over union for a match."""
    center_distance: NotNegative | None = None
    """The greatest distance between the two centres for a match, in pixels."""
    nwd: Threshold | None = None
    """The lowest normalised Wasserstein distance (NWD) for a match."""
    nwd_scale: Positive | None = None
    """The constant in the formula of NWD, in pixels. The default is 12.8."""


class MatchKeys(CriteriaKeys, frozen=True):
    """The criteria for a hit, and the protocol that pairs detections with truths."""

    protocol: Protocol = "size-split"
    """The rules that pair detections with truths."""
    sizes: dict[Name, CriteriaKeys] = field(default_factory=dict)
    """Different criteria for some of the sizes."""
    max_detections: PositiveInt = 100
    """With `protocol: coco`, the most detections that count in each image and class."""

    @property
    def all_criteria(self) -> list[CriteriaKeys]:
        return [self, *self.sizes.values()]

    def criteria_of(self, size: str | None) -> Criteria:
        """Gives the criteria for the truths of a size."""
        own = self.sizes.get(size or "", self)
        scale = own.nwd_scale or self.nwd_scale or DEFAULT_NWD_SCALE
        return Criteria(own.iou, own.center_distance, own.nwd, scale)

    def check(self) -> None:
        if self.states("max_detections") and self.protocol != "coco":
            raise KeyMistakes({"max_detections": "`max_detections` needs `protocol: coco`."})
        for criteria in self.all_criteria:
            users = self.all_criteria if criteria is self else [criteria]
            if criteria.nwd_scale and not any(user.nwd for user in users):
                raise KeyMistakes({criteria.at("nwd_scale"): "`nwd_scale` needs `nwd`."})
            if criteria is not self and not criteria.stated:
                raise KeyMistakes({criteria.at(): "give `iou`, `center_distance` or `nwd`."})

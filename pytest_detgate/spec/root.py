"""The whole spec, and the rules that span its sections."""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from msgspec import field

from pytest_detgate.core.errors import Place
from pytest_detgate.core.wording import did_you_mean, listing
from pytest_detgate.matching.rules import MatchRules
from pytest_detgate.metrics.metric import VideoRules
from pytest_detgate.spec.gates import Gate, LimitKey
from pytest_detgate.spec.scopes import REST, MatchKeys, Sizes, Slice
from pytest_detgate.spec.section import (
    ALL,
    EACH,
    NOT_EMPTY,
    ClassName,
    KeyMistakes,
    Name,
    OneOrMore,
    ScopeName,
    Section,
    Written,
    is_a_reason,
    one_spelling,
)
from pytest_detgate.spec.sources import (
    BaselineSource,
    MinScore,
    PredictionSource,
    Source,
    TruthSource,
)
from pytest_detgate.spec.video import VideoKeys

CANDIDATE, BASELINE, STORED_BASELINE = "predictions", "baseline", "stored baseline"
"""These are the names of the models in a run."""


def _as_merge_map(written: Any) -> Any:
    if isinstance(written, dict):
        return {
            name: [labels] if isinstance(labels, str) else labels or []
            for name, labels in written.items()
        }
    names = written if isinstance(written, list) else [written]
    if not all(isinstance(name, str) for name in names):
        raise ValueError("must be a list of names, or a map from each name to its labels.")
    return dict.fromkeys(names, ())


def _sequence_rule(text: str) -> str:
    try:
        if text == "folder" or re.compile(text).groups:
            return text
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"is not a valid regular expression: {error}.") from None
    raise ValueError(r"must be `folder`, or a regular expression with a group, as in '(.*)_\d+'.")


Classes = Annotated[
    dict[Annotated[ScopeName, one_spelling], tuple[ClassName, ...]],
    Written(OneOrMore[Name] | dict[str, list[Name] | Name | None], _as_merge_map),
    NOT_EMPTY,
]


def _reason(text: str) -> str:
    if not is_a_reason(text):
        raise ValueError("needs a reason in words. Every report shows it.")
    return text


_Reason = Annotated[Name, _reason] | None


class Accept(Section, frozen=True):
    """The sanity checks that are wrong about your data, each with your reason."""

    gaps: _Reason = None
    """Why the export is complete, although parts of it seem to be missing."""
    cut: _Reason = None
    """Why the export has all the scores that the gates need."""
    leak: _Reason = None
    """Why detections that are exact copies of the truths are real."""
    repeats: _Reason = None
    """Why it is right that rows are written twice."""
    misread: _Reason = None
    """Why the files are read correctly, although another reading fits better."""
    weak: _Reason = None
    """Why such a poor baseline is the right one."""
    shrunk: _Reason = None
    """Why images were removed from the set."""

    @property
    def reasons(self) -> dict[str, str]:
        return {check: getattr(self, check) for check in filter(self.states, self.valid_keys())}


class Spec(Section, frozen=True, kw_only=True):
    """A pytest-detgate spec: a validation set, a model's predictions, and limits on them."""

    truth: TruthSource
    """The labels of the validation set."""
    predictions: PredictionSource
    """The model to test, or its saved detections."""
    baseline: BaselineSource | None = None
    """The released model, or its saved detections."""
    min_score: MinScore | None = None
    """The score threshold that you deploy: one number, or a map from class to number."""
    classes: Classes = field(default_factory=dict)
    """The classes: a list, or a map from each class to the labels that are merged into it."""
    ignore_classes: OneOrMore[ClassName] = ()
    """The labels to drop, or `rest` for every label that is not in `classes`."""
    sizes: Sizes = field(default_factory=dict)
    """The object sizes from small to large, or a preset: coco, ai-tod or tinyperson."""
    slices: dict[ScopeName, Slice] = field(default_factory=dict)
    """Named groups of images."""
    metadata: Path | None = None
    """A CSV file with one row for each image or video."""
    sequence: Annotated[str, _sequence_rule] | None = None
    """How to find an image's video: `folder`, or a regular expression with a group."""
    match: MatchKeys = field(default_factory=MatchKeys)
    """When a detection matches a truth."""
    video: VideoKeys = field(default_factory=VideoKeys)
    """The frame rate, and the rules for targets and alarms."""
    accept: Accept = field(default_factory=Accept)
    """The sanity checks that are wrong about your data, each with your reason."""
    waivers: Path | None = None
    """A CSV file of mistakes that you have reviewed, and that are not counted."""
    gates: tuple[Gate, ...]
    """The limits to test. Each limit in each scope becomes one test."""

    @classmethod
    def valid_keys(cls) -> list[str]:
        return [*super().valid_keys(), "candidates", "extends"]

    @property
    def path(self) -> Path:
        return Path(self.at().path)

    @property
    def ignores_rest(self) -> bool:
        return self.ignore_classes == (REST,)

    @property
    def sources(self) -> list[Source]:
        return [source for source in (self.truth, self.predictions, self.baseline) if source]

    @property
    def keys_in_pixels(self) -> list[tuple[Place, str]]:
        """Lists the keys that cannot work on normalised boxes."""
        keys = [(self.at("sizes"), "sizes")] if len(self.sizes) > 1 else []
        return keys + [
            (criteria.at(name), name)
            for criteria in self.match.all_criteria
            for name in ("center_distance", "nwd")
            if getattr(criteria, name) is not None
        ]

    @property
    def image_size(self) -> tuple[int, int] | None:
        """Gives the size that any source states. All sources that state one must agree."""
        return next((source.image_size for source in self.sources if source.image_size), None)

    @property
    def compares_with_baseline(self) -> bool:
        return any(key.needs_baseline for key in self.limit_keys)

    @cached_property
    def match_rules(self) -> MatchRules:
        return MatchRules(
            protocol=self.match.protocol,
            max_detections=self.match.max_detections,
            states_max_detections=self.match.states("max_detections"),
            sizes={name: size.bin for name, size in self.sizes.items()},
            criteria=tuple(map(self.match.criteria_of, self.sizes or [None])),
            other_ious=tuple(iou for gate in self.gates for iou in gate.iou),
            min_false_height=self.truth.min_false_height,
            place=self.at("match"),
        )

    @cached_property
    def video_rules(self) -> VideoRules:
        keys, place = self.video, self.at("video" if self.states("video") else "truth")
        return VideoRules(*keys.confirm, keys.realarm, keys.radius, place)

    @property
    def has_video_metrics(self) -> bool:
        return any(key.metric.needs_video for key in self.limit_keys)

    @property
    def needs_min_score(self) -> bool:
        """Says whether any limit is measured at ``min_score``. A limit on a curve is not."""
        return any(not key.metric.needs_all_scores for key in self.limit_keys)

    @property
    def limit_keys(self) -> list[LimitKey]:
        return [limit.key for gate in self.gates for limit in gate.limits]

    def source_of(self, model: str) -> PredictionSource | None:
        """Gives the source behind the name of a ``ModelRun``. A stored baseline has none."""
        return {CANDIDATE: self.predictions, BASELINE: self.baseline}.get(model)

    def min_score_of(self, source: PredictionSource) -> tuple[MinScore | None, Place, str]:
        """Gives a model's ``min_score``, with the place and the words for an error about it."""
        if isinstance(source, BaselineSource):
            own = self.min_score if source.min_score is None else source.min_score
            return own, source.at("min_score"), "`min_score` in `baseline`"
        place = self.at("min_score" if self.min_score is not None else "predictions")
        return self.min_score, place, "`min_score`"

    @staticmethod
    def min_score_by_class(score: MinScore | None, classes: Iterable[str]) -> MinScore | None:
        """Gives a map's `rest` to each class that it does not name."""
        if not isinstance(score, dict) or REST not in score:
            return score
        named = {name: own for name, own in score.items() if name != REST}
        return dict.fromkeys(classes, score[REST]) | named

    def labels_of(self, class_name: str) -> tuple[str, ...]:
        """Gives a class's own name, and the labels that are merged into it."""
        return class_name, *self.classes.get(class_name, ())

    def check(self) -> None:
        if not self.gates:
            raise KeyMistakes({"gates": "the spec has no gates, so it would check nothing."})
        for source in filter(None, (self.predictions, self.baseline)):
            _check_pairing(self.truth, source)
            _check_score_floor(source, self.min_score)
        _check_absent(self.truth, self.metadata is not None)
        self._check_image_size()
        self._check_classes()
        self._check_sizes()
        for gate in self.gates:
            _check_names(gate.at("size"), "size", gate.sizes, self.sizes)
            _check_names(gate.at("slice"), "slice", gate.slices, self.slices)
            if self.classes:
                _check_names(gate.at("class"), "class", gate.classes, self.classes)

    def _check_image_size(self) -> None:
        first, *others = [source for source in self.sources if source.image_size] or [self.truth]
        for other in others:
            if other.image_size != first.image_size:
                message = (
                    f"`image_size` differs from the one on line {first.at('image_size').line}. "
                    "All sources describe the same images, so state their size once."
                )
                raise KeyMistakes({other.at("image_size"): message})

    def _check_classes(self) -> None:
        owners: dict[str, str] = {}
        for name, labels in self.classes.items():
            for label in (name, *labels):
                if owners.setdefault(label, name) != name:
                    both = f"the label {label!r} is in both {owners[label]!r} and {name!r}."
                    raise KeyMistakes({"classes": f"{both} Keep it in one."})
        if self.ignores_rest and not self.classes:
            raise KeyMistakes({"ignore_classes": "`rest` needs `classes`, to say what to keep."})
        if kept := [label for label in self.ignore_classes if label in owners]:
            both = f"both `classes` and `ignore_classes` have {listing(kept)}. Keep each in one."
            raise KeyMistakes({"ignore_classes": both})

    def _check_sizes(self) -> None:
        for name in self.match.sizes:
            if name not in self.sizes:
                raise KeyMistakes({self.match.at("sizes"): unknown_name("size", name, self.sizes)})
        by_area = all(size.stated <= {"max_area"} for size in self.sizes.values())
        if self.match.protocol == "coco" and not by_area:
            raise KeyMistakes({"sizes": "`protocol: coco` needs sizes with only `max_area`."})


def _check_absent(truth: TruthSource, has_metadata: bool) -> None:
    """Refuses ``absent`` where nothing could name an image or a video that has no labels."""
    has_use = truth.names_its_images or has_metadata or truth.file_format.has_unlabelled_images
    if truth.absent and not (has_use or truth.videos):
        idle = (
            "`absent` does nothing here. It needs `list`, `images`, `metadata` or `videos`, which "
            "can name images that have no labels. Add one of them, or remove `absent`."
        )
        raise KeyMistakes({truth.at("absent"): idle})


def _check_pairing(truth: TruthSource, other: Source) -> None:
    """Requires ``pixels`` where it is unclear, unless both sources follow the same devkit."""
    is_pair = other.file_format.is_results_for(truth.file_format)
    if is_pair and "edges" not in (truth.pixels, other.pixels):
        return
    for source in (truth, other):
        if source.path and source.file_format.ambiguous_pixels and source.pixels is None:
            raise KeyMistakes(
                {
                    source.at("format"): f"a {source.format} source must state `pixels` here: "
                    "`inclusive` if width is x2 - x1 + 1 (the VOC devkit), or `edges` if it is "
                    "x2 - x1 (labelImg, CVAT)."
                }
            )


def _check_score_floor(
    source: PredictionSource, min_score: float | Mapping[str, float] | None
) -> None:
    """Refuses a ``min_score`` under an ONNX model's floor, below which no box is kept.

    ``min_score`` is the spec's. A baseline that has its own is checked against that.
    """
    own = source.min_score if isinstance(source, BaselineSource) else None
    scores = min_score if own is None else own
    if source.onnx is None or scores is None:
        return
    lowest = min(scores.values(), default=1) if isinstance(scores, Mapping) else scores
    if lowest < source.score_floor:
        message = (
            f"`min_score` {lowest:g} is below the model's `score_floor` of {source.score_floor:g}. "
            "Detections below the floor are not kept. Lower `score_floor`, or raise `min_score`."
        )
        raise KeyMistakes(
            {"min_score": message} if own is None else {source.at("min_score"): message}
        )


def unknown_name(kind: str, name: str, known: Collection[str]) -> str:
    if not known and kind in ("size", "slice"):
        return f"there is no {kind} {name!r}. Define it under `{kind}s` at the top of the spec."
    return f"there is no {kind} {name!r}.{did_you_mean(name, known)} Known: {listing(known, 20)}."


def _check_names(place: Place, kind: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name == EACH and not known:
            raise KeyMistakes({place: f"`{kind}: each` needs `{kind}s` at the top of the spec."})
        if name not in (ALL, EACH) and name not in known:
            raise KeyMistakes({place: unknown_name(kind, name, known)})

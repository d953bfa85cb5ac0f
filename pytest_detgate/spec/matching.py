"""``match``: when a detection counts as finding a truth."""

from __future__ import annotations

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from pytest_detgate.spec.section import KeyMistakes, Name, Positive, Section, Threshold

Protocol = Literal["size-split", "voc", "coco", "caltech"]


class CriteriaKeys(Section):
    """Any one criterion qualifies a pair. With none stated, IoU 0.5 does."""

    iou: Threshold | None = Field(None, description="The least intersection over union.")
    center_distance: NonNegativeFloat | None = Field(
        None, description="The greatest distance between centres, in pixels."
    )
    nwd: Threshold | None = Field(None, description="The least normalised Wasserstein distance.")
    nwd_scale: Positive | None = Field(None, description="NWD's constant; 12.8 px unless stated.")


class MatchKeys(CriteriaKeys):
    protocol: Protocol = "size-split"
    sizes: dict[Name, CriteriaKeys] = Field({}, description="Other criteria for some sizes.")
    max_detections: PositiveInt = Field(100, description="Per image and class, under coco.")

    @property
    def all_criteria(self) -> list[CriteriaKeys]:
        return [self, *self.sizes.values()]

    def _check(self) -> None:
        if self.states("max_detections") and self.protocol != "coco":
            raise KeyMistakes({"max_detections": "`max_detections` needs `protocol: coco`."})
        for criteria in self.all_criteria:
            users = self.all_criteria if criteria is self else [criteria]
            if criteria.nwd_scale and not any(user.nwd for user in users):
                raise KeyMistakes({criteria.at("nwd_scale"): "`nwd_scale` needs `nwd`."})
            if criteria is not self and not criteria.model_fields_set:
                raise KeyMistakes({criteria.at(): "give `iou`, `center_distance` or `nwd`."})

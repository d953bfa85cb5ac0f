"""The helper behind the `data` fixture, for the tests of formats and of the data set."""

from dataclasses import dataclass

import pytest

from pytest_detgate.core.errors import DataError
from pytest_detgate.dataset import Loader
from pytest_detgate.dataset.slices import with_slices_and_videos
from pytest_detgate.spec import load_spec

NO_PREDICTIONS = "{format: table, path: nothing, columns: [class, x1, y1, x2, y2]}"


@dataclass
class Loaded:
    set: object
    found: object

    @property
    def truths(self):
        return self._rows(self.set.truths)

    @property
    def detections(self):
        return self._rows(self.found.boxes)

    def _rows(self, boxes):
        """`image class x1 y1 x2 y2`, then the score, `ignored` or `crowd`."""
        classes = [*self.set.classes, "*"]
        rows = []
        for row, edges in enumerate(boxes.xyxy.round(4) + 0):
            numbers = [*edges, *([] if boxes.score is None else [boxes.score[row]])]
            flags = [flag for flag in ("ignored", "crowd") if getattr(boxes, flag)[row]]
            names = [self.set.images.ids[boxes.image[row]], classes[boxes.class_id[row]]]
            rows.append(" ".join([*names, *(f"{number:g}" for number in numbers), *flags]))
        return rows


class Data:
    """Writes files and a spec round two sources, and shows what they read as."""

    def __init__(self, project):
        self.project = project
        (project.path / "nothing").mkdir()

    def write(self, files):
        for name, content in files.items():
            if name.endswith("/"):
                (self.project.path / name).mkdir(parents=True, exist_ok=True)
            else:
                self.project.write(name, content.encode() if isinstance(content, str) else content)
        return self

    def spec(self, truth, predictions=NO_PREDICTIONS, rest=""):
        gates = "gates: [{max_false_positives: 1000}]"
        return self.project.spec(f"truth: {truth}\npredictions: {predictions}\n{rest}\n{gates}\n")

    def read(self, *sources, rest=""):
        spec, loader = load_spec(self.spec(*sources, rest=rest)), Loader()
        return Loaded(loader.dataset(spec), loader.detections(spec, spec.predictions))

    def videos(self, *sources, rest=""):
        """The set with its slices, and with the videos and rates that the whole spec gives it."""
        spec = load_spec(self.spec(*sources, rest=rest))
        return with_slices_and_videos(spec, Loader().dataset(spec))

    def error(self, *sources, rest=""):
        with pytest.raises(DataError) as caught:
            self.read(*sources, rest=rest)
        return str(caught.value).replace("\\", "/")

    def counts(self, *sources, rest=""):
        """Hits, misses and false positives, from a whole evaluation."""
        self.spec(*sources, rest=f"{rest}\nmin_score: 0")
        return self.project.counts()["total"]

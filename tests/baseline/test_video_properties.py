"""On seeded synthetic videos, a stored baseline gives the verdicts of the files it came from."""

import random

import pytest

from tests.baseline.test_properties import CURVES, LABELS, MATCHES, told

FRAMES = {"day": 14, "day-2": 9, "night": 12, "sky": 6}
SPEC = """
truth: {format: table, path: truth.txt, columns: [%(image)s, class, x, y, w, h]%(truth)s}
predictions: %(predictions)s
min_score: 0.3
classes: {UAV: [UAV_S, UAV_L], bird: []}
sizes: {small: {max_area: 64}, large: rest}
slices: {night: {images: night*}}
match: %(match)s
accept: {weak: both models are random}
video: {fps: 25, confirm: 2 of 3, realarm: 100ms}
%(keys)s
gates:
  - class: [all, UAV]
    size: [all, small]
    slice: [all, night]
    max_misses_increase: 0
    max_new_misses: 0
    max_false_positives_increase: 0
    max_new_false_positives: 0
  - {name: tested, significance: 0.3, max_fppi_increase: 0, max_recall_decrease: 0}
  - class: [all, UAV]
    slice: [all, night]
    max_new_missed_targets: 0
    max_missed_target_rate_increase: 0
    max_time_to_detect_increase: 0s
    max_dropout_increase: 0s
    max_false_alarms_increase: 0
    max_false_alarms_per_hour_increase: 0
  - {name: own, video: each, max_misses_increase: 0, max_false_alarms_increase: 0}
"""
SOURCE = "{format: table, path: %s.txt, columns: [%s, class, score, x, y, w, h]}"
# Each kind of set has the columns that name a frame, their cells, and keys for the truth and spec.
KINDS = {
    "frames": ("video, frame", "%s %d", "", ""),
    "listed frames": ("video, frame", "%s %d", ", list: list.txt", ""),
    "cut videos": ("video, frame", "%s %d", "", r"sequence: '(.*)\d'"),
    "names": ("image", "%s_%d_ir.png", "", r"sequence: '(.*)_\d+'"),
}


class Footage:
    def __init__(self, project, kind, seed, curves):
        self.project, self.random, self.lengths = project, random.Random(seed), dict(FRAMES)
        image, self.cells, truth, keys = KINDS[kind]
        self.keys = {"image": image, "truth": truth, "keys": keys, "match": MATCHES[seed]}
        self.template = SPEC + CURVES * curves
        self.truths = {
            frame: [self.box(label) for label in ("UAV_S", "bird")] for frame in self.frames()
        }
        self.models = {name: self.model_rows(is_shuffled=seed % 2) for name in ("old", "new")}

    def frames(self):
        return [(name, 1 + at) for name, length in self.lengths.items() for at in range(length)]

    def box(self, label):
        pick = self.random.choice
        return [label, *(pick(range(0, 90, 2)) + 0.1 for _ in "xy"), pick([6.2, 8, 12]), 8]

    def model_rows(self, is_shuffled):
        pick, rows = self.random.choice, []
        for frame, boxes in self.truths.items():
            for label, x, *rest in [*boxes, self.box(pick(LABELS))] * pick([0, *[1] * 15]):
                rows.append((frame, [label, pick([0.1, 0.3, 0.5, 0.9]), x + pick([0, 1]), *rest]))
        return self.random.sample(rows, len(rows)) if is_shuffled else rows

    def write(self, name, rows):
        frames = set(self.frames())
        lines = (" ".join([self.cells % at, *map(str, row)]) for at, row in rows if at in frames)
        self.project.write(f"{name}.txt", "\n".join(lines))

    def evaluate(self, candidate, baseline=None, **options):
        self.write("truth", [(at, box) for at, boxes in self.truths.items() for box in boxes])
        for name, rows in self.models.items():
            self.write(name, rows)
        self.project.write("list.txt", "".join(f"{name}/{at:06}\n" for name, at in self.frames()))
        source = {name: SOURCE % (name, self.keys["image"]) for name in self.models}
        live = f"baseline: {source[baseline]}\n" if baseline else ""
        self.project.spec(self.template % (self.keys | {"predictions": source[candidate]}) + live)
        return self.project.evaluate(**options)

    def correct_labels(self):
        for boxes in self.random.sample(list(self.truths.values()), 15):
            boxes[0][1] += 3
            boxes[1] = self.box("bird")


@pytest.mark.parametrize(("seed", "curves"), [(0, True), (1, True), (2, True), (3, False)])
@pytest.mark.parametrize("kind", KINDS)
def test_stored_and_live_baselines_give_the_same_verdicts(project, kind, seed, curves):
    footage = Footage(project, kind, seed, curves)
    result = footage.evaluate("old", update=True)
    assert result.update == "written", (result.notes, result.gates[0].message)

    def assert_same():
        stored, live = footage.evaluate("new"), footage.evaluate("new", baseline="old")
        assert {"passed", "failed"} <= {gate.outcome for gate in live.gates}
        assert stored.summary == live.summary
        assert list(map(told, stored.gates)) == list(map(told, live.gates))

    footage.correct_labels()
    assert_same()
    footage.lengths |= {"day": 10, "day-2": 0}
    assert_same()


@pytest.mark.parametrize("added", [{"day": 15}, {"fog": 1}], ids=["frame", "video"])
@pytest.mark.parametrize("kind", KINDS)
def test_footage_that_the_baseline_never_saw_is_an_error(project, kind, added):
    footage = Footage(project, kind, seed=0, curves=False)
    footage.evaluate("old", update=True)
    footage.lengths |= added
    (frame,) = added.items()
    footage.truths[frame] = [footage.box("bird")]
    footage.models["new"].append((frame, ["bird", 0.9, 1, 1, 5, 5]))
    footage.evaluate("new")
    assert "never saw 1 image of the validation set" in project.error()

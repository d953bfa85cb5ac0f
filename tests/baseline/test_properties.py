"""Seeded synthetic scenes on a coarse grid, so that scores and IoUs tie often."""

import random

import pytest

from tests.baseline.scenes import frames

SEEDS = range(6)
IMAGES = frames(5, "day/") + frames(5, "night/")
LABELS = ["UAV_S", "UAV_L", "bird"]
MATCHES = [
    "{iou: 0.5}",
    "{protocol: voc, iou: 0.3}",
    "{protocol: coco, max_detections: 3}",
    "{protocol: caltech}",
    "{iou: 0.5, sizes: {small: {center_distance: 2}}}",
    "{nwd: 0.8}",
]
SOURCE = "{format: table, path: %s.txt, columns: [image, class, score, x, y, w, h]}"
SPEC = """
truth: {format: table, path: truth, columns: [class, x, y, w, h, difficult]}
predictions: %(predictions)s
min_score: %(min_score)s
classes: {UAV: [UAV_S, UAV_L], bird: []}
sizes: {small: {max_area: 64}, large: rest}
slices: {night: {images: night/*}}
match: %(match)s
gates:
  - class: [all, UAV, bird]
    size: [all, small, large]
    slice: [all, night]
    max_misses_increase: 0
    max_new_misses: 0
    max_false_positives_increase: 0%%
    max_new_false_positives: 0
    max_f1_decrease: 0
  - {class: each, average: images, max_miss_rate_increase: 0}
  - {average: cells, max_precision_decrease: 0}
  - {name: tested, significance: 0.2, max_fppi_increase: 0, max_recall_decrease: 0}
"""
CURVES = """\
  - {class: [all, UAV], size: [all, small], fppi: 0.5, max_ap_decrease: 0, max_lamr_increase: 0,
     max_miss_rate_at_fppi_increase: 0}
  - {name: strict, iou: 0.5:0.95, significance: 0.3, max_ap_decrease: 0}
"""


class Scene:
    def __init__(self, project, seed, curves=True):
        self.project, self.random = project, random.Random(seed)
        self.truths = {image: [self.box() for _ in range(8)] for image in IMAGES}
        self.keys = {
            "match": MATCHES[seed % len(MATCHES)],
            "min_score": self.random.choice(["0.3", "{UAV: 0.5, bird: 0.3}"]),
        }
        self.template = SPEC + CURVES * curves
        self.write_truths()
        for name in ("old", "new"):
            project.write(f"{name}.txt", "".join(self.model_rows()))

    def box(self):
        pick = self.random.choice
        place = [pick(range(0, 40, 2)) + 0.1 for _ in "xy"]
        return [pick(LABELS), *place, pick([4, 6.2, 8, 12]), pick([4, 8, 12])]

    def write_truths(self):
        rows = {
            image: [" ".join(map(str, [*box, int(at == 3)])) for at, box in enumerate(boxes)]
            for image, boxes in self.truths.items()
        }
        self.project.tables("truth", rows)

    def model_rows(self):
        pick, rows = self.random.choice, []
        for image, boxes in self.truths.items():
            for label, x, y, w, h in [*self.random.choices(boxes, k=12), self.box(), self.box()]:
                score = pick([0.1, 0.3, 0.5, 0.9])
                rows.append(f"{image} {label} {score} {x + pick([0, 0, 1, 2])} {y} {w} {h}\n")
        self.random.shuffle(rows)
        return rows

    def evaluate(self, candidate, baseline=None, **options):
        live = f"baseline: {SOURCE % baseline}\n" if baseline else ""
        self.project.spec(self.template % (self.keys | {"predictions": SOURCE % candidate}) + live)
        return self.project.evaluate(**options)

    def store(self, model):
        result = self.evaluate(model, update=True)
        assert result.update == "written", result.notes

    def correct_labels(self):
        for boxes in self.truths.values():
            boxes.pop(self.random.randrange(len(boxes)))
            boxes.append(self.box())
            boxes[0][0] = self.random.choice(LABELS)
            boxes[1][1] += 2
        self.write_truths()


def told(gate):
    groups = [(group.title, group.causes) for group in gate.mistakes]
    return gate.id, gate.outcome, gate.value, gate.limit, gate.message, gate.remark, groups


def assert_nothing_changed(result):
    assert {(gate.outcome, gate.value) for gate in result.gates} == {("passed", 0)}
    assert all(cell.baseline == cell.candidate for cell in result.summary.cells)


@pytest.mark.parametrize("curves", [True, False], ids=["every score", "cut at min_score"])
@pytest.mark.parametrize("seed", SEEDS)
def test_stored_and_live_baselines_give_the_same_verdicts(project, seed, curves):
    scene = Scene(project, seed, curves)
    scene.store("old")
    scene.correct_labels()
    stored, live = scene.evaluate("new"), scene.evaluate("new", baseline="old")
    assert {gate.outcome for gate in live.gates} == {"passed", "failed"}
    assert stored.summary == live.summary
    assert list(map(told, stored.gates)) == list(map(told, live.gates))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_model_compared_with_itself_has_nothing_new(project, seed):
    scene = Scene(project, seed)
    project.write("copy.txt", (project.path / "new.txt").read_bytes())
    assert_nothing_changed(scene.evaluate("new", baseline="copy"))


@pytest.mark.parametrize("seed", SEEDS)
def test_correcting_labels_does_not_make_an_unchanged_model_regress(project, seed):
    scene = Scene(project, seed)
    scene.store("old")
    before = scene.evaluate("old")
    scene.correct_labels()
    after = scene.evaluate("old")
    assert after.summary.cells != before.summary.cells
    assert_nothing_changed(before)
    assert_nothing_changed(after)


@pytest.mark.parametrize("seed", [0, 1, 4, 5])
def test_new_mistakes_add_up_and_explain_the_change(project, seed):
    scene = Scene(project, seed, curves=False)
    forward, back = (
        {gate.id.split("::")[-1]: gate.value for gate in result.gates if gate.class_name == "all"}
        for result in (scene.evaluate("new", "old"), scene.evaluate("old", "new"))
    )
    lost, gained = forward["max_new_misses"], back["max_new_misses"]
    assert lost - gained == forward["max_misses_increase"]
    assert forward["max_new_false_positives"] >= forward["max_false_positives_increase"]
    for key in ("max_new_misses", "max_new_false_positives"):
        assert forward[f"small-{key}"] + forward[f"large-{key}"] == forward[key] > 0

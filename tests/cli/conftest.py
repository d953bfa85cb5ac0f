import json
import random
from dataclasses import dataclass

import pytest
import yaml
from PIL import Image

from pytest_detgate.cli import main

WIDTH, HEIGHT = 640, 480
NAMES = ["drone", "bird", "plane"]


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def asked(self):
        """The flags that the questions name."""
        return [line.split()[0] for line in self.err.splitlines() if line.startswith("  --")]


class Folder:
    """Twelve images with one object of each class, in whatever format a test writes them.

    The model misses the drone of the first image, and sees a bird in the last that is not there.
    Each image also has a stray at a score of 0.1.
    """

    def __init__(self, project, capsys):
        self.project, self.capsys, self.path = project, capsys, project.path
        self.write = project.write
        rng = random.Random(0)
        self.images = [f"{number:06}" for number in range(1, 13)]
        self.truths, self.detections = [], []
        for image in self.images:
            for kind in range(3):
                x, y = 200 * kind + rng.randint(50, 120), rng.randint(50, 350)
                box = (x, y, x + rng.randint(20, 40), y + rng.randint(20, 40))
                self.truths.append((image, kind, box, None))
                moved = tuple(edge + rng.randint(-1, 1) for edge in box)
                self.detections.append((image, kind, moved, rng.randint(50, 95) / 100))
            self.detections.append((image, 0, (300, 420, 330, 450), 0.1))
        self.detections[0] = (self.images[-1], 1, (10, 420, 40, 450), 0.6)

    def fields(self, boxes):
        for image, kind, (x1, y1, x2, y2), score in boxes:
            yield {
                "image": image, "frame": int(image), "id": kind, "id1": kind + 1,
                "name": NAMES[kind], "score": score, "x1": x1, "y1": y1, "x2": x2, "y2": y2,
                "w": x2 - x1, "h": y2 - y1, "cx": (x1 + x2) / 2 / WIDTH,
                "cy": (y1 + y2) / 2 / HEIGHT, "nw": (x2 - x1) / WIDTH, "nh": (y2 - y1) / HEIGHT,
            }  # fmt: skip

    def rows(self, boxes, file, row, whole="{}"):
        """``file`` and ``row`` are templates; the rows that name one file go into it."""
        files = {}
        for fields in self.fields(boxes):
            files.setdefault(file.format_map(fields), []).append(row.format_map(fields) + "\n")
        for name, rows in files.items():
            self.write(name, whole.format("".join(rows)))

    def voc(self, folder="truth"):
        corners = "<xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax>"
        row = "<object><name>{name}</name><bndbox>" + corners + "</bndbox></object>"
        size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
        whole = f'<?xml version="1.0"?>\n<annotation>{size}{{}}</annotation>'
        self.rows(self.truths, folder + "/{image}.xml", row, whole)

    def voc_results(self, file="found/comp4_det_test_{name}.txt"):
        self.rows(self.detections, file, "{image} {score} {x1} {y1} {x2} {y2}")

    def yolo_truth(self, folder="truth"):
        self.rows(self.truths, folder + "/{image}.txt", "{id} {cx} {cy} {nw} {nh}")

    def yolo_found(self, row="{id} {cx} {cy} {nw} {nh} {score}"):
        self.rows(self.detections, "found/{image}.txt", row)

    def coco_rows(self, boxes, first_id):
        return [
            {"image_id": box["frame"], "category_id": box["id"] + first_id}
            | {"bbox": [box["x1"], box["y1"], box["w"], box["h"]]}
            | ({} if box["score"] is None else {"score": box["score"]})
            for box in self.fields(boxes)
        ]

    def coco_truth(self, names=NAMES):
        size = {"width": WIDTH, "height": HEIGHT}
        document = {
            "images": [{"id": int(n), "file_name": f"{n}.jpg", **size} for n in self.images],
            "categories": [{"id": n, "name": name} for n, name in enumerate(names, 1)],
            "annotations": self.coco_rows(self.truths, 1),
        }
        self.write("truth/instances.json", document)

    def coco_found(self, first_id=1):
        self.write("found/results.json", json.dumps(self.coco_rows(self.detections, first_id)))

    def image_files(self, folder, images=None):
        (self.path / folder).mkdir(parents=True, exist_ok=True)
        for image in images or self.images:
            Image.new("1", (WIDTH, HEIGHT)).save(self.path / folder / f"{image}.png")

    def detgate(self, *arguments):
        self.capsys.readouterr()
        try:
            code = main(list(arguments))
        except SystemExit as stop:
            code = stop.code
        return Run(code, *self.capsys.readouterr())

    def init(self, *flags, truth="truth", predictions="found", score=("--min-score", "0.25")):
        """Also holds that a run that fails leaves the folder as it was."""
        before = set(self.path.rglob("*"))
        run = self.detgate("init", truth, predictions, *score, *flags)
        assert len(set(self.path.rglob("*")) - before) == (run.code == 0), run
        return run

    def spec(self, name="model"):
        return yaml.safe_load((self.path / f"{name}.detgate.yaml").read_bytes())

    def counts(self, run, name="model"):
        """Hits, misses and false positives of the spec that a run wrote, which has to pass."""
        assert run.code == 0, run.err
        result = self.project.evaluate(name)
        assert {gate.outcome for gate in result.gates} == {"passed"}
        total = result.summary.total.candidate
        return total.true_positives, total.misses, total.false_positives


@pytest.fixture
def folder(project, capsys):
    return Folder(project, capsys)

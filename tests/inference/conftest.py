import importlib
import pkgutil
import textwrap
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image

import pytest_detgate.inference

# pytester unloads what an in-process run imported, and onnxruntime and OpenCV load only once.
for module in pkgutil.walk_packages(pytest_detgate.inference.__path__, "pytest_detgate.inference."):
    with suppress(ModuleNotFoundError):  # The newest Python may have no onnxruntime.
        importlib.import_module(module.name)

SPEC = """
truth: {format: table, path: truth, columns: [class, x1, y1, x2, y2], images: images}
predictions: {%s}
"""
GATES = "gates: [{max_misses: 0, max_false_positives: 0}]"
LOGGING = """
import os
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def log(name, line):
    with open(HERE / f"{name}.log", "a", encoding="utf-8") as file:
        file.write(f"{line}\\n")


def find(path):
    log("seen", path.stem)
    if (HERE / f"fail-on-{path.stem}").exists():
        raise RuntimeError("out of memory")
    return [[10, 10, 30, 20, 0.9, "car"]]


@pytest.fixture(scope="session")
def detector():
    log("loads", os.getpid())
    return find
"""


class Lab:
    """A project whose spec runs a model on synthetic images."""

    def __init__(self, project):
        self.project = project
        self.path = project.path

    def image_file(self, name, pixels, **options):
        Image.fromarray(pixels).save(self.project.write(f"images/{name}"), **options)

    def cars(self, *names):
        """Images that all look the same, each with one car at 10 10 30 20."""
        for name in names:
            self.image_file(f"{name}.png", np.zeros((40, 60), np.uint8))
        self.project.tables("truth", {name: ["car 10 10 30 20"] for name in names})

    def spec(self, predictions, rest="", name="gate"):
        lines = [SPEC % predictions, textwrap.dedent(rest)]
        lines += [] if "min_score" in rest else ["min_score: 0.25"]
        lines += [] if "gates" in rest else [GATES]
        self.project.spec("\n".join(lines) + "\n", name)

    def conftest(self, extra=""):
        """Has a `detector` that finds each car, and logs its loads and the images it sees."""
        self.project.write("conftest.py", LOGGING + textwrap.dedent(extra))

    def log(self, name):
        """The lines logged since the last look."""
        path = self.path / f"{name}.log"
        lines = path.read_text("utf-8").splitlines() if path.exists() else []
        path.unlink(missing_ok=True)
        return sorted(lines)

    def counts(self, **fixtures):
        """Hits, misses and false positives."""
        result = self.project.evaluate(fixtures=fixtures)
        assert result.summary, result.gates[0].message
        total = result.summary.total.candidate
        return total.true_positives, total.misses, total.false_positives

    def error(self, **fixtures):
        gates = self.project.evaluate(fixtures=fixtures).gates
        assert {gate.outcome for gate in gates} == {"error"}, gates
        return gates[0].message

    def seen_by_passing_run(self, *arguments, passed=2):
        self.project.run(*arguments).assert_outcomes(passed=passed)
        return self.log("seen")


@pytest.fixture
def lab(project):
    return Lab(project)

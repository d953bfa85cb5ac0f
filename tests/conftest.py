import json
import shlex
import textwrap

import pytest

import pytest_detgate
from tests.data import Data

TRUTH = "truth: {format: table, path: truth, columns: [class, x1, y1, x2, y2]}"
SOURCE = "{format: table, path: %s, columns: [class, score, x1, y1, x2, y2]}"


class Project:
    """A folder with data and one spec, to evaluate through the API or run with pytest."""

    def __init__(self, pytester):
        self.pytester = pytester
        self.path = pytester.path

    def write(self, name, content=""):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict | list):
            content = json.dumps(content)
        if isinstance(content, str):
            content = textwrap.dedent(content).lstrip("\n").encode()
        path.write_bytes(content)
        return path

    def tables(self, folder, rows_by_image):
        """One file per image. Rows are `class [score] x1 y1 x2 y2`."""
        (self.path / folder).mkdir(parents=True, exist_ok=True)
        for image, rows in rows_by_image.items():
            self.write(f"{folder}/{image}.txt", "".join(f"{row}\n" for row in rows))

    def spec(self, text, name="gate"):
        return self.write(f"{name}.detgate.yaml", text)

    def scene(self, truths, detections, rest, baseline=None):
        """Tables of truths and scored detections, and a spec whose third line starts `rest`."""
        self.tables("truth", truths)
        self.tables("predictions", detections)
        lines = [TRUTH, "predictions: " + SOURCE % "predictions", textwrap.dedent(rest).strip()]
        if baseline is not None:
            self.tables("baseline", baseline)
            lines.append("baseline: " + SOURCE % "baseline")
        if "min_score" not in rest:
            lines.append("min_score: 0.25")
        return self.spec("\n".join(lines) + "\n")

    def evaluate(self, name="gate", **options):
        return pytest_detgate.evaluate(self.path / f"{name}.detgate.yaml", **options)

    def gates(self, **options):
        """Results by id, less the file: `UAV::small-max_miss_rate`."""
        return {gate.id.split("::", 1)[1]: gate for gate in self.evaluate(**options).gates}

    def counts(self):
        """(hits, misses, false positives) by (class, size), and in all under "total"."""
        result = self.evaluate()
        assert result.summary, result.gates[0].message
        cells = {(c.class_name, c.size): c for c in result.summary.cells if c.slice == "all"}
        return {
            key: (c.candidate.true_positives, c.candidate.misses, c.candidate.false_positives)
            for key, c in {**cells, "total": result.summary.total}.items()
        }

    def error(self):
        """The message of a data error that stops every gate."""
        gates = self.evaluate().gates
        assert {gate.outcome for gate in gates} == {"error"}, gates
        return gates[0].message

    def run(self, *arguments):
        return self.pytester.runpytest(*arguments)


@pytest.fixture
def pytester(pytester, monkeypatch, pytestconfig):
    """Give the inner pytest runs the warning filters of this suite."""
    filters = "\n".join(pytestconfig.getini("filterwarnings"))
    monkeypatch.setenv("PYTEST_ADDOPTS", shlex.join(["-o", f"filterwarnings={filters}"]))
    return pytester


@pytest.fixture
def project(pytester):
    return Project(pytester)


@pytest.fixture
def data(project):
    return Data(project)


@pytest.fixture(scope="session", autouse=True)
def modules_that_load_once():
    """pytester unloads what an in-process run imported, and these cannot be loaded twice."""
    import multiprocessing.resource_tracker  # noqa: F401

    import lxml.etree  # noqa: F401
    import msgspec  # noqa: F401
    import PIL.Image  # noqa: F401
    import scipy.ndimage  # noqa: F401

    import pytest_detgate.plugin.collection  # noqa: F401

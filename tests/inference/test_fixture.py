import io
import re
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
import supervision
from PIL import Image

from pytest_detgate.core import progress
from pytest_detgate.dataset import Loader
from pytest_detgate.inference import ModelHost, run_inference
from pytest_detgate.spec import load_spec

BOX = [10, 10, 30, 20]


class Tensor:
    """Like torch's on a GPU: it gives its numbers only once detached and moved."""

    def __init__(self, values, dtype="float32", steps=()):
        self.values, self.dtype, self.steps = values, dtype, steps

    def detach(self):
        return Tensor(self.values, self.dtype, (*self.steps, "detach"))

    def cpu(self):
        return Tensor(self.values, self.dtype, (*self.steps, "cpu"))

    def float(self):
        return Tensor(self.values, "float32", self.steps)

    def numpy(self):
        assert set(self.steps) == {"detach", "cpu"}
        return np.array(self.values, self.dtype)


def detections(**columns):
    return supervision.Detections(np.array([BOX], np.float32), **columns)


def one(value, dtype=None):
    return np.array([value], dtype)


@pytest.fixture
def lab(lab):
    lab.cars("a", "b")
    lab.spec("fixture: model, names: [bus, car]", "min_score: 0.7")
    return lab


@pytest.mark.parametrize(
    "returned",
    [
        np.array([[*BOX, 0.7, 1]]),
        np.array([[*BOX, 0.7, 1]], np.float32),
        np.array([[*BOX, 0.7, 1]], np.float16),
        [np.array([*BOX, 0.7, 1], np.float32)],
        [(*BOX, np.float32(0.7), "car")],
        Tensor([[*BOX, 0.7, 1]]),
        Tensor([[*BOX, 0.7, 1]], "bfloat16"),
        {"boxes": [BOX], "scores": [0.7], "labels": [1]},
        {"boxes": one(BOX), "scores": one(0.7), "labels": one("car"), "masks": None},
        {"boxes": Tensor([BOX]), "scores": [Tensor(0.7)], "labels": Tensor([1], "int64")},
        detections(confidence=one(0.7, np.float32), class_id=one(1)),
        detections(confidence=one(0.7), data={"class_name": one("car")}),
        SimpleNamespace(xyxy=[BOX], confidence=[0.7], class_id=[1]),
    ],
)
def test_every_shape_counts_a_score_equal_to_min_score(lab, returned):
    assert lab.counts(model=lambda path: returned) == (2, 0, 0)


@pytest.mark.parametrize(
    "nothing",
    [
        [],
        np.empty((0, 6)),
        Tensor([]),
        {"boxes": [], "scores": [], "labels": []},
        supervision.Detections.empty(),
        supervision.Detections(np.empty((0, 4))),
    ],
)
@pytest.mark.parametrize("label", [1, "car"])
def test_an_empty_result_is_no_detections(lab, nothing, label):
    answers = {"a": nothing, "b": [[*BOX, 0.9, label]]}
    assert lab.counts(model=lambda path: answers[path.stem]) == (1, 1, 0)


@pytest.mark.parametrize(
    ("returned", "words"),
    [
        (None, "it is None"),
        ("", "it is a str"),
        (iter([]), "list_iterator"),
        ([{"boxes": [BOX]}], "there is a dict where numbers belong"),
        ({}, "lacks 'boxes', 'scores', 'labels'"),
        (np.zeros((1, 5)), "of shape (1, 5)"),
        (np.zeros((1, 1, 6)), "of shape (1, 1, 6)"),
        ([*BOX, 0.9, 1], "of shape (6,)"),
        ([[*BOX, 0.9, 1], BOX], "not of shape (n, 6)"),
        ([[*BOX, np.nan, 1]], "NaN"),
        ([[*BOX, None, 1]], "scores are not all numbers"),
        ([[10, 10, np.inf, 20, 0.9, 1]], "infinity"),
        ([[30, 10, 10, 20, 0.9, 1]], "corners reversed"),
        ([[*BOX, 1, 0.9]], "class id"),
        ([[*BOX, 0.9, -1]], "class id"),
        ([[*BOX, 0.9, 1], [*BOX, 0.9, "car"]], "labels are not all numbers"),
        ({"boxes": [BOX], "scores": [0.9, 0.8], "labels": [1]}, "for 1 box"),
        ({"boxes": [], "scores": [0.9], "labels": [1]}, "for 0 boxes"),
        (detections(confidence=one(0.9)), "neither `class_id` nor class names"),
        ([[*BOX, 0.9, "car"]], "gave no class ids here"),
        (detections(class_id=one(1)), "gave no scores here"),
    ],
)
def test_an_unusable_result_is_an_error_that_names_the_image(lab, returned, words):
    message = lab.error(model=lambda path: returned if path.stem == "b" else [[*BOX, 0.9, 1]])
    assert message.startswith("images/b.png: ")
    assert words in message


@pytest.mark.parametrize("stop", [pytest.skip, pytest.xfail, pytest.fail, sys.exit, int])
def test_whatever_the_model_raises_is_an_error(lab, stop):
    message = lab.error(model=lambda path: stop("no GPU"))
    assert message.startswith("images/a.png: the model of fixture 'model' raised ")
    assert "no GPU" in message
    assert "test_fixture.py:" in message


def test_a_reused_buffer_leaves_earlier_results_alone(lab):
    buffer = np.zeros((1, 6))

    def model(path):
        buffer[0] = [*BOX, 0.9, 1] if path.stem == "a" else [0, 0, 5, 5, 0.9, 1]
        return buffer

    assert lab.counts(model=model) == (1, 1, 1)


def test_names_keep_their_meaning_from_image_to_image(lab):
    lab.project.tables("truth", {"a": ["car 10 10 30 20"], "b": ["bus 0 0 5 5", "van 10 10 30 20"]})
    lab.spec("fixture: model")
    answers = {"a": [[*BOX, 0.9, "car"]], "b": [[*BOX, 0.9, "van"], [0, 0, 5, 5, 0.9, "bus"]]}
    assert lab.counts(model=lambda path: answers[path.stem]) == (3, 0, 0)


def test_supervisions_class_names_name_its_ids(lab):
    def model_calling_it(**names):
        return lambda path: detections(
            confidence=one(0.9), class_id=one(7), data={"class_name": one(names[path.stem])}
        )

    lab.spec("fixture: model")
    assert lab.counts(model=model_calling_it(a="car", b="car")) == (2, 0, 0)
    assert "calls class 7 'bus' here" in lab.error(model=model_calling_it(a="car", b="bus"))


def test_detections_without_scores_need_a_min_score_of_zero(lab):
    assert "carry no scores" in lab.error(model=lambda path: detections(class_id=one(1)))
    lab.spec("fixture: model, names: [bus, car]", "min_score: 0")
    assert lab.counts(model=lambda path: detections(class_id=one(1))) == (2, 0, 0)


def test_an_image_without_a_file_is_an_error(lab):
    lab.project.write("val.txt", "a\nb\n")
    spec = lab.path / "gate.detgate.yaml"
    spec.write_text(spec.read_text().replace("images: images", "images: images, list: val.txt"))
    (lab.path / "images/b.png").unlink()
    assert "there is none for 1 image of the set: 'b'" in lab.error(model=lambda path: [])


def test_the_fixture_must_give_a_callable(lab):
    assert "gate.detgate.yaml:2: the fixture 'model' must return a callable" in lab.error(model=3)


def test_a_baseline_can_be_a_model_too(lab):
    lab.spec("fixture: new", "baseline: {fixture: old}\ngates: [{max_new_misses: 0}]")
    fixtures = {
        "old": lambda path: [[*BOX, 0.9, "car"]],
        "new": lambda path: [[*BOX, 0.9, "car"]] if path.stem == "a" else [],
    }
    [gate] = lab.project.evaluate(fixtures=fixtures).gates
    assert (gate.outcome, gate.value) == ("failed", 1)


@pytest.mark.parametrize("scope", ["function", "class", "module", "package", "session"])
def test_a_fixture_of_any_scope_works_and_is_torn_down(lab, scope):
    lab.conftest(f"""
        @pytest.fixture(scope="{scope}")
        def model(detector):
            yield detector
            log("teardown", "done")
    """)
    assert lab.seen_by_passing_run() == ["a", "b"]
    assert lab.log("teardown") == ["done"]


def test_a_fixture_need_not_be_a_function(lab):
    lab.conftest("""
        class Loading:
            __name__ = "model"

            def __call__(self):
                return find

        model = pytest.fixture(Loading())
    """)
    assert lab.seen_by_passing_run() == ["a", "b"]


@pytest.mark.parametrize("body", ["pytest.importorskip('no_such')", "pytest.xfail()", "1 / 0"])
def test_a_fixture_that_skips_or_fails_is_an_error_and_is_tried_once_for_each_spec(lab, body):
    lab.conftest(f"""
        @pytest.fixture
        def model():
            log("loads", "tried")
            {body}
    """)
    lab.spec("fixture: model", "gates: [{max_misses: 0, xfail: known}]", name="other")
    result = lab.project.run()
    result.assert_outcomes(errors=3)
    result.stdout.re_match_lines([r"gate.detgate.yaml:2: the fixture 'model' \w"])
    assert lab.log("loads") == ["tried"] * 2


@pytest.mark.parametrize(
    ("fixture", "words"),
    [
        ("", "there is no fixture 'model'. Define it in a conftest.py"),
        ("@pytest.fixture\ndef model(gpu): pass", "the fixture 'model' needs the fixture 'gpu'"),
        ("@pytest.fixture(params=[1, 2])\ndef model(): pass", "the fixture 'model' has params"),
    ],
)
def test_a_fixture_that_pytest_cannot_give_is_an_error(lab, fixture, words):
    lab.conftest(fixture)
    result = lab.project.run()
    result.assert_outcomes(errors=2)
    result.stdout.fnmatch_lines([f"gate.detgate.yaml:2: {words}*"])


def test_the_model_is_loaded_only_for_a_selected_gate(lab):
    lab.conftest()
    lab.spec("fixture: detector", "gates: [{class: each, max_misses: 0}]")
    lab.project.write("test_other.py", "def test_other(): assert True")
    lab.project.run("-k", "test_other").assert_outcomes(passed=1, deselected=1)
    assert lab.log("loads") == []


def test_a_terminal_shows_the_rate_and_the_time_left(lab, monkeypatch):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    spec, terminal = load_spec(lab.path / "gate.detgate.yaml"), io.StringIO()

    def slow(path):
        time.sleep(0.15)  # The bar is redrawn at most ten times a second.
        return []

    host = ModelHost(lambda name: slow, str, None, lab.path / "run", terminal)
    run_inference(spec.predictions, Loader().images(spec, spec.predictions), host)
    assert re.search(r"Running the model: .* 1/2 .*\[.*<.*image/s\]", terminal.getvalue())


def two_folders(lab, dark_shape=(40, 60)):
    """A model that finds the car only in the bright images of `images`."""
    for name in ("a.png", "b.png"):
        lab.image_file(name, np.full((40, 60), 200, np.uint8))
        Image.fromarray(np.zeros(dark_shape, np.uint8)).save(lab.project.write(f"dark/{name}"))

    def detector(path):
        with Image.open(path) as bitmap:
            return (
                [[10, 10, 30, 20, 0.9, "car"]]
                if bitmap.getpixel((0, 0))
                else [[0, 0, 5, 5, 0.9, "car"]]
            )

    return detector


def test_a_model_runs_on_its_own_images_and_not_on_the_truths(lab):
    detector = two_folders(lab)
    lab.spec(
        "fixture: detector, images: dark",
        "baseline: {fixture: detector}\ngates: [{max_new_misses: 0}]",
    )
    total = lab.project.evaluate(fixtures={"detector": detector}).summary.total
    assert (total.candidate.misses, total.baseline.misses) == (2, 0)


def test_a_baseline_runs_on_its_own_images_and_not_on_the_candidates(lab):
    detector = two_folders(lab)
    lab.project.spec("""
        truth: {format: table, path: truth, columns: [class, x1, y1, x2, y2]}
        predictions: {fixture: detector, images: dark}
        baseline: {fixture: detector, images: images}
        min_score: 0.25
        gates: [{max_new_misses: 0}]
    """)
    [gate] = lab.project.evaluate(fixtures={"detector": detector}).gates
    assert (gate.outcome, gate.value) == ("failed", 2)


def test_a_models_images_must_have_the_size_of_the_truths(lab):
    detector = two_folders(lab, dark_shape=(20, 30))
    lab.spec("fixture: detector, images: dark")
    assert "dark/a.png: is 30x20 px, but images/a.png is 60x40 px" in lab.error(detector=detector)


@pytest.mark.parametrize(("size", "errors"), [((120, 80), 1), ((60, 40), 0), ((40, 60), 0)])
def test_a_baseline_that_sees_images_of_another_size_is_an_error(lab, size, errors):
    lab.cars("a")
    lab.conftest()
    image = {"id": 1, "file_name": "a.png", "width": size[0], "height": size[1]}
    box = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [10, 10, 20, 10]}
    truth = {"images": [image], "annotations": [box], "categories": [{"id": 1, "name": "car"}]}
    lab.project.write("truth.json", truth)
    lab.project.write("found.json", [box | {"score": 0.9}])
    lab.project.spec("""
        truth: {format: coco, path: truth.json}
        predictions: {format: coco, path: found.json}
        baseline: {fixture: detector, images: images}
        min_score: 0.25
        gates: [{max_new_misses: 0}]
    """)
    result = lab.project.run()
    result.assert_outcomes(errors=errors, passed=1 - errors)
    assert ("a.png is 60x40 when upright, not 120x80" in result.stdout.str()) == bool(errors)


def test_a_rare_reversed_box_is_false_and_four_zeros_are_nothing(lab):
    others = [[40, 30, 50, 35, 0.1, "car"]] * 5
    rows = {"a": [[9, 9, 8, 12, 0.9, "car"]], "b": [[0, 0, 0, 0, 0.9, "none"]]}
    assert lab.counts(model=lambda path: [[*BOX, 0.9, "car"], *others, *rows[path.stem]]) == (
        2,
        0,
        1,
    )


PATCHING = """
    def load():
        copies = int(os.environ.get("COPIES", "1"))
        return lambda path: find(path) * (copies if path.stem == "c" else 1)

    @pytest.fixture
    def doubling(monkeypatch):
        monkeypatch.setenv("COPIES", "2")

    @pytest.fixture
    def plain():
        return load()

    @pytest.fixture
    def patched(doubling):
        return load()

    @pytest.fixture
    def also_patched(doubling):
        return load()

    @pytest.fixture
    def careful():
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("COPIES", "2")
            return load()
"""


@pytest.mark.parametrize(
    ("candidate", "baseline", "outcome"),
    [
        ("patched", "plain", "errors"),
        ("careful", "plain", "failed"),
        ("patched", "also_patched", "passed"),
        ("plain", "patched", "passed"),
    ],
)
def test_one_models_patch_does_not_change_the_next(lab, candidate, baseline, outcome):
    lab.cars("a", "b", "c")
    lab.conftest(PATCHING)
    gates = "gates: [{max_false_positives_increase: 0}]"
    lab.spec(f"fixture: {candidate}", f"baseline: {{fixture: {baseline}}}\n{gates}")
    result = lab.project.run()
    result.assert_outcomes(**{outcome: 1})
    is_named = "the fixture 'doubling' of another model takes `monkeypatch`" in result.stdout.str()
    assert is_named == (outcome == "errors")


def test_an_autouse_patch_is_for_every_model(lab):
    lab.cars("a", "b", "c")
    lab.conftest(
        PATCHING.replace("fixture\n    def doubling", "fixture(autouse=True)\n    def doubling")
    )
    gates = "gates: [{max_false_positives_increase: 0}]"
    lab.spec("fixture: patched", f"baseline: {{fixture: plain}}\n{gates}")
    lab.project.run().assert_outcomes(passed=1)

"""A fixture's cached results count only while the model still gives them."""

import hashlib
import json
import os
import re

import numpy as np
import pytest

from pytest_detgate.core.errors import DataError
from pytest_detgate.dataset import Loader
from pytest_detgate.inference import ModelHost, run_inference
from pytest_detgate.spec import load_spec
from tests.inference.graphs import constant_model

NAMES = [f"{number:02}" for number in range(20)]
CAR = [10, 10, 30, 20, 0.8, "car"]
STRAY = [40, 25, 55, 35, 0.8, "car"]
# Each of these images is the only one of its kind.
ODD = {
    "03": [[*CAR[:4], 0.99, "car"]],
    "05": [[*CAR[:4], 0.3, "car"]],
    "07": [],
    "09": [CAR, STRAY, STRAY],
    "11": [[10, 10, 12, 12, 0.8, "car"]],
    "13": [[0, 0, 60, 40, 0.8, "car"]],
    "15": [[*CAR[:5], "bus"]],
}
ANSWERS = dict.fromkeys(NAMES, (CAR,)) | ODD


@pytest.fixture
def lab(lab):
    lab.cars(*NAMES)
    lab.project.write("weights.bin", "1")
    lab.spec("fixture: detector, depends_on: weights.bin")
    return lab


def infer(lab, answers, names=NAMES):
    """Runs a model as a new pytest run would. Gives the images it saw, and the origin."""
    seen = []

    def detector(path):
        seen.append(path.stem)
        return answers(path) if callable(answers) else answers[path.stem]

    lab.project.write("some.txt", "\n".join(names))
    text = (lab.path / "gate.detgate.yaml").read_text()
    text = text.replace("images: images", "images: images, list: some.txt")
    spec = load_spec(lab.project.write("some.yaml", text))
    run_dir = lab.path / f"run-{len(os.listdir(lab.path))}"
    host = ModelHost(lambda name: detector, str, lab.path / "cache", run_dir)
    images = Loader().images(spec, spec.predictions)
    _, origin = run_inference(spec.predictions, images, host)
    return sorted(seen), origin


def test_an_unchanged_model_runs_only_on_the_telling_images(lab):
    assert infer(lab, ANSWERS)[0] == NAMES
    assert [infer(lab, ANSWERS)[0] for _ in range(2)] == [list(ODD)] * 2


@pytest.mark.parametrize("image", ODD)
def test_a_difference_on_any_telling_image_discards_all(lab, image):
    infer(lab, ANSWERS)
    changed = ANSWERS | {image: [CAR]}
    assert infer(lab, changed)[0] == NAMES
    assert len(infer(lab, changed)[0]) < len(ODD) + 1


def test_a_difference_discards_the_images_of_other_sets_too(lab):
    infer(lab, ANSWERS)
    infer(lab, ANSWERS | {"03": [CAR]}, names=["03"])
    assert infer(lab, ANSWERS, names=NAMES[4:])[0] == NAMES[4:]


def test_results_that_another_model_added_are_checked_too(lab):
    infer(lab, ANSWERS, names=NAMES[:16])
    infer(lab, dict.fromkeys(NAMES, (STRAY,)), names=NAMES[16:])
    assert infer(lab, ANSWERS)[0] == NAMES


def test_a_model_whose_output_varies_is_not_reused(lab):
    scores = iter(np.linspace(0.5, 0.9, 60))
    for _ in range(3):
        seen, origin = infer(lab, lambda path: [[*CAR[:4], next(scores), "car"]])
        assert (seen, origin.from_cache) == (NAMES, 0)


def test_a_model_that_found_nothing_is_checked_on_every_image(lab):
    infer(lab, lambda path: [])
    assert infer(lab, lambda path: [])[0] == NAMES


def test_weights_that_are_replaced_before_their_first_use_are_an_error_and_keep_nothing(lab):
    def replacing(path):
        (lab.path / "weights.bin").write_text("2")
        return ANSWERS[path.stem]

    infer(lab, ANSWERS)
    with pytest.raises(DataError, match="`depends_on` changed while the model ran"):
        infer(lab, replacing)
    (lab.path / "weights.bin").write_text("1")
    assert infer(lab, ANSWERS)[0] == NAMES


CHOOSING = """
    def pytest_addoption(parser):
        parser.addoption("--shift", default="0")

    @pytest.fixture(scope="session")
    def detector(pytestconfig):
        import network

        x = 10 + network.SHIFT + int(os.getenv("SHIFT", 0)) + int(pytestconfig.getoption("shift"))
        return lambda path: [[x, 10, x + 20, 20, 0.9, "car"]]
"""


@pytest.mark.parametrize("by", ["environment", "option", "module"])
def test_a_worse_model_does_not_pass_on_the_good_models_results(lab, monkeypatch, by):
    lab.conftest(CHOOSING)
    lab.project.write("network.py", "SHIFT = 0")
    lab.project.run().assert_outcomes(passed=2)
    if by == "environment":
        monkeypatch.setenv("SHIFT", "25")
    if by == "module":
        lab.project.write("network.py", "SHIFT = 25")
    options = ["--shift=25"] if by == "option" else []
    lab.project.run(*options, "--detgate-json=out.json").assert_outcomes(failed=2)
    gates = json.loads((lab.path / "out.json").read_text())["specs"][0]["gates"]
    assert [gate["value"] for gate in gates] == [20, 20]


LAZY = """
    from functools import cache

    @pytest.fixture(scope="session")
    def detector():
        load = cache(lambda: int((HERE / "weights.bin").read_text()))
        # Only an image that the check does not choose tells the two weights apart.
        return lambda path: find(path) * (load() if path.stem == "12" else 1)
"""


@pytest.mark.parametrize("then", ["", "; detector(Path('12')); weights.write_text('1')"])
def test_weights_that_a_test_replaces_before_their_first_use_are_not_taken_for_the_old(lab, then):
    lab.conftest(LAZY)
    lab.project.run().assert_outcomes(passed=2)
    lab.project.write(
        "swap.py",
        f"""
        import time
        from pathlib import Path

        def test(detector):
            time.sleep(0.05)  # A file's date is coarser than the clock.
            weights = Path("weights.bin")
            weights.write_text("2"){then}
        """,
    )
    lab.project.run("swap.py", "gate.detgate.yaml").assert_outcomes(passed=2, failed=1)
    lab.project.write("weights.bin", "1")
    lab.project.run().assert_outcomes(passed=2)


def test_a_model_that_varies_in_its_last_digit_runs_on_every_image_in_every_run(lab):
    lab.conftest("""
        @pytest.fixture(scope="session")
        def detector():
            noise = float(os.environ["NOISE"])
            return lambda path: [[*row[:4], row[4] + noise, row[5]] for row in find(path)]
    """)
    for noise in ("0", "2e-16", "0"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("NOISE", noise)
            assert lab.seen_by_passing_run() == NAMES


def with_candidates(lab, **sources):
    text = (lab.path / "gate.detgate.yaml").read_text()
    listed = ", ".join(f"{name}: {{{source}}}" for name, source in sources.items())
    lab.project.spec(re.sub("predictions: .*", f"candidates: {{{listed}}}", text))


@pytest.mark.parametrize("depends_on", ["", ", depends_on: weights.bin"])
def test_candidates_and_specs_with_the_same_callable_share_one_pass(lab, depends_on):
    lab.conftest()
    source = f"fixture: detector{depends_on}"
    with_candidates(lab, first=source, second=source)
    lab.spec(source, name="other")
    seen = lab.seen_by_passing_run(passed=6)
    assert seen == sorted([*NAMES, "00", "00"])  # Two of the three only check the results.


@pytest.mark.parametrize("depends_on", ["", ", depends_on: weights.bin"])
def test_candidates_with_different_callables_share_nothing_however_alike(lab, depends_on):
    lab.conftest("""
        def model(copies):
            return lambda path: find(path) * (copies if path.stem == "12" else 1)

        @pytest.fixture(scope="session")
        def good():
            return model(1)

        @pytest.fixture(scope="session")
        def bad():
            return model(2)
    """)
    with_candidates(lab, good=f"fixture: good{depends_on}", bad=f"fixture: bad{depends_on}")
    for _ in range(2):
        result = lab.project.run()
        result.assert_outcomes(passed=3, failed=1)
        result.stdout.fnmatch_lines(["FAILED *::bad::*max_false_positives*"])


def test_a_later_candidates_edited_fixture_is_run_again_though_the_check_would_pass(lab):
    edited = """
        @pytest.fixture(scope="session")
        def second():
            return lambda path: find(path) * (%d if path.stem == "12" else 1)
    """
    lab.project.tables("saved", {name: ["car 0.9 10 10 30 20"] for name in NAMES})
    saved = "format: table, path: saved, columns: [class, score, x1, y1, x2, y2]"
    with_candidates(lab, saved=saved, second="fixture: second, depends_on: weights.bin")
    lab.conftest(edited % 1)
    lab.project.run().assert_outcomes(passed=4)
    lab.conftest(edited % 22)
    lab.project.run().assert_outcomes(passed=3, failed=1)


def test_a_callable_that_was_changed_between_two_specs_is_run_again(lab):
    lab.conftest("""
        class Detector:
            copies = 1

            def __call__(self, path):
                return find(path) * self.copies

        @pytest.fixture(scope="session")
        def detector():
            return Detector()
    """)
    lab.spec("fixture: detector", name="later")
    lab.project.write("tune_test.py", "def test(detector): detector.copies = 2")
    result = lab.project.run("gate.detgate.yaml", "tune_test.py", "later.detgate.yaml")
    result.assert_outcomes(passed=4, failed=1)


def test_the_origin_of_a_fixture(lab):
    first, second = (infer(lab, ANSWERS)[1] for _ in range(2))
    assert first.description == "fixture detector (weights.bin)"
    assert (first.from_cache, second.from_cache) == (0, len(NAMES) - len(ODD))
    lab.project.write("weights.bin", "2")
    assert first.digest == second.digest != infer(lab, ANSWERS)[1].digest
    lab.spec("fixture: detector")
    unknown = infer(lab, ANSWERS)[1]
    assert (unknown.description, unknown.digest) == ("fixture detector", None)


def test_the_origin_of_an_onnx_file(lab):
    pytest.importorskip("onnxruntime")
    path = lab.path / "model.onnx"
    constant_model(path, [[*CAR[:5], 0]], {"names": ["car"], "end2end": True})
    lab.spec("onnx: model.onnx")
    first, second = (infer(lab, {})[1] for _ in range(2))
    assert first.description == "model.onnx"
    assert first.digest == hashlib.sha256(path.read_bytes()).hexdigest()
    assert (first.from_cache, second.from_cache) == (0, len(NAMES))


def test_weights_that_the_run_wrote_have_no_hash_as_a_test_may_have_loaded_older_ones(lab):
    lab.cars("a")
    lab.conftest("""
        import time

        @pytest.fixture(scope="session", autouse=True)
        def download():
            time.sleep(0.05)  # A file's date is coarser than the clock.
            (HERE / "weights.bin").write_text("2")
    """)
    lab.spec("fixture: detector, depends_on: [weights.bin]")
    lab.project.run().stdout.fnmatch_lines(["*fixture detector (weights.bin), no hash, *"])

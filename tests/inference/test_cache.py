import os
import pickle
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pytest

from pytest_detgate.inference import cache

ALL = ["a", "b", "c"]
CHECKED = ["a"]  # All three images have the same result, so the check runs only the first.
CACHED = "fixture: detector, depends_on: [weights.bin, config]"


@pytest.fixture
def lab(lab):
    lab.cars(*ALL)
    lab.conftest()
    lab.project.write("weights.bin", "1")
    lab.project.write("config/net/depth.txt", "1")
    lab.spec(CACHED)
    return lab


def databases(lab):
    return list((lab.path / ".pytest_cache").rglob("cache.db"))


def edit_database(lab, statement, *values):
    with closing(sqlite3.connect(databases(lab)[0])) as database, database:
        database.execute(statement, values)


def rewrite_keeping_the_date(path, content):
    before = path.stat()
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_rerun_only_checks_its_results_until_the_cache_is_cleared(lab):
    assert lab.seen_by_passing_run() == ALL
    (lab.path / "images/a.png").touch()
    lab.project.write("config/__pycache__/net.pyc", "made by importing")
    assert lab.seen_by_passing_run() == CHECKED
    assert lab.seen_by_passing_run("--cache-clear") == ALL


@pytest.mark.parametrize(
    ("predictions", "arguments"),
    [("fixture: detector", []), (CACHED, ["-p", "no:cacheprovider"])],
)
def test_without_a_lasting_cache_two_specs_still_share_one_pass(lab, predictions, arguments):
    lab.spec(predictions)
    lab.spec(predictions, name="other")
    for _ in range(2):
        assert lab.seen_by_passing_run(*arguments, passed=4) == sorted(ALL + CHECKED)


@pytest.mark.parametrize(
    ("predictions", "also_seen"), [(CACHED, CHECKED), ("fixture: detector", ALL)]
)
def test_two_workers_share_a_pass_only_through_the_lasting_cache(lab, predictions, also_seen):
    lab.spec(predictions)
    lab.spec(predictions, name="other")
    assert lab.seen_by_passing_run("-n2", "--dist=loadfile", passed=4) == sorted(ALL + also_seen)


def test_different_callables_share_nothing_without_depends_on(lab):
    lab.conftest("""
        built = []

        @pytest.fixture
        def detector():
            built.append(1)
            copies = len(built)
            return lambda path: find(path) * (copies if path.stem == "c" else 1)
    """)
    lab.spec("fixture: detector")
    lab.spec("fixture: detector", name="other")
    lab.project.run().assert_outcomes(passed=3, failed=1)


@pytest.mark.parametrize(
    "change",
    [
        lambda root: rewrite_keeping_the_date(root / "weights.bin", b"2"),
        lambda root: rewrite_keeping_the_date(root / "config/net/depth.txt", b"2"),
        lambda root: (root / "config/net/depth.txt").rename(root / "config/net/width.txt"),
        lambda root: (root / "config/.env").write_text("HALF=1"),
        lambda root: rewrite_keeping_the_date(
            root / "conftest.py", (root / "conftest.py").read_bytes().replace(b"0.9", b"0.85")
        ),
    ],
)
def test_a_changed_model_is_run_again(lab, change):
    lab.seen_by_passing_run()
    change(lab.path)
    assert lab.seen_by_passing_run() == ALL


def test_depends_on_takes_globs_and_follows_links(lab):
    lab.project.write("store/blob", "1")
    (lab.path / "config/linked").symlink_to(lab.path / "store")
    (lab.path / "store/loop").symlink_to(lab.path / "config")
    lab.spec("fixture: detector, depends_on: conf*g")
    lab.seen_by_passing_run()
    assert lab.seen_by_passing_run() == CHECKED
    lab.project.write("store/blob", "2")
    assert lab.seen_by_passing_run() == ALL


@pytest.mark.parametrize("path", ["weigths.bin", "empty", "'*.pt'"])
def test_depends_on_nothing_is_an_error(lab, path):
    (lab.path / "empty").mkdir()
    lab.spec(f"fixture: detector, depends_on: {path}")
    assert "gate.detgate.yaml:2: there is no file at" in lab.error(detector=lambda path: [])


def test_weights_that_change_while_loading_are_an_error(lab):
    lab.conftest("""
        @pytest.fixture
        def detector():
            (HERE / "weights.bin").write_text("newer")
            return find
    """)
    result = lab.project.run()
    result.assert_outcomes(errors=2)
    result.stdout.fnmatch_lines(["*changed while the fixture 'detector' was loading*"])


def test_only_changed_and_new_images_are_run_again(lab):
    lab.seen_by_passing_run()
    lab.image_file("b.png", np.ones((40, 60), np.uint8))
    lab.cars("d")
    assert lab.seen_by_passing_run() == ["a", "b", "d"]


def test_an_image_that_changes_during_the_run_is_an_error(lab):
    def detector(path):
        lab.image_file("c.png", np.ones((40, 60), np.uint8))
        return []

    assert "images/c.png: this image changed during the run" in lab.error(detector=detector)


def test_specs_that_list_other_files_share_one_pass_but_not_one_cache(lab):
    lab.spec("fixture: detector, depends_on: weights.bin", name="fewer")
    lab.spec("fixture: detector", name="none")
    assert lab.seen_by_passing_run(passed=6) == sorted(ALL + CHECKED * 2)
    assert lab.seen_by_passing_run("gate.detgate.yaml") == CHECKED
    assert lab.seen_by_passing_run("fewer.detgate.yaml") == CHECKED
    lab.project.write("config/net/depth.txt", "2")
    both = "fewer.detgate.yaml", "gate.detgate.yaml"
    assert lab.seen_by_passing_run(*both, passed=4) == sorted(ALL + CHECKED)


def test_a_pass_is_not_shared_once_the_other_specs_files_have_changed(lab):
    lab.spec("fixture: detector", name="early")
    lab.project.write("export_test.py", "def test(): open('weights.bin', 'w').close()")
    files = ["early.detgate.yaml", "export_test.py", "gate.detgate.yaml"]
    assert lab.seen_by_passing_run(*files, passed=5) == sorted(ALL * 2)


@pytest.mark.parametrize("file", ["weights.bin", "conftest.py"])
def test_a_model_older_than_its_files_leaves_nothing_for_the_next_run(lab, file):
    edit = f"def test(detector): Path({file!r}).write_text(Path({file!r}).read_text() + '#')"
    lab.project.write("edit_test.py", f"from pathlib import Path\n{edit}")
    assert lab.seen_by_passing_run("edit_test.py", "gate.detgate.yaml", passed=3) == ALL
    assert lab.seen_by_passing_run("gate.detgate.yaml") == ALL
    assert lab.seen_by_passing_run("gate.detgate.yaml") == CHECKED


def test_a_date_in_the_future_does_not_turn_the_cache_off(lab):
    os.utime(lab.path / "weights.bin", (time.time() + 3600,) * 2)
    assert [lab.seen_by_passing_run() for _ in range(2)] == [ALL, CHECKED]


def test_after_a_failure_the_next_run_resumes(lab):
    trap = lab.project.write("fail-on-c")
    result = lab.project.run()
    result.assert_outcomes(errors=2)
    result.stdout.fnmatch_lines(["images/c.png: *RuntimeError: out of memory"])
    assert lab.log("seen") == ALL
    trap.unlink()
    assert lab.seen_by_passing_run() == [*CHECKED, "c"]


def test_a_failure_spares_a_spec_without_that_image(lab):
    lab.project.write("some.txt", "a\nc\n")
    text = (lab.path / "gate.detgate.yaml").read_text()
    lab.project.spec(text.replace("images: images", "images: images, list: some.txt"), "other")
    lab.project.write("fail-on-b")
    lab.project.run().assert_outcomes(errors=2, passed=2)
    assert lab.log("seen") == ["a", "a", "b", "c"]


def test_a_killed_run_resumes_and_runs_can_overlap(lab):
    lab.conftest("""
        @pytest.fixture
        def detector():
            return lambda path: os._exit(9) if os.getenv("DIE_ON") == path.stem else find(path)
    """)
    command = [sys.executable, "-m", "pytest", "-q"]
    assert subprocess.run(command, env={**os.environ, "DIE_ON": "c"}).returncode == 9
    assert lab.log("seen") == ["a", "b"]
    runs = [subprocess.Popen(command) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    assert set(lab.log("seen")) == {"a", "c"}
    assert lab.seen_by_passing_run() == ["a", "c"]  # One image of each pass is checked.


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content.replace(np.float64(30).tobytes(), np.float64(59).tobytes()),
        lambda content: content[: len(content) // 2],
        lambda content: b"not a database" * 100,
        lambda content: content.replace(b"store_time REAL,", b"\xff" * 16),
        lambda content: b"",
    ],
)
def test_a_damaged_cache_is_recomputed_and_mended(lab, damage):
    lab.seen_by_passing_run()
    [database] = databases(lab)
    database.write_bytes(damage(database.read_bytes()))
    assert lab.seen_by_passing_run() == ALL
    assert lab.seen_by_passing_run() == CHECKED


def test_only_the_damaged_entry_is_recomputed(lab):
    lab.seen_by_passing_run()
    edit_database(lab, "UPDATE Cache SET value = x'00' WHERE rowid = 3")
    assert lab.seen_by_passing_run() == [*CHECKED, "b"]


def test_an_entry_under_another_images_key_is_recomputed(lab):
    lab.seen_by_passing_run()
    edit_database(lab, "UPDATE Cache SET value = (SELECT value FROM Cache WHERE rowid = 2)")
    assert lab.seen_by_passing_run() == ALL


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_nothing_in_the_cache_is_unpickled_or_taken_for_a_path(lab):
    lab.seen_by_passing_run()
    weights, pickled = str(lab.path / "weights.bin"), pickle.dumps(MakesFolder())
    edit_database(lab, "UPDATE Cache SET mode = 4, value = ?, filename = ?", pickled, weights)
    assert lab.seen_by_passing_run() == ALL
    assert os.path.exists(weights)
    assert not os.path.exists("unpickled")


def test_a_cache_that_cannot_be_opened_costs_only_time(lab):
    lab.seen_by_passing_run()
    folder = databases(lab)[0].parent
    shutil.rmtree(folder)
    folder.touch()
    lab.spec(CACHED, name="other")
    assert lab.seen_by_passing_run(passed=4) == sorted(ALL + CHECKED)


def test_the_results_used_longest_ago_are_dropped_at_the_size_limit(lab, monkeypatch):
    def is_reused(weights):
        lab.project.write("weights.bin", weights)
        return lab.seen_by_passing_run(passed=1) == CHECKED

    lab.cars(*(f"more{number}" for number in range(27)))
    lab.conftest("""
        @pytest.fixture
        def detector():
            return lambda path: find(path) * 200
    """)
    lab.spec(CACHED, "gates: [{max_misses: 0}]")
    monkeypatch.setattr(cache, "MOST_BYTES", 800_000)  # One model's results take about 320 kB.
    assert [is_reused(weights) for weights in "121312"] == [False, False, True, False, True, False]
    assert databases(lab)[0].stat().st_size <= 800_000

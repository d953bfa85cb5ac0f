import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pytest

from pytest_detgate.inference import cache

ALL = ["a", "b", "c"]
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
    return list((lab.path / ".pytest_cache").rglob("*.sqlite"))


def spec_in(lab, folder, conftest, predictions="fixture: detector"):
    text = (lab.path / "gate.detgate.yaml").read_text().replace(CACHED, predictions)
    text = text.replace("path: truth", "path: ../truth").replace(": images", ": ../images")
    lab.project.spec(text, f"{folder}/gate")
    lab.project.write(f"{folder}/conftest.py", conftest)


def rewrite_keeping_the_date(path, content):
    before = path.stat()
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_rerun_loads_no_model_until_the_cache_is_cleared(lab):
    assert lab.seen_by_passing_run() == ALL
    assert len(lab.log("loads")) == 1
    (lab.path / "images/a.png").touch()
    lab.project.write("config/__pycache__/net.pyc", "made by importing")
    assert lab.seen_by_passing_run() == []
    assert lab.log("loads") == []
    assert lab.seen_by_passing_run("--cache-clear") == ALL


@pytest.mark.parametrize(
    ("predictions", "arguments"),
    [("fixture: detector", []), (CACHED, ["-p", "no:cacheprovider"])],
)
def test_without_a_lasting_cache_each_run_sees_each_picture_once(lab, predictions, arguments):
    lab.spec(predictions)
    lab.spec(predictions, name="other")
    for _ in range(2):
        assert lab.seen_by_passing_run(*arguments, passed=4) == ALL


def test_two_specs_on_two_workers_share_one_pass(lab):
    lab.spec("fixture: detector")
    lab.spec("fixture: detector", name="other")
    lab.project.run("-n2", "--dist=loadfile").assert_outcomes(passed=4)
    assert lab.log("seen") == ALL
    assert len(lab.log("loads")) == 1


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
    assert lab.seen_by_passing_run() == []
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


def test_only_changed_and_new_pictures_are_run_again(lab):
    lab.seen_by_passing_run()
    lab.picture("b.png", np.ones((40, 60), np.uint8))
    lab.cars("d")
    assert lab.seen_by_passing_run() == ["b", "d"]


def test_a_picture_that_changes_during_the_run_is_an_error(lab):
    def detector(path):
        lab.picture("c.png", np.ones((40, 60), np.uint8))
        return []

    assert "images/c.png: this picture changed during the run" in lab.error(detector=detector)


def test_fixtures_of_one_name_in_two_folders_are_two_models(lab):
    text = (lab.path / "gate.detgate.yaml").read_text().replace(CACHED, "fixture: detector")
    lab.project.spec(text)
    nested = text.replace("path: truth", "path: ../truth").replace(": images", ": ../images")
    lab.project.spec(nested, "night/gate")
    lab.project.write(
        "night/conftest.py",
        """
        import pytest

        @pytest.fixture
        def detector():
            return lambda path: [[0, 0, 5, 5, 0.9, "car"]]
        """,
    )
    lab.project.run().assert_outcomes(passed=2, failed=2)


def test_a_shared_fixture_is_built_from_each_folders_own_weights(lab):
    lab.conftest("""
        @pytest.fixture(scope="session")
        def detector(copies):
            return lambda path: find(path) * copies
    """)
    for folder, copies in {"day": 1, "night": 2}.items():
        fixture = f"import pytest\n@pytest.fixture(scope='session')\ndef copies(): return {copies}"
        spec_in(lab, folder, fixture)
    result = lab.project.run("day", "night")
    result.stdout.re_match_lines(["(FAILED|ERROR) night/gate.detgate.yaml::all::max_false_pos"])


FETCHING = """
    def fetch(request, name, default=1):
        try:
            return request.getfixturevalue(name)
        except pytest.FixtureLookupError:
            return default

    @pytest.fixture(scope="session")
    def net(copies):
        return copies

    @pytest.fixture(scope="%s")
    def detector(request):
        copies = fetch(request, "%s")
        return lambda path: find(path) * copies
"""
COPIES = "import pytest\n@pytest.fixture(scope='session')\ndef copies(): return %d"


@pytest.mark.parametrize(
    ("scope", "name", "by_day", "outcome"),
    [
        ("session", "copies", COPIES % 1, "ERROR"),
        ("session", "copies", "", "ERROR"),
        ("session", "net", COPIES % 1, "ERROR"),
        ("module", "net", COPIES % 1, "ERROR"),
        ("module", "copies", COPIES % 1, "FAILED"),
    ],
    ids=["overridden", "by default", "through another", "only the other is shared", "not shared"],
)
def test_a_fixture_that_fetches_its_weights_never_serves_another_folder(
    lab, scope, name, by_day, outcome
):
    lab.conftest(FETCHING % (scope, name))
    spec_in(lab, "day", by_day)
    spec_in(lab, "night", COPIES % 2)
    result = lab.project.run("day", "night")
    result.stdout.re_match_lines([f"{outcome} night/gate.detgate.yaml::all::max_false_pos"])
    assert result.parseoutcomes()["passed"] >= 2


def test_a_model_that_a_test_built_from_its_own_weights_serves_no_gate(lab):
    lab.conftest(FETCHING % ("session", "copies"))
    spec_in(lab, "night", COPIES % 2)
    lab.project.write("early_test.py", COPIES % 1 + "\ndef test(detector): assert detector")
    result = lab.project.run("early_test.py", "night")
    result.assert_outcomes(passed=1, errors=2)
    result.stdout.fnmatch_lines(["*'detector' was built for early_test.py, where 'copies' is*"])


def test_the_cache_of_a_fixture_that_fetches_its_weights_is_each_folders_own(lab):
    lab.conftest(FETCHING % ("session", "copies"))
    for folder, copies in {"day": 1, "night": 2}.items():
        spec_in(lab, folder, COPIES % copies, "fixture: detector, depends_on: ../weights.bin")
    lab.project.run("day").assert_outcomes(passed=2)
    lab.project.run("night").assert_outcomes(passed=1, failed=1)


def test_a_shared_fixture_may_fetch_what_no_folder_overrides(lab):
    lab.conftest(FETCHING % ("session", "batch_size"))
    for folder, copies in {"day": 1, "night": 2}.items():
        spec_in(lab, folder, COPIES % copies)
    lab.project.run("day", "night").assert_outcomes(passed=4)


def test_fixtures_from_one_factory_are_two_models(lab):
    lab.project.pytester.syspathinsert()
    lab.project.write(
        "factory.py",
        """
        import pytest

        def finding_at(x):
            @pytest.fixture
            def detector():
                return lambda path: [[x, 10, x + 20, 20, 0.9, "car"]]

            return detector
        """,
    )
    for folder, x in {"day": 10, "night": 35}.items():
        spec_in(lab, folder, f"import factory\ndetector = factory.finding_at({x})")
    lab.project.run("day", "night").assert_outcomes(passed=2, failed=2)


@pytest.mark.parametrize("in_each_folder", [True, False])
def test_an_autouse_fixture_may_choose_the_model(lab, in_each_folder):
    choose = """
        @pytest.fixture(autouse=True)
        def choose(monkeypatch%s):
            monkeypatch.setenv("TIME", %s)
    """
    detector = """
        @pytest.fixture
        def detector():
            return lambda path: find(path) * (1 if os.environ["TIME"] == "day" else 2)
    """
    by_request = choose % (", request", "request.path.parent.name")
    lab.conftest(detector if in_each_folder else detector + by_request)
    for folder in ("day", "night"):
        own = "\n        import pytest" + choose % ("", repr(folder))
        spec_in(lab, folder, own if in_each_folder else "")
    lab.project.run("day", "night").assert_outcomes(passed=3, failed=1)


@pytest.mark.parametrize("arguments", [[], ["-n2", "--dist=loadfile"]])
def test_specs_that_list_other_files_share_one_pass_but_not_one_cache(lab, arguments):
    lab.spec("fixture: detector, depends_on: weights.bin", name="fewer")
    lab.spec("fixture: detector", name="none")
    assert lab.seen_by_passing_run(*arguments, passed=6) == ALL
    assert lab.seen_by_passing_run("gate.detgate.yaml") == []
    assert lab.seen_by_passing_run("fewer.detgate.yaml") == []
    lab.project.write("config/net/depth.txt", "2")
    assert lab.seen_by_passing_run("fewer.detgate.yaml", "gate.detgate.yaml", passed=4) == ALL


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
    assert lab.seen_by_passing_run("gate.detgate.yaml") == []


def test_a_date_in_the_future_does_not_turn_the_cache_off(lab):
    os.utime(lab.path / "weights.bin", (time.time() + 3600,) * 2)
    assert [lab.seen_by_passing_run() for _ in range(2)] == [ALL, []]


def test_a_failure_is_tried_once_and_the_next_run_resumes(lab):
    lab.spec(CACHED, name="other")
    trap = lab.project.write("fail-on-b")
    result = lab.project.run()
    result.assert_outcomes(errors=4)
    result.stdout.fnmatch_lines(["images/b.png: *RuntimeError: out of memory"])
    assert lab.log("seen") == ["a", "b"]
    trap.unlink()
    assert lab.seen_by_passing_run(passed=4) == ["b", "c"]


def test_a_failure_spares_a_spec_without_that_picture(lab):
    lab.project.write("some.txt", "a\nc\n")
    text = (lab.path / "gate.detgate.yaml").read_text()
    lab.project.spec(text.replace("images: images", "images: images, list: some.txt"), "other")
    lab.project.write("fail-on-b")
    lab.project.run().assert_outcomes(errors=2, passed=2)
    assert lab.log("seen") == ALL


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
    assert set(lab.log("seen")) == {"c"}
    assert lab.seen_by_passing_run() == []


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content.replace(np.float64(30).tobytes(), np.float64(59).tobytes()),
        lambda content: content[: len(content) // 2],
        lambda content: b"not a database" * 100,
        lambda content: content.replace(b"checksum INTEGER,", b"\xff" * 17),
        lambda content: b"",
    ],
)
def test_a_damaged_cache_is_recomputed_and_mended(lab, damage):
    lab.seen_by_passing_run()
    [database] = databases(lab)
    database.write_bytes(damage(database.read_bytes()))
    assert lab.seen_by_passing_run() == ALL
    assert lab.seen_by_passing_run() == []


def test_only_the_damaged_entry_is_recomputed(lab):
    lab.seen_by_passing_run()
    with closing(sqlite3.connect(databases(lab)[0])) as database, database:
        database.execute("UPDATE entries SET value = x'00' WHERE rowid = 3")
    assert lab.seen_by_passing_run() == ["b"]


def test_a_cache_that_cannot_be_opened_costs_only_time(lab):
    lab.seen_by_passing_run()
    [database] = databases(lab)
    database.unlink()
    database.mkdir()
    lab.spec(CACHED, name="other")
    assert lab.seen_by_passing_run(passed=4) == ALL


def test_the_models_used_longest_ago_are_dropped(lab, monkeypatch):
    def seen_with(weights):
        lab.project.write("weights.bin", weights)
        return lab.seen_by_passing_run()

    monkeypatch.setattr(cache, "MOST_MODELS", 2)
    assert [seen_with(weights) for weights in "121312"] == [ALL, ALL, [], ALL, [], ALL]
    assert len(databases(lab)) == 2


def test_a_full_cache_keeps_only_what_the_run_uses(lab, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 1)
    lab.seen_by_passing_run()
    lab.project.write("weights.bin", "2")
    for shade in (1, 2, 1):
        lab.picture("a.png", np.full((40, 60), shade, np.uint8))
        assert "a" in lab.seen_by_passing_run()
    assert lab.seen_by_passing_run() == []
    assert len(databases(lab)) == 1

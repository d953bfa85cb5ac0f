"""`--detgate-update`, and that nothing that goes wrong harms the old file."""

import errno
import itertools
import json
import os
import stat

import pytest

from tests.baseline.scenes import (
    HIT,
    STORED,
    STRAY,
    TRUTH,
    finds,
    frames,
    one_truth_each,
    release,
)

IMAGES = frames(4)
GATES = """
gates:
  - {max_misses: 1}
  - {max_new_misses: 0, max_misses_increase: 0}
"""
posix_only = pytest.mark.skipif(os.name != "posix", reason="uses POSIX files and limits")


class Release:
    """A stored baseline, and a candidate that misses one more but meets the absolute gate."""

    def __init__(self, project):
        self.file = release(project, one_truth_each(IMAGES), finds(IMAGES), GATES)
        self.old = self.file.read_bytes()
        project.tables("predictions", {"f001": []})

    @property
    def is_untouched(self):
        return self.file.read_bytes() == self.old

    @property
    def is_updated(self):
        images = json.loads(self.file.read_bytes())["images"]
        return [len(image["detections"]) for image in images] == [1, 0, 1, 1]

    @property
    def litter(self):
        return [path for path in self.file.parent.glob(f"*{STORED}*") if path != self.file]


@pytest.fixture
def released(project):
    return Release(project)


def test_a_plain_run_never_writes(project, released):
    project.run().assert_outcomes(passed=1, failed=2)
    assert released.is_untouched


def test_an_update_passes_and_shows_what_it_accepted(project, released):
    result = project.run("--detgate-update")
    result.assert_outcomes(passed=3)
    assert result.ret == 0
    result.stdout.fnmatch_lines([f"*{STORED} was written*", "*max_new_misses*accepted*"])
    result.stdout.fnmatch_lines(["*0 -> 1 (+1)*"])
    assert released.is_updated
    assert not released.litter
    project.run().assert_outcomes(passed=3)


def test_the_first_update_needs_no_baseline(project, released):
    released.file.unlink()
    project.run("--detgate-update").assert_outcomes(passed=3)
    assert released.is_updated


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_the_same_model_leaves_the_file_alone(project, released, line_end):
    project.tables("predictions", finds(IMAGES))
    released.file.write_bytes(released.old.replace(b"\n", line_end))
    os.utime(released.file, (1, 1))
    assert project.evaluate(update=True).update == "unchanged"
    assert released.file.stat().st_mtime == 1


@pytest.mark.parametrize(
    "rows", [[], ["UAV nan 1 1 2 2"], ["kite 0.9 1 1 2 2"]], ids=["breach", "bad row", "bad label"]
)
@pytest.mark.parametrize("selection", [(), ("-k", "new_misses")], ids=["all", "deselected"])
def test_a_failed_absolute_gate_or_an_error_refuses_it(project, released, rows, selection):
    project.tables("predictions", {"f002": rows})
    result = project.run("--detgate-update", *selection)
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["*was not updated*"])
    assert released.is_untouched
    assert not released.litter


def test_a_refusal_fails_the_run_even_if_the_selected_gates_pass(project, released):
    project.scene({}, {"f001": [HIT, STRAY]}, GATES + "  - {max_false_positives: 0}")
    result = project.run("--detgate-update", "-k", "new_misses")
    result.assert_outcomes(passed=1, deselected=3)
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    assert released.is_untouched


def test_a_model_with_no_detections_is_never_stored(project):
    project.scene({"a": [TRUTH]}, {"a": []}, "gates: [{max_misses_increase: 0}]")
    assert project.evaluate(update=True).update == "refused"
    assert not (project.path / STORED).exists()


def test_an_export_that_lacks_a_gated_slice_is_not_stored_as_having_seen_it(project):
    rest = "slices: {night: {images: n*}}\ngates: [{slice: night, max_new_misses: 0}]"
    project.scene(one_truth_each(["d", "n"]), finds(["d"]), rest)
    assert project.evaluate(update=True).update == "refused"


def test_an_expected_breach_does_not_refuse_it(project, released):
    project.scene({}, {}, GATES + "  - {min_recall: 100%, xfail: a known weakness}")
    project.run("--detgate-update").assert_outcomes(passed=3, xfailed=1)
    assert released.is_updated


def test_a_spec_with_a_live_baseline_stores_nothing(project):
    project.scene(one_truth_each(IMAGES), finds(IMAGES, ["f001"]), GATES, baseline=finds(IMAGES))
    project.run("--detgate-update").assert_outcomes(passed=1, failed=2)
    assert not (project.path / STORED).exists()


def test_an_update_mends_a_damaged_file(project, released):
    released.file.write_bytes(released.old[:200])
    assert project.evaluate(update=True).passed
    assert released.is_updated


@pytest.mark.parametrize("newer", ['{\n  "version": 3,\n  "cut', '{"a": 1, "version": 3}'])
def test_a_file_from_a_later_release_is_not_overwritten(project, released, newer):
    released.file.write_text(newer)
    result = project.run("--detgate-update")
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["*version 3*Upgrade*"])
    assert released.file.read_text() == newer


@pytest.mark.parametrize(
    "partial",
    [("-k", "max_new_misses"), ("--lf",), ("-x",), ("gate.detgate.yaml::all::max_misses",)],
    ids=" ".join,
)
def test_a_partial_run_writes_the_whole_baseline(project, released, partial):
    project.run()
    assert project.run("--detgate-update", *partial).ret == 0
    assert released.is_updated


@pytest.mark.parametrize("dry", [("--collect-only",), ("--setup-plan",), ("-k", "nothing")])
def test_a_run_that_reaches_no_gate_writes_nothing(project, released, dry):
    project.run("--detgate-update", *dry)
    assert released.is_untouched


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_a_full_disk_is_an_error_that_loses_nothing(project, released, monkeypatch, step):
    def no_space(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, step, no_space)
        result = project.evaluate(update=True)
    assert result.update == "refused"
    assert not result.passed
    assert os.strerror(errno.ENOSPC) in result.gates[-1].message
    assert released.is_untouched
    assert not released.litter


@posix_only
def test_a_write_that_the_system_stops_halfway_loses_nothing(project, released):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        result = project.evaluate(update=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.update == "refused"
    assert released.is_untouched
    assert not released.litter


def test_an_interrupted_update_loses_nothing(project, released, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        project.evaluate(update=True)
    assert released.is_untouched
    assert not released.litter


def test_a_killed_update_loses_nothing_and_does_not_hinder_the_next(project, released):
    project.write("conftest.py", "import os\nos.fsync = lambda _: os._exit(137)\n")
    assert project.pytester.runpytest_subprocess("--detgate-update").ret == 137
    assert released.is_untouched
    project.evaluate(update=True)
    assert released.is_updated


def test_an_update_beside_another_leaves_one_whole_file(project, released, monkeypatch):
    project.tables("other", {image: [HIT, STRAY] for image in IMAGES})
    fsync, others = os.fsync, []

    def run_the_other_update_meanwhile(descriptor):
        monkeypatch.setattr(os, "fsync", fsync)
        assert released.is_untouched
        others.append(project.evaluate(update=True, predictions=project.path / "other").update)
        assert json.loads(released.file.read_bytes())["counts"][0]["false_positives"] == 4

    monkeypatch.setattr(os, "fsync", run_the_other_update_meanwhile)
    assert [project.evaluate(update=True).update, *others] == ["written", "written"]
    assert released.is_updated
    assert not released.litter


@posix_only
def test_permissions_and_links_are_kept(project, released):
    target = released.file.rename(project.path / "shared.json")
    released.file.symlink_to(target)
    target.chmod(0o640)
    project.evaluate(update=True)
    assert released.is_updated
    assert released.file.is_symlink()
    assert stat.S_IMODE(target.stat().st_mode) == 0o640


@posix_only
def test_a_new_file_is_as_readable_as_any_other(project, released):
    assert released.file.stat().st_mode == project.write("plain.txt").stat().st_mode


def test_a_folder_in_its_place_is_an_error(project, released):
    released.file.unlink()
    released.file.mkdir()
    result = project.evaluate(update=True)
    assert (result.update, result.passed) == ("refused", False)


def test_a_refused_update_has_not_passed_although_every_gate_has(project):
    release(project, one_truth_each(IMAGES), finds(IMAGES), "gates: [{max_new_misses: 0}]")
    project.write("gate.detgate.yml", (project.path / "gate.detgate.yaml").read_text())
    result = project.evaluate(update=True)
    assert (result.gates[0].outcome, result.update, result.passed) == ("passed", "refused", False)


def test_a_refused_first_update_tells_the_cause(project):
    gates = "gates: [{max_misses_increase: 0, significance: 0.05}]"
    project.scene(one_truth_each("ab"), finds("ab"), gates)
    result = project.evaluate(update=True)
    assert result.update == "refused"
    assert "needs at least 5" in result.gates[0].message


def test_an_update_on_a_larger_set_says_that_it_compared_nothing(project, released):
    project.tables("truth", {"sky": []})
    result = project.evaluate(update=True)
    assert result.passed
    assert "could not be compared with the old one" in " ".join(result.notes)
    assert "--detgate-update" not in " ".join(result.notes)


@pytest.mark.parametrize("old", ["weak", "damaged", "on a larger set"])
def test_a_successful_update_does_not_advise_an_update(project, old):
    images = frames(30)
    but, gates = images[2:] if old == "weak" else (), "gates: [{max_new_misses: 0}]"
    stored = release(project, one_truth_each(images), finds(images, but), gates)
    project.tables("predictions", finds(images))
    if old == "damaged":
        stored.write_bytes(stored.read_bytes()[:-50])
    if old == "on a larger set":
        for folder, image in itertools.product(("truth", "predictions"), images[10:]):
            (project.path / folder / f"{image}.txt").unlink()
    result = project.run("--detgate-update")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*was written*"])
    result.stdout.no_fnmatch_line("*pytest --detgate-update*")

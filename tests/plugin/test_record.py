"""Every report says what was judged, and what was not."""

import json
import re
import shutil
import subprocess
from datetime import datetime, timezone

import lxml.html
import pytest

FAILING = "gate.detgate.yaml::car::small-max_miss_rate"
REPORTS = [f"--detgate-{kind}=out.{kind}" for kind in ("json", "html", "markdown")]


def reports(project, *arguments):
    """The run, the text of the terminal, the Markdown and the HTML, and the JSON."""
    result = project.run("-rN", *REPORTS, *arguments)
    markdown, html, data = (
        (project.path / f"out.{kind}").read_text("utf-8") for kind in ("markdown", "html", "json")
    )
    page = lxml.html.fromstring(html).body.text_content()
    return result, (result.stdout.str(), markdown, page), json.loads(data)


def headlines(project):
    markdown = (project.path / "out.markdown").read_text("utf-8").splitlines()[0]
    page = lxml.html.fromstring((project.path / "out.html").read_text("utf-8"))
    return {markdown.partition("detgate: ")[2], page.find(".//h1").text_content().strip()}


def test_every_report_names_the_models_and_the_set(project, workers):
    truths = {"a": ["car 0 0 9 9"], "b": []}
    detections = {"a": ["car 0.9 0 0 9 9", "car 0.1 20 0 29 9"]}
    rest = "gates: [{max_new_misses: 0}]\naccept: {gaps: fog hides all}"
    project.scene(truths, detections, rest, baseline={"a": ["car 0.8 0 0 9 9"]})
    result, texts, data = reports(project, *workers)
    result.assert_outcomes(passed=1)
    (spec,) = data["specs"]
    new, old = (
        f"hash {m['digest']}" if m["digest"] else "no hash" for m in spec["record"]["models"]
    )
    for text in texts:
        counts = "min_score 0.25; 1 detection, 1 image with no output"
        assert f"predictions, {new}, {counts}; dropped: 1 below min_score" in text
        assert f"baseline, {old}, {counts}" in text
        assert f"fingerprint {spec['fingerprint']}; 2 images, 1 truth" in text
        assert '"fog hides all"; not raised' in text
        assert f"Run at {data['time'][:10]} {data['time'][11:19]} UTC" in text
        assert "did not run" not in text
    assert (data["status"], data["deselected"], headlines(project)) == ("passed", [], {"Passed"})


def test_a_model_that_is_run_shows_its_hash_and_what_came_from_the_cache(project, workers):
    from PIL import Image

    names = [f"{number:02}" for number in range(20)]
    for name in names:
        Image.new("L", (20, 20)).save(project.write(f"images/{name}.png"))
    spec = project.scene(dict.fromkeys(names, ("car 0 0 9 9",)), {}, "gates: [{max_misses: 0}]")
    model = "predictions: {fixture: model, images: images, depends_on: [w.pt]}"
    spec.write_text(re.sub("predictions: .*", model, spec.read_text()))
    project.write("w.pt", "weights")
    answer = "lambda path: [[0, 0, 9, 9, 0.9, 'car']]"
    project.write("conftest.py", f"import pytest\n@pytest.fixture\ndef model(): return {answer}")
    for cached in (0, 19):
        line = rf"fixture model \(w.pt\), hash \w{{12}}, .*, {cached} of 20 results from the cache"
        assert all(re.search(line, text) for text in reports(project, *workers)[1])


def test_the_time_is_in_utc(road, monkeypatch):
    monkeypatch.setenv("TZ", "XXX-9")
    before = datetime.now(timezone.utc).replace(microsecond=0)
    road.pytester.runpytest_subprocess(REPORTS[0])
    time = json.loads((road.path / "out.json").read_text())["time"]
    assert before <= datetime.strptime(time, "%Y-%m-%dT%H:%M:%S%z") <= datetime.now(timezone.utc)


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_commit_is_shown_where_there_is_one(road, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(road.path.parent))
    assert reports(road)[2]["commit"] is None
    git = ["git", "-C", road.path, "-c", "user.name=a", "-c", "user.email=a@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    assert reports(road)[2]["commit"] is None
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "First"], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    _, texts, data = reports(road)
    assert data["commit"] == commit
    assert all(f"UTC, git commit {commit[:12]}" in text for text in texts)
    assert data["has_uncommitted_changes"] is False
    assert not any("uncommitted" in text for text in texts)
    subprocess.run([*git, "add", "gate.detgate.yaml"], check=True)
    _, texts, data = reports(road)
    assert data["has_uncommitted_changes"] is True
    assert all(f"{commit[:12]} with uncommitted changes" in text for text in texts)
    monkeypatch.setenv("PATH", "")
    assert reports(road)[2]["commit"] is None


def test_a_run_without_specs_does_not_start_git(project, monkeypatch):
    started = []
    monkeypatch.setattr(subprocess, "run", lambda *arguments, **_: started.append(arguments))
    project.write("test_other.py", "def test_other(): assert 1 + 1")
    result, _, data = reports(project)
    assert (result.ret, started, data["status"]) == (0, [], "unchecked")


def test_a_reason_stays_text(road):
    spec = road.path / "gate.detgate.yaml"
    reason = "<b>x</b> `@me` \x1b[2J\n::error::x ##[error]y"
    spec.write_text(f"{spec.read_text()}accept: {{leak: {json.dumps(reason)}}}\n")
    _, (terminal, markdown, page), data = reports(road, "--color=no")
    assert data["specs"][0]["accept"] == {"leak": reason}
    assert all(r"<b>x</b> `@me` \x1b[2J\n::error" in text for text in (terminal, markdown, page))
    assert "##[" not in terminal + markdown
    assert '- accept leak: `` "<b>' in markdown


@pytest.mark.parametrize(
    "selection",
    [
        ["-k", "not small"],
        ["-m", "nightly"],
        ["--deselect", FAILING],
        ["gate.detgate.yaml::car::max_false_positives"],
        ["gate.detgate.yaml::traffic_light"],
    ],
)
def test_a_selection_is_not_a_plain_pass(road, workers, selection):
    result, texts, data = reports(road, *workers, *selection)
    (spec,) = data["specs"]
    assert (result.ret, data["status"]) == (0, "partial")
    assert (data["deselected"][0], data["deselected"]) == (FAILING, spec["deselected"])
    assert len(spec["gates"]) + len(spec["deselected"]) == 5
    assert headlines(road) == {"Only part was checked"}
    assert "detgate: only part was checked" in texts[0]
    assert all("of 5 gates did not run: car::small-max_miss_rate" in text for text in texts)


@pytest.fixture
def day_and_night(project):
    day = project.scene({"a": ["a 0 0 9 9"]}, {"a": ["a 1 0 0 9 9"]}, "gates: [{max_misses: 0}]")
    project.spec(day.read_text().replace("max_misses: 0", "min_true_positives: 2"), "night")
    return project


def test_a_spec_that_is_wholly_deselected_is_named(day_and_night, workers):
    result, texts, data = reports(day_and_night, *workers, "--deselect", "night.detgate.yaml")
    assert (result.ret, headlines(day_and_night)) == (0, {"Only part was checked"})
    assert all("night.detgate.yaml: the whole spec did not run (1 gate)" in text for text in texts)
    assert data["deselected"] == ["night.detgate.yaml::all::min_true_positives"]
    assert [spec["path"] for spec in data["specs"]] == ["gate.detgate.yaml"]


def test_a_spec_that_last_failed_passes_over_is_named(day_and_night, workers):
    day_and_night.run().assert_outcomes(passed=1, failed=1)
    _, texts, data = reports(day_and_night, *workers, "--lf")
    assert data["status"] == "failed"
    assert all("gate.detgate.yaml: the whole spec did not run" in text for text in texts)


def test_a_spec_outside_the_given_paths_is_not_part_of_the_run(day_and_night, workers):
    assert reports(day_and_night, *workers, "gate.detgate.yaml")[2]["status"] == "passed"


def test_a_run_with_every_gate_deselected_says_so(road, workers):
    road.write("test_other.py", "def test_other(): assert 1 + 1")
    result = road.run(*workers, "-m", "not detgate")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["*detgate: nothing was checked*", "*did not run (5 gates)"])

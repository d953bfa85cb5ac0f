"""What a run prints and writes."""

import json
import os
import shutil
import sys
from xml.etree import ElementTree

import pytest

from tests.formats.test_yolo import image_file


def test_a_failure_and_the_summary(road):
    road.run().stdout.fnmatch_lines(
        [
            "*_ car::small-max_miss_rate _*",
            "miss rate 100.0% (1 of 1) is over the limit of 8% (0 allowed)",
            "gate.detgate.yaml:7  score >= 0.25, IoU >= 0.5, small: longer side <= 10 px",
            "",
            "missed (1)",
            "  a  6x6 at 50,0  low score  0.20",
            "",
            "A min_score of 0.20 or less passes every car gate. 95% interval*",
            "*- detgate: gate.detgate.yaml -*",
            "predictions  predictions, *, min_score 0.25; 2 detections, 1 image with no output; *",
            "set          fingerprint *; 2 images, 3 truths",
            "2 images, score >= 0.25, IoU >= 0.5, small: longer side <= 10 px",
            "class          size   truths  misses  miss rate  false positives  precision",
            "car            small       1       1     100.0%                0          -",
            "car            large       1       0       0.0%                0     100.0%",
            "traffic light  small       0       0          -                0          -",
            "traffic light  large       1       0       0.0%                0     100.0%",
            "mean miss rate 33.3%, total false positives 0",
            "Run at * UTC*",
        ],
        consecutive=True,
    )


def test_lists_are_cut_at_ten_unless_verbose(project):
    truths = {f"frame{number:02}": ["uav 0 0 9 9"] for number in range(31)}
    project.scene(truths, {"frame30": ["uav 1 0 0 9 9"]}, "gates: [{max_misses: 0}]")
    cut = project.run("-rN").stdout.str()
    assert cut.count("9x9 at 0,0") == 10
    assert "and 20 more (-v shows more). In all: not detected 30" in cut
    assert project.run("-rN", "-v").stdout.str().count("9x9 at 0,0") == 30


def test_json_and_junit(road, workers):
    road.run(*workers, "--detgate-json=new/out.json", "--junitxml=out.xml")
    report = json.loads((road.path / "new/out.json").read_text())
    (spec,) = report["specs"]
    assert (report["version"], spec["path"]) == (1, "gate.detgate.yaml")
    assert spec["fingerprint"] == road.evaluate().fingerprint
    assert [(gate["outcome"], gate["value"], gate["limit"]) for gate in spec["gates"]] == [
        ("failed", 1, 0.08),
        ("passed", 0, 0.08),
        ("passed", 0, 0),
        ("skipped", None, 0.08),
        ("passed", 0, 0.08),
    ]
    assert spec["gates"][0]["id"] == "gate.detgate.yaml::car::small-max_miss_rate"
    failed = ElementTree.parse(road.path / "out.xml").find(".//testcase[failure]")
    properties = {entry.get("name"): entry.get("value") for entry in failed.iter("property")}
    assert properties == {"value": "1.0", "limit": "0.08"}


def test_other_predictions_are_relative_to_the_working_directory(road, monkeypatch):
    shutil.copytree(road.path / "predictions", road.path / "runs/new")
    road.write("runs/new/a.txt", (road.path / "runs/new/a.txt").read_text().replace("0.2", "0.7"))
    spec = road.path / "gate.detgate.yaml"
    spec.write_text(spec.read_text().replace("path: predictions", "path: '${DETGATE_UNSET}'"))
    monkeypatch.chdir(road.path / "runs")
    road.run(spec, "--detgate-predictions", "new").assert_outcomes(passed=4, skipped=1)
    road.run(spec, "--detgate-predictions", "old").assert_outcomes(errors=5)


def test_other_predictions_leave_an_aliased_baseline_alone(road):
    rest = "gates: [{max_new_misses: 0}]\nbaseline: *released"
    truths = {"a": ["a 0 0 9 9", "a 20 0 29 9"]}
    spec = road.scene(truths, {"a": ["a 1 0 0 9 9", "a 1 20 0 29 9"]}, rest)
    spec.write_text(spec.read_text().replace("predictions: {", "predictions: &released {"))
    road.tables("new", {"a": ["a 1 0 0 9 9"]})
    road.run("--detgate-predictions=new").assert_outcomes(failed=1)


@pytest.mark.parametrize("path", ["truth", "gate.detgate.yaml", "truth/a.txt/o.json", "p.json"])
def test_a_report_path_that_cannot_be_right_is_refused_before_the_run(road, path):
    road.write("p.json", [{"image_id": 1, "category_id": 1, "bbox": [0, 0, 9, 9], "score": 1}])
    result = road.run(f"--detgate-json={path}")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([f"*--detgate-json*{path}*"])
    assert road.evaluate().summary


@pytest.mark.parametrize("kind", ["json", "html", "markdown"])
@pytest.mark.parametrize("name", ["gate.detgate.baseline.json", "gate.detgate.yaml"])
@pytest.mark.parametrize("link", ["symbolic", "hard", "from the input"])
def test_a_report_never_overwrites_an_input_through_a_link(project, kind, name, link):
    project.scene({"a": ["a 0 0 9 9"]}, {"a": ["a 1 0 0 9 9"]}, "gates: [{max_new_misses: 0}]")
    project.evaluate(update=True)
    kept, report = project.path / name, project.path / "report.out"
    content = kept.read_bytes()
    if link == "from the input":
        kept.symlink_to(kept.rename(report))
    else:
        (os.link if link == "hard" else os.symlink)(kept, report)
    result = project.run(f"--detgate-{kind}=report.out")
    result.stderr.fnmatch_lines([f"*--detgate-{kind} would overwrite report.out*"])
    assert kept.read_bytes() == content


def test_reports_replace_earlier_reports_but_not_each_other(road):
    options = [f"--detgate-{kind}=report.{kind}" for kind in ("json", "html", "markdown")]
    (road.path / "report.json").symlink_to("elsewhere.json")
    assert [road.run(*options).ret for _ in range(2)] == [1, 1]
    assert json.loads((road.path / "elsewhere.json").read_text())["specs"]
    result = road.run("--detgate-json=report.json", "--detgate-markdown=elsewhere.json")
    assert result.ret == pytest.ExitCode.USAGE_ERROR


def test_a_skip_is_shown_at_its_line_of_the_spec(road, workers):
    road.run("-rs", *workers).stdout.fnmatch_lines(["SKIPPED [[]1[]] gate.detgate.yaml:7: *"])


def test_names_stay_text_in_the_terminal_and_junit(project):
    names = ["::error::x", "##[error]x", "\x1b[2Jx", "a\n::stop-commands::x", "<b>&]]>"]
    images = [{"id": number, "file_name": f"{name}.png"} for number, name in enumerate(names)]
    categories = [{"id": number, "name": name} for number, name in enumerate(names)]
    boxes = [{"id": n, "image_id": n, "category_id": n, "bbox": [0, 0, 9, 9]} for n in range(5)]
    project.write("t.json", {"images": images, "categories": categories, "annotations": boxes})
    project.write("p.json", [boxes[0] | {"score": 1}])
    sources = "truth: {format: coco, path: t.json}\npredictions: {format: coco, path: p.json}"
    project.spec(
        f"{sources}\nmin_score: 0\ngates: [{{max_true_positives: 9, min_true_positives: 9}}]"
    )
    result = project.run("--junitxml=out.xml", "--color=no")
    result.assert_outcomes(passed=1, failed=1)
    output = result.stdout.str()
    assert r"\x1b[2Jx" in output
    assert "\x1b" not in output
    assert "##[" not in output
    assert not [line for line in result.outlines if line.lstrip().startswith("::")]
    assert "<b>&]]>" in ElementTree.parse(project.path / "out.xml").find(".//failure").text


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_file_name_that_is_not_utf8_is_spelt_with_escapes(project):
    name = os.fsdecode(b"caf\xe9")
    project.scene({name: ["a 0 0 9 9"]}, {name: ["a 1 50 0 59 9"]}, "gates: [{max_misses: 0}]")
    result = project.run("--detgate-json=out.json")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["  caf%E9 *9x9 at 0,0*"])


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_slow_evaluation_shows_its_steps_on_a_terminal(project, monkeypatch, capsys, is_terminal):
    monkeypatch.setattr("pytest_detgate.core.progress.DELAY_SECONDS", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    monkeypatch.delenv("CI", raising=False)
    rest = "gates: [{max_misses: 0}]"
    project.scene({"a": ["uav 0 0 10 10"]}, {"a": ["uav 0.9 0 0 10 10"]}, rest)
    assert project.evaluate().passed
    assert ("1/5 steps" in capsys.readouterr().err) == is_terminal


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
@pytest.mark.parametrize("truth", ["path: data.yaml", "path: labels, images: images"])
def test_a_file_name_that_is_not_utf8_is_reported(project, workers, truth):
    name = os.fsdecode(b"caf\xe9")
    project.write(f"images/{name}.jpg", image_file((50, 50)))
    project.write(f"labels/{name}.txt", "0 0.5 0.5 0.2 0.2")
    project.write(f"out/{name}.txt", "0 0.5 0.5 0.2 0.2 0.9\n0 0.1 0.1 0.1 0.1 0.8")
    project.write("data.yaml", "val: images\nnames: [a]")
    sources = f"truth: {{format: yolo, {truth}}}\npredictions: {{format: yolo, path: out}}"
    project.spec(f"{sources}\nmin_score: 0.5\ngates: [{{max_false_positives: 0}}]")
    result = project.run(*workers, "--detgate-mistakes=all.csv", "--detgate-html=report.html")
    result.assert_outcomes(failed=1)
    assert ",caf%E9,images/caf%E9.jpg," in (project.path / "all.csv").read_text()

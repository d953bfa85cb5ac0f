"""Every mistake of a run, as a CSV table, as COCO JSON and through the API."""

import csv
import errno
import io
import json
import shutil

import pytest
from PIL import Image
from pycocotools.coco import COCO

import pytest_detgate
from pytest_detgate.core import progress
from pytest_detgate.plugin.workspace import Workspace
from pytest_detgate.reports import mistakes
from tests.conftest import SOURCE
from tests.videos import target, write

TRUTHS = {"day/a": ["UAV 0 0 10 10", "UAV 20 0 30 10", "bird 40 0 50 10"], "b": ["UAV 0 0 10 10"]}
FOUND = {"day/a": ["UAV 0.9 0 0 10 10", "UAV 0.1 20 0 30 10", "UAV 0.75 40 0 50 10.5"]}
FOUND["b"] = ["UAV 0.9 0 0 10 10"]


@pytest.fixture
def green(project):
    """A run that passes, with images on disk and a baseline that also misses the bird."""
    old = {**FOUND, "day/a": ["UAV 0.9 0 0 10 10", "UAV 0.9 20 0 30 10"]}
    spec = project.scene(TRUTHS, FOUND, "gates: [{max_misses: 9}]", old)
    spec.write_text(spec.read_text().replace("path: truth,", "path: truth, images: pictures,"))
    for name in ("day/a.JPG", "b.png"):
        Image.new("L", (64, 48)).save(project.write(f"pictures/{name}"))
    return project


def table(project):
    with (project.path / "out.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("workers", [[], ["-n2"]], ids=["serial", "xdist"])
def test_a_green_run_writes_every_mistake(green, workers):
    result = green.pytester.runpytest_subprocess("--detgate-mistakes=out.csv", *workers)
    result.assert_outcomes(passed=1)
    rows = table(green)
    assert {(row["spec"], row["image"], row["file"]) for row in rows} == {
        ("gate.detgate.yaml", "day/a", "pictures/day/a.JPG")
    }
    names = "class", "mistake", "x1", "y2", "score", "cause", "new"
    assert [tuple(row[name] for name in names) for row in rows] == [
        ("UAV", "miss", "20.0", "10.0", "", "low score", "true"),
        ("bird", "miss", "40.0", "10.0", "", "wrong class", "false"),
        ("UAV", "false_positive", "40.0", "10.5", "0.75", "wrong class", "true"),
    ]


def test_the_api_gives_the_same_table_with_real_types(green):
    green.run("--detgate-mistakes=out.csv")
    rows = green.evaluate().mistakes
    as_text = [{k: "" if v is None else str(v) for k, v in row.items()} for row in rows]
    assert [row | {"new": row["new"].lower()} for row in as_text] == table(green)
    assert [(row["score"], row["new"]) for row in rows[1:]] == [(None, False), (0.75, True)]


def test_the_coco_file_loads_in_pycocotools(green):
    green.run("--detgate-mistakes=out.json").assert_outcomes(passed=1)
    coco = COCO(str(green.path / "out.json"))
    assert list(coco.imgs.values()) == [
        {"id": 1, "file_name": "day/a.JPG", "width": 64, "height": 48}
    ]
    *misses, false = coco.loadAnns(coco.getAnnIds(imgIds=1))
    assert [coco.cats[miss["category_id"]]["name"] for miss in misses] == ["UAV", "bird"]
    assert (false["bbox"], false["area"]) == ([40, 0, 10, 10.5], 105)
    assert false["attributes"] == {
        "mistake": "false_positive",
        "spec": "gate.detgate.yaml",
        "cause": "wrong class",
        "score": 0.75,
        "new": True,
    }


def file_names(project):
    project.run("--detgate-mistakes=out.json")
    return [image["file_name"] for image in COCO(str(project.path / "out.json")).imgs.values()]


def test_specs_share_an_image_only_if_it_is_the_same_image(green):
    text = (green.path / "gate.detgate.yaml").read_text()
    green.spec(text, "same")
    assert file_names(green) == ["day/a.JPG"]
    shutil.copytree(green.path / "pictures", green.path / "infrared")
    green.spec(text.replace("pictures", "infrared"), "other")
    assert file_names(green) == ["pictures/day/a.JPG", "infrared/day/a.JPG"]


def test_images_with_no_image_get_names_that_a_labelling_tool_tells_apart(project):
    truths = {name: ["UAV 0 0 10 10"] for name in ("a.rf.1", "a.rf.2", "b")}
    spec = project.scene(truths, {"b": ["UAV 0.9 50 0 60 10"]}, "gates: [{max_misses: 9}]")
    assert file_names(project) == ["a.rf.1.jpg", "a.rf.2.jpg", "b"]
    project.tables("second", {"b": ["UAV 5 5 9 9"]})
    project.spec(spec.read_text().replace("path: truth", "path: second"), "other")
    assert file_names(project)[2:] == ["gate.detgate.yaml/b", "other.detgate.yaml/b"]


@pytest.mark.parametrize("name", ["out.csv", "out.json"])
def test_its_own_file_is_replaced_and_no_other(green, name):
    for _ in range(2):
        green.run(f"--detgate-mistakes={name}").assert_outcomes(passed=1)
    reviewed = (
        (green.path / name).read_bytes().replace(b"new", b"new,reason").replace(b"info", b"x")
    )
    green.write(name, reviewed)
    green.run(f"--detgate-mistakes={name}").stderr.fnmatch_lines(["*would overwrite out.*"])
    assert (green.path / name).read_bytes() == reviewed


def test_another_kind_of_file_is_refused(green):
    green.run("--detgate-mistakes=out.xlsx").stderr.fnmatch_lines(
        ["*out.xlsx must end in .csv or .json*"]
    )


def test_a_coco_truth_gives_the_file_names_and_nothing_is_new_without_a_baseline(project):
    images = [{"id": 1, "file_name": "a.PNG", "width": 9, "height": 9}]
    boxes = [{"id": n, "image_id": 1, "category_id": 1, "bbox": [n, 0, 1, 1]} for n in (1, 5)]
    categories = [{"id": 1, "name": "UAV"}]
    project.write("t.json", {"images": images, "annotations": boxes, "categories": categories})
    project.tables("p", {"a": ["UAV 0.9 1 0 2 1"]})
    truth = "truth: {format: coco, path: t.json}\nmin_score: 0\ngates: [{max_misses: 0}]"
    project.spec(f"{truth}\npredictions: {SOURCE % 'p'}")
    assert [(row["file"], row["new"]) for row in project.evaluate().mistakes] == [("a.PNG", None)]


def test_a_frame_has_its_video_and_number(project):
    write(project, [target("fog", "HHm")], "gates: [{max_misses: 0}]")
    (row,) = project.evaluate().mistakes
    assert (row["image"], row["video"], row["frame"]) == ("fog/000003", "fog", 3)


def test_data_that_cannot_be_read_gives_no_empty_table(green):
    green.write("truth/b.txt", "UAV 0 0 ten 10")
    with pytest.raises(pytest_detgate.DataError, match=r"b\.txt:1"):
        _ = green.evaluate().mistakes


@pytest.mark.parametrize(
    ("old", "new", "options"),
    [
        ("path: predictions", "path: nowhere", []),
        ("max_misses", "max_mises", ["--continue-on-collection-errors"]),
        ("max_misses: 9", "max_misses: 0", ["-x"]),
    ],
    ids=["unread data", "a mistake in a spec", "stopped early"],
)
def test_the_file_holds_the_mistakes_of_every_selected_spec_or_nothing(green, old, new, options):
    green.spec((green.path / "gate.detgate.yaml").read_text().replace(old, new), "first")
    result = green.run("--detgate-mistakes=out.csv", *options)
    result.stdout.fnmatch_lines(["out.csv was left empty, as not every spec was evaluated."])
    assert (green.path / "out.csv").read_bytes() == b""


def test_a_stop_in_the_last_spec_loses_no_mistake_and_no_spec_gives_no_header(green):
    text = (green.path / "gate.detgate.yaml").read_text()
    green.spec(text.replace("max_misses: 9", "max_misses: 0, max_false_positives: 9"))
    green.run("--detgate-mistakes=out.csv", "-x").assert_outcomes(failed=1)
    assert len(table(green)) == 3
    green.run("--detgate-mistakes=out.csv", "-k", "nothing")
    assert (green.path / "out.csv").read_bytes() == b""


def test_the_json_report_does_not_hold_the_table(green):
    green.run("--detgate-mistakes=out.csv", "--detgate-json=r.json")
    assert "mistake_table" not in json.loads((green.path / "r.json").read_text())["specs"][0]


@pytest.mark.parametrize("name", ["out.csv", "out.json"])
def test_the_file_is_the_same_however_many_parts_it_is_written_in(green, monkeypatch, name):
    green.run(f"--detgate-mistakes={name}")
    in_one_part = (green.path / name).read_bytes()
    monkeypatch.setattr(mistakes, "_AT_ONCE", 2)
    green.run(f"--detgate-mistakes={name}")
    assert (green.path / name).read_bytes() == in_one_part


def test_a_write_that_fails_half_way_leaves_no_part_of_the_list(green, monkeypatch):
    def until_the_disk_is_full(*_):
        yield b"spec,candidate"
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(mistakes, "_csv", until_the_disk_is_full)
    result = green.run("--detgate-mistakes=out.csv")
    result.stdout.fnmatch_lines(["*out.csv could not be written: No space left on device."])
    assert (green.path / "out.csv").read_bytes() == b""


def test_a_terminal_shows_the_progress_of_each_slow_option(green, monkeypatch):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    terminal = io.StringIO()
    monkeypatch.setattr(
        Workspace, "pytest_sessionstart", lambda self: setattr(self, "terminal", terminal)
    )
    green.run("--detgate-mistakes=out.csv", "--detgate-html=out.html", "--detgate-tune")
    for label in "Listing mistakes", "Writing mistakes", "Drawing mistakes", "Trying scores":
        assert label in terminal.getvalue()

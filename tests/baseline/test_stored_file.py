import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from pytest_detgate.baseline.read import read_stored
from pytest_detgate.core.errors import DataError
from tests.baseline.scenes import (
    BOX,
    HIT,
    STORED,
    STRAY,
    TRUTH,
    finds,
    frames,
    one_truth_each,
    only,
    release,
)

SAMPLE = Path(__file__).parent / "samples/stills-1.json"
GATE = "gates: [{max_new_misses: 0}]"
IMAGES = frames(3)


@pytest.fixture
def stored(project):
    return release(project, one_truth_each(IMAGES), finds(IMAGES), GATE)


@pytest.fixture
def sample_scene(project):
    """The labels and the model that the sample file was written from."""
    images = {"day/001": [TRUTH, "鸟 10 20 30.5 40.25"], "day/002": []}
    project.tables("truth", images | one_truth_each(["ночь/001", "ночь/002"]))
    project.write(
        "model.txt",
        f"""
        ночь/001 UAV_L 0.8 300 300 340 340
        ночь/001 UAV_S 0.1 {BOX}
        ночь/002 UAV_L 0.9 {BOX}
        day/001 UAV_S 0.8 {BOX}
        day/001 鸟 0.5 10 20 30.5 40.25
        """,
    )
    project.spec("""
        truth: {format: table, path: truth, columns: [class, x1, y1, x2, y2]}
        predictions:
          {format: table, path: model.txt, columns: [image, class, score, x1, y1, x2, y2]}
        min_score: {鸟: 0.5, UAV: 0.25}
        classes: {UAV: [UAV_S, UAV_L], 鸟: []}
        gates: [{class: UAV, max_misses_increase: 0, max_new_misses: 0, max_ap_decrease: 0}]
        """)


def test_every_release_opens_a_file_of_version_1(project, sample_scene):
    shutil.copy(SAMPLE, project.path / STORED)
    result = project.evaluate()
    assert result.passed
    assert [cell.baseline for cell in result.summary.cells] == [
        cell.candidate for cell in result.summary.cells
    ]
    misses, _, ap = result.gates
    assert misses.baseline == 1
    # Hit, false, hit, hit: the false one came first in the model's output, of the two at 0.8.
    assert ap.baseline == pytest.approx((1 + 3 / 4 + 3 / 4) / 3)


def test_an_update_writes_the_sample_with_a_score_for_each_label(project, sample_scene):
    project.evaluate(update=True)
    sample = SAMPLE.read_bytes().replace(b"\r\n", b"\n")
    expected = sample.replace(b'"UAV": 0.25', b'"UAV": 0.25, "UAV_L": 0.25, "UAV_S": 0.25')
    assert (project.path / STORED).read_bytes() == expected


def test_the_diff_shows_the_counts_and_then_only_the_images_that_changed(project, stored):
    before = stored.read_text().splitlines()
    project.tables("predictions", {"f001": [HIT, STRAY]})
    project.evaluate(update=True)
    after = stored.read_text().splitlines()
    counts, image = (new for old, new in zip(before, after, strict=True) if old != new)
    assert '"false_positives": 1' in counts
    assert '"f001"' in image


@pytest.mark.parametrize(
    ("limit", "scores"),
    [("max_misses_increase", [0.3, 0.25]), ("max_lamr_increase", [0.3, 0.1, 0.25])],
)
def test_low_scores_are_stored_only_for_a_curve(project, limit, scores):
    rows = [f"UAV {score} {BOX}" for score in (0.3, 0.1, 0.25)]
    stored = release(project, {"a": [TRUTH]}, {"a": rows}, f"gates: [{{{limit}: 0}}]")
    (image,) = json.loads(stored.read_bytes())["images"]
    assert [row[1] for row in image["detections"]] == scores


def test_a_curve_gate_added_later_does_not_use_the_cut_file(project, stored):
    project.scene({}, {}, "gates: [{max_ap_decrease: 1%}]")
    assert "--detgate-update" in project.error()


def test_a_slice_gated_later_is_not_flattered_by_an_export_that_lacked_it(project):
    release(project, one_truth_each("dn"), finds("d"), GATE)
    rest = "slices: {night: {images: n*}}\ngates: [{slice: night, max_new_misses: 0}]"
    project.scene({}, {"n": [STRAY]}, rest)
    assert project.error().startswith("gaps: stored baseline (gate.detgate.baseline.json)")
    assert "All images with truths in the slice 'night' have no detection" in project.error()


def test_the_baseline_keeps_its_own_min_score(project):
    faint = {"a": [HIT], "b": [f"UAV 0.3 {BOX}"]}
    release(project, one_truth_each("ab"), faint, GATE)
    project.scene({}, {}, f"min_score: 0.5\n{GATE}")
    gate = only(project.gates())
    assert (gate.outcome, gate.value) == ("failed", 1)


def test_the_last_digit_survives(project):
    """0.1 + 0.2 reaches this min_score, and a tidy 0.3 would not."""
    score = repr(0.1 + 0.2)
    row = f"UAV {score} 100 100 106.00000000000001 106"
    stored = release(project, {"a": [TRUTH]}, {"a": [row]}, f"min_score: {score}\n{GATE}")
    assert "106.00000000000001" in stored.read_text()
    assert project.evaluate().summary.total.baseline.true_positives == 1


def test_unscored_detections_stay_unscored(project):
    project.tables("truth", one_truth_each("ab"))
    project.tables("model", {"a": [TRUTH], "b": ["UAV 1 1 5 5"]})
    project.spec("""
        truth: {format: table, path: truth, columns: [class, x1, y1, x2, y2]}
        predictions: {format: table, path: model, columns: [class, x1, y1, x2, y2]}
        gates: [{max_new_misses: 0}]
        """)
    project.evaluate(update=True)
    assert '["UAV",null,100.0' in (project.path / STORED).read_text()
    project.scene({}, finds("ab", but="a"), f"min_score: 0.7\n{GATE}")
    assert only(project.gates()).value == 1


def test_a_normalised_baseline_serves_once_the_image_size_is_known(project):
    project.tables("labels", {"a": ["0 .5 .5 .2 .2"], "b": ["0 .5 .5 .2 .2"]})
    project.tables("model", {"a": ["0 .5 .5 .2 .2 .9"], "b": ["0 .51 .5 .2 .2 .9"]})
    spec = """
        truth: {format: yolo, path: labels%s}
        predictions: {format: yolo, path: model}
        min_score: 0.25
        gates: [{max_new_misses: 0}]
        """
    project.spec(spec % "")
    project.evaluate(update=True)
    assert json.loads((project.path / STORED).read_bytes())["units"] == "normalized"
    project.spec(spec % ", image_size: [640, 512]")
    project.tables("model", {"b": []})
    gate = only(project.gates())
    assert (gate.outcome, gate.value) == ("failed", 1)


def test_inclusive_pixels_are_not_shifted_a_second_time(project):
    project.write(
        "xml/a.xml",
        "<annotation><object><name>UAV</name><bndbox><xmin>5</xmin><ymin>5</ymin>"
        "<xmax>6</xmax><ymax>6</ymax></bndbox></object></annotation>",
    )
    project.write("results/UAV.txt", "a 0.9 5 5 6 6\n")
    project.spec("""
        truth: {format: voc, path: xml}
        predictions: {format: voc-results, path: results}
        min_score: 0.25
        match: {iou: 1}
        gates: [{max_new_misses: 0}]
        """)
    project.evaluate(update=True)
    assert project.evaluate().summary.total.baseline.true_positives == 1


@pytest.mark.parametrize(
    ("classes", "hits", "false_positives"),
    [
        ("classes: {UAV: [bird]}", 2, 0),
        ("classes: [UAV, bird]", 1, 1),
        ("classes: [UAV]\nignore_classes: [bird]", 1, 0),
    ],
)
@pytest.mark.parametrize("at_release", ["classes: {UAV: [bird]}", "ignore_classes: [bird]"])
def test_changing_the_classes_later_treats_both_models_alike(
    project, at_release, classes, hits, false_positives
):
    model = {"a": [HIT], "b": [f"bird 0.9 {BOX}"]}
    release(project, one_truth_each("ab"), model, f"{at_release}\n{GATE}")
    project.scene({}, {}, f"{classes}\n{GATE}")
    total = project.evaluate().summary.total
    assert total.baseline == total.candidate
    assert (total.baseline.true_positives, total.baseline.false_positives) == (
        hits,
        false_positives,
    )


def test_an_image_added_since_is_an_error_and_one_removed_is_not(project, stored):
    (project.path / "truth/f000.txt").unlink()
    (project.path / "predictions/f000.txt").unlink()
    assert project.evaluate().passed
    project.tables("truth", {"new": [TRUTH]})
    message = project.error()
    assert "'new'" in message
    assert "--detgate-update" in message


RESAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "byte order mark": lambda text: "\ufeff" + text,
    "sorted and indented": lambda text: json.dumps(json.loads(text), indent=1, sort_keys=True),
    "one line": lambda text: json.dumps(json.loads(text)),
    "whole numbers": lambda text: text.replace(".0,", ",").replace(".0]", "]"),
}


@pytest.mark.parametrize("resave", RESAVED.values(), ids=RESAVED)
def test_a_resaved_file_says_the_same(project, sample_scene, resave):
    text = SAMPLE.read_text("utf-8")
    (project.path / STORED).write_bytes(text.encode())
    expected = project.evaluate()
    (project.path / STORED).write_bytes(resave(text).encode())
    assert expected.passed
    assert replace(project.evaluate(), record=None) == replace(expected, record=None)


def conflicted(text):
    lines = text.splitlines(keepends=True)
    lines[3:4] = ["<<<<<<< HEAD\n", lines[3], "=======\n", lines[3], ">>>>>>> retrain\n"]
    return "".join(lines)


def with_first_row(row):
    return lambda text: text.replace('["UAV",0.8,100.0,100.0,106.0,106.0]', row, 1)


DAMAGED = {
    "empty": (lambda text: "", ":1:", "cut short"),
    "cut short": (lambda text: text[: text.index("f001") + 30], ":11:", "cut short"),
    "conflict": (conflicted, ":4:", "merge conflict"),
    "lfs": (lambda text: "version https://git-lfs.github.com/spec/v1\n", ":1:", "git lfs pull"),
    "newer": (lambda text: '{"boxes": {}, "version": 3}', "version 3", "Upgrade"),
    "newer and cut": (lambda text: '{\n  "version": 12,\n "bo', "version 12", "Upgrade"),
    "image twice": (lambda text: text.replace("f002", "f000"), ":12:", "'f000' is listed twice"),
    "no comma": (lambda text: text.replace("]]},", "]]}", 1), ":11:", "Restore it"),
    "other json": (lambda text: "[1, 2]", "not a valid baseline", "--detgate-update"),
    "no version": (lambda text: text.replace('"version": 1,', ""), "`version`", "Restore it"),
    "deep": (lambda text: '{"a":' + "[" * 1_000_000, "not a valid baseline", "Restore it"),
    "short row": (with_first_row('["UAV",0.8,1,1,2]'), ":10:", "'f000'"),
    "huge number": (with_first_row('["UAV",0.8,1,1,2,1e999]'), ":10:", "Restore it"),
    "reversed": (with_first_row('["UAV",0.8,9,9,2,2]'), ":10:", "reversed"),
    "one unscored": (with_first_row('["UAV",null,1,1,2,2]'), ":10:", "no score"),
    "unknown label": (with_first_row('["kite",0.8,1,1,2,2]'), ":10:", "'kite'"),
}


@pytest.mark.parametrize(("damage", "first", "second"), DAMAGED.values(), ids=DAMAGED)
def test_a_damaged_file_names_the_cause_and_the_remedy(project, stored, damage, first, second):
    stored.write_text(damage(stored.read_text()))
    message = project.error()
    assert STORED in message
    assert first in message
    assert second in message


def test_a_file_cut_at_any_byte_is_an_error(project):
    data = SAMPLE.read_bytes().rstrip()
    path = project.write(STORED, data)
    for length in reversed(range(len(data))):
        os.truncate(path, length)
        with pytest.raises(DataError, match="cut short"):
            read_stored(path, image_ids=[], image_sizes=lambda: np.empty((0, 2)))


def test_a_missing_baseline_stops_only_the_gates_that_need_it(project):
    project.scene({"a": [TRUTH]}, finds("a"), "gates: [{max_misses: 0, max_new_misses: 0}]")
    absolute, regression = project.evaluate().gates
    assert (absolute.outcome, regression.outcome) == ("passed", "error")
    assert "pytest --detgate-update" in regression.message
    assert not (project.path / STORED).exists()


def test_thousands_of_detections_come_back_whole(project):
    images = frames(40)
    strays = [f"UAV 0.5 {x} 300 {x + 5}.5 310" for x in range(0, 1500, 10)]
    model = {image: [HIT, *strays[number:]] for number, image in enumerate(images)}
    release(project, one_truth_each(images), model, "gates: [{max_new_false_positives: 0}]")
    result = project.evaluate()
    assert result.passed
    assert result.summary.total.baseline == result.summary.total.candidate
    assert result.summary.total.baseline.false_positives == sum(range(111, 151))


def test_ignoring_the_rest_drops_the_same_labels_from_both_models(project):
    project.tables("labels", {"a": ["0 .5 .5 .2 .2"]})
    project.tables("model", {"a": ["0 .5 .5 .2 .2 .9", "1 .1 .1 .1 .1 .9"]})
    project.spec("""
        truth: {format: yolo, path: labels, names: [UAV, bird]}
        predictions: {format: yolo, path: model}
        min_score: 0.25
        classes: [UAV]
        ignore_classes: rest
        gates: [{max_false_positives_increase: 0}]
        """)
    project.evaluate(update=True)
    assert '"bird"' in (project.path / STORED).read_text()
    gate = only(project.gates())
    assert (gate.outcome, gate.baseline) == ("passed", 0)

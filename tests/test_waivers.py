"""Waivers take one reviewed object out of the counts, for every model, and earn no other pass."""

import csv
import json
import random
from collections import Counter
from datetime import date, timedelta

import pytest

from tests.videos import false_box, target, write

HEADER = "image,class,mistake,x1,y1,x2,y2,reason,until\n"
SPAN_HEADER = "video,frames,class,mistake,x1,y1,x2,y2,reason\n"
GATES = "waivers: waivers.csv\ngates: [{max_misses: 0, max_false_positives: 0}]"
FOUND = "UAV 0.9 200 0 210 10"


def waive(project, *rows, header=HEADER):
    project.write("waivers.csv", header + "".join(f"{row}\n" for row in rows))


def waive_all(project, rows):
    waive(project, *(",".join(map(str, row)) + ",reviewed" for row in rows))


def scene(project, truths, detections, rest=GATES, baseline=None):
    """One image, with one more truth that every model finds."""
    old = None if baseline is None else {"007": [FOUND, *baseline]}
    project.scene({"007": ["UAV 200 0 210 10", *truths]}, {"007": [FOUND, *detections]}, rest, old)


def left(project):
    return [(row["mistake"], row["x1"]) for row in project.evaluate().mistakes]


def test_a_miss_waiver_covers_the_truth_nearest_its_centre(project):
    scene(project, ["UAV 0 0 10 10", "UAV 12 0 22 10", "bird 11 0 21 10"], [])
    waive(project, "007,UAV,miss,2,0,30,10,a cloud")
    assert left(project) == [("miss", 0), ("miss", 11)]


def test_a_false_positive_waiver_covers_the_best_scored_in_its_box(project):
    scene(project, [], ["UAV 0.5 10 0 20 10", "UAV 0.8 0 0 9 9", "UAV 0.9 50 0 60 10"])
    waive(project, "007,UAV,false_positive,0,0,30,10,not labelled")
    assert left(project) == [("false_positive", 10), ("false_positive", 50)]


@pytest.mark.parametrize("protocol", ["size-split", "voc", "coco", "caltech"])
def test_a_waived_truth_forgives_no_duplicate_and_frees_no_detection(project, protocol):
    truths = ["UAV 0 0 10 10", "UAV 50 0 60 10", "UAV 52 0 62 10"]
    found = ["UAV 0.9 0 0 10 10", "UAV 0.8 1 0 10 10", "UAV 0.9 50 0 60 10"]
    scene(project, truths, found, f"match: {{protocol: {protocol}}}\n{GATES}")
    waive(project, "007,UAV,miss,0,0,10,10,a cloud", "007,UAV,miss,50,0,60,10,a cloud")
    assert left(project) == [("miss", 52), ("false_positive", 1)]
    assert [row["cause"] for row in project.evaluate().mistakes] == ["taken", "duplicate"]
    project.run().stdout.fnmatch_lines(["*went to 10x10 at 50,0", "*already found with 0.90"])


@pytest.mark.parametrize("protocol", ["size-split", "voc", "coco", "caltech"])
def test_a_truth_that_is_labelled_twice_can_be_waived(project, protocol):
    rest = f"match: {{protocol: {protocol}}}\n{GATES}"
    scene(project, ["UAV 0 0 10 10"] * 2, ["UAV 0.9 0 0 10 10"], rest)
    waive(project, "007,UAV,miss,0,0,10,10,labelled twice")
    assert project.counts()["total"] == (2, 0, 0)


def test_a_row_that_is_pasted_twice_covers_no_neighbour(project):
    scene(project, ["UAV 0 0 20 20", "UAV 5 5 9 9"], ["UAV 0.9 50 0 70 20", "UAV 0.8 55 5 59 9"])
    waive(project, *["007,UAV,miss,0,0,20,20,a cloud", "007,UAV,false positive,50,0,70,20,ok"] * 2)
    assert left(project) == [("miss", 5), ("false_positive", 55)]


def test_a_waiver_for_an_image_in_another_folder_is_an_error(project):
    project.scene({"night/1": ["UAV 0 0 10 10", "UAV 200 0 210 10"]}, {"night/1": [FOUND]}, GATES)
    waive(project, "day/1,UAV,miss,0,0,10,10,a cloud")
    assert "`image` 'day/1' is not an image of the set" in project.error()
    waive(project, "images\\night\\1.jpg,UAV,miss,0,0,10,10,a cloud")
    assert project.evaluate().passed


def test_a_part_of_the_set_passes_over_the_waivers_of_the_rest(project):
    truths = {name: ["UAV 0 0 10 10", "UAV 200 0 210 10"] for name in ("1", "day/1")}
    spec = project.scene(truths, dict.fromkeys(truths, (FOUND,)), GATES)
    spec.write_text(spec.read_text().replace("path: truth,", "path: truth, list: part.txt,"))
    project.write("part.txt", "1\n")
    waive(project, "day/1,UAV,miss,0,0,10,10,a cloud")
    result = project.evaluate()
    assert (len(result.mistakes), result.record.waivers.waivers) == (1, 0)
    assert "waivers.csv: skipped 1 waiver for images that are outside the set." in result.notes


def test_a_counted_truth_is_waived_before_a_copy_that_is_not_counted(project):
    spec = project.scene({}, {"007": [FOUND]}, GATES)
    project.tables("truth", {"007": ["UAV 0 0 9 9 1", "UAV 0 0 9 9 0", "UAV 200 0 210 10 0"]})
    spec.write_text(spec.read_text().replace("y2]", "y2, difficult]", 1))
    waive(project, "007,UAV,miss,0,0,9,9,a cloud")
    assert project.evaluate().record.waivers.truths == 1


def random_week(seed):
    rng = random.Random(seed)

    def box():
        x, y, side = rng.randrange(0, 40, 4), rng.randrange(0, 12, 4), rng.choice([0, 8, 8, 12, 30])
        return f"{x + 0.125} {y} {x + side + 0.125} {y + side}"

    def rows(score, most):
        return {
            f"i{image}": [f"a {score()} 200 0 210 10"]
            + [f"{rng.choice('ab')} {score()} {box()}" for _ in range(rng.randrange(most))]
            for image in range(6)
        }

    return rows(str, 6), *(rows(lambda: rng.choice([0.1, 0.5, 0.5, 0.9]), 9) for _ in range(2))


def mistakes_of(project, model):
    rows = project.evaluate(predictions=project.path / model).mistakes
    return [tuple(row[name] for name in HEADER.split(",")[:7]) for row in rows]


@pytest.mark.parametrize("seed", range(12))
def test_each_waiver_takes_at_most_one_mistake_from_each_model_and_adds_none(project, seed):
    truths, candidate, baseline = random_week(seed)
    protocol = ["size-split", "voc", "coco", "caltech"][seed % 4]
    project.scene(truths, candidate, f"match: {{protocol: {protocol}}}\n{GATES}", baseline)
    waive(project)
    before = {model: mistakes_of(project, model) for model in ("predictions", "baseline")}
    chosen = random.Random(seed).sample(before["predictions"], 5)
    waive_all(project, chosen)
    for model, old in before.items():
        new = Counter(mistakes_of(project, model))
        assert not new - Counter(old)
        gone = Counter(row[:3] for row in (Counter(old) - new).elements())
        assert not gone - Counter(row[:3] for row in chosen)
    result = project.evaluate()
    counted = result.record.waivers.misses + result.record.waivers.false_positives
    assert counted == len(before["predictions"]) - len(result.mistakes) == 5
    assert result.summary.total.candidate.truths == result.summary.total.baseline.truths

    waive_all(project, before["predictions"])
    assert not mistakes_of(project, "predictions")


def test_a_waiver_hides_no_regression_elsewhere(project):
    rest = (
        "waivers: waivers.csv\ngates: [{max_misses_increase: 0, max_false_positives_increase: 0}]"
    )
    old, new = (
        ["UAV 0.9 20 0 30 10", "UAV 0.9 90 0 99 9"],
        ["UAV 0.9 90 0 99 9", "UAV 0.9 70 0 79 9"],
    )
    scene(project, ["UAV 0 0 10 10", "UAV 20 0 30 10"], new, rest, old)
    waive(project, "007,UAV,miss,0,0,10,10,a cloud", "007,UAV,false_positive,90,0,99,9,a drone")
    assert [(gate.outcome, gate.value) for gate in project.evaluate().gates] == [("failed", 1)] * 2


def test_waivers_change_neither_the_fingerprint_nor_what_is_stored(project):
    gates = "gates: [{max_new_false_positives: 0}]"
    scene(project, ["UAV 0 0 10 10"], ["UAV 0.9 90 0 99 9"], f"waivers: waivers.csv\n{gates}")
    waive(project, "007,UAV,miss,0,0,10,10,a cloud", "007,UAV,false_positive,90,0,99,9,a drone")
    waived = project.evaluate(update=True)
    scene(project, ["UAV 0 0 10 10"], ["UAV 0.9 90 0 99 9"], gates)
    plain = project.evaluate()
    assert (waived.update, plain.passed, plain.fingerprint) == ("written", True, waived.fingerprint)


def test_curves_and_the_advice_on_min_score_leave_out_what_is_waived(project):
    rest = "waivers: waivers.csv\ngates: [{min_ap: 100%, max_false_positives: 0, max_misses: 0}]"
    scene(project, ["UAV 0 0 10 10"], ["UAV 0.95 90 0 99 9", "UAV 0.4 70 0 79 9"], rest)
    waive(project, "007,UAV,miss,0,0,10,10,a cloud", "007,UAV,false_positive,90,0,99,9,a drone")
    curve, false_positives, _ = project.evaluate().gates
    assert curve.outcome == "passed"
    assert "A min_score from 0.41 to 0.90 passes" in false_positives.advice[-1]


@pytest.mark.parametrize("protocol", ["size-split", "coco"])
def test_a_curve_at_another_iou_leaves_out_what_is_waived(project, protocol):
    gates = "gates: [{min_ap: 0, iou: 0.9}, {min_ap: 0, iou: 0.2, name: loose}]"
    rest = f"match: {{protocol: {protocol}}}\nwaivers: waivers.csv\n{gates}"
    # The first is far from every truth. The second fits its truth only at the lower IoU.
    false = ["UAV 0.99 90 0 99 9", "UAV 0.95 0 0 10 3"]
    scene(project, ["UAV 0 0 10 10", "UAV 50 0 60 10"], false, rest)
    waive(project, "007,UAV,false_positive,90,0,99,9,a drone", "007,UAV,miss,50,0,60,10,a cloud")
    strict, loose = (gate.value for gate in project.evaluate().gates)
    assert (strict, loose) == (pytest.approx(0.25, abs=0.003), 1)


def test_every_report_counts_the_waived_and_lists_what_can_go(project):
    today = date.today()
    scene(project, ["UAV 0 0 10 10", "UAV 20 0 30 10"], ["UAV 0.9 90 0 99 9"])
    waive(
        project,
        f"007,UAV,miss,0,0,10,10,a cloud,{today + timedelta(1)}",
        "007,UAV,false_positive,90,0,99,9,a drone",
        f"007,UAV,miss,20,0,30,10,fixed soon,{today - timedelta(1)}",
        f"gone,UAV,miss,20,0,30,10,fixed soon,{today - timedelta(1)}",
        "007,UAV,miss,200,0,210,10,found by now",
    )
    files = {"json": "r.json", "markdown": "r.md", "html": "r.html"}
    result = project.run("--junitxml=r.xml", *(f"--detgate-{k}={v}" for k, v in files.items()))
    result.assert_outcomes(failed=1, passed=1)
    for text in (
        result.stdout.str(),
        *((project.path / f).read_text("utf-8") for f in ("r.md", "r.html")),
    ):
        assert "3 waivers in force, 1 miss and 1 false positive waived" in text
        assert "2 waivers: waivers.csv, lines 4, 5" in text
        assert "1 waiver: waivers.csv, line 6" in text
    assert '<property name="waived" value="2"' in (project.path / "r.xml").read_text()
    record = json.loads((project.path / "r.json").read_text())["specs"][0]["record"]
    assert (record["waivers"]["expired"], record["waivers"]["unneeded"]) == ([4, 5], [6])
    assert (record["truths"], record["not_counted"]) == (1, {"waived": 2})
    assert record["models"][0]["dropped"] == {"waived": 1, "on a truth that is not counted": 1}


@pytest.mark.parametrize(
    "text",
    [
        "Reviewed in May\n\nIMAGE;Class;Mistake;X1;Y1;X2;Y2;Reason;Until\n;;;\n"
        "7;UAV;Miss;0,5;0;10,5;10;a cloud, surely;31.01.2099\n",
        "\ufeffreason\tnote\tx1\ty1\tx2\ty2\tmistake\tclass\timage\tuntil\r\n"
        "a cloud\t\t0.5\t0\t10.5\t10\tmiss\tUAV\t007.png\t1/31/2099 0:00\r\n",
        HEADER + '"007","UAV","miss",0.5,0,10.5,10,"a ""cloud""","Jan 31, 2099"\n',
        HEADER + "007 , UAV , miss , 0.5 , 0 , 10.5 , 10 , a cloud , 31-Jan-2099,,\n",
    ],
)
def test_a_table_is_read_as_a_spreadsheet_saves_it(project, text):
    scene(project, ["UAV 0.5 0 10.5 10"], [])
    project.write("waivers.csv", text.encode())
    result = project.evaluate()
    assert result.passed, result.gates[0].message


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("007,UAV,miss,0,0,10,10", "`reason` is empty"),
        ("007,UAV,miss,0,0,10,10,yes", "`reason` 'yes' is not a reason"),
        ("008,UAV,miss,0,0,10,10,a cloud", "`image` '008' is not an image of the set"),
        ("007,uva,miss,0,0,10,10,a cloud", "`class` 'uva' is not a class of the set"),
        ("007,UAV,hit,0,0,10,10,a cloud", "`mistake` 'hit' is not known"),
        ("007,UAV,miss,50,0,60,10,a cloud", "no truth of that class has its centre in the box"),
        ("007,UAV,miss,0,0,ten,10,a cloud", "`x2` is 'ten'"),
        ("007,UAV,miss,50,0,10,10,a cloud", "`x2` '10' is less than `x1`"),
        ('007,UAV,miss,0,0,"1,200",10,a cloud', "`x2` '1,200' may have a decimal comma"),
        ("007,UAV,miss,0,0,10,10,a cloud,soon", "`until` 'soon' is not a date"),
        ("007,UAV,miss,0,0,10,10,a cloud,46100", "`until` '46100' is not a date"),
        (
            "007,UAV,miss,0,0,10,10,a cloud,01/02/2099",
            "`until` '01/02/2099' may have the day or the month",
        ),
    ],
)
def test_a_bad_row_is_an_error_with_its_line(project, row, message):
    scene(project, ["UAV 0 0 10 10"], [])
    waive(project, row)
    assert f"waivers.csv:2: {message}" in project.error()


def test_a_missing_file_or_column_is_an_error(project):
    scene(project, [], [])
    assert "gate.detgate.yaml:3: waivers.csv: cannot be read" in project.error()
    waive(project, header="image,class,mistake,x1,y1,x2,y2\n")
    assert "waivers.csv:1: the header of the waivers has no column 'reason'" in project.error()


def test_a_span_of_frames_waives_a_dropout_and_an_alarm(project):
    videos = [target("a", "HHmmm.mmHm"), false_box("a", range(20, 31)), target("b", "HHmm")]
    write(
        project,
        videos,
        "waivers: waivers.csv\ngates: [{video: each, max_dropout: 0s, max_false_alarms: 0}]",
    )
    lost, false = (
        "a,3-8,UAV,miss,0,0,640,99,behind a tree",
        "a,%s,UAV,false_positive,490,290,510,310,a kite",
    )
    waive(project, lost, false % "20-30", header=SPAN_HEADER)
    assert [gate.value for gate in project.evaluate().gates] == [0.1, 0, 0.2, 0]
    waive(project, lost, false % "20 - 29", header=SPAN_HEADER)
    assert [gate.value for gate in project.evaluate().gates] == [0.1, 1, 0.2, 0]
    waive(
        project, false % "700-800", false % "3-Aug", lost.replace("a,", "c,", 1), header=SPAN_HEADER
    )
    for fault in (
        "is outside its video",
        "is not a range of frames",
        "does not name exactly one video of the set",
    ):
        assert fault in project.error()


def test_a_span_that_covers_two_tracks_says_so(project):
    write(project, [target("a", "Hmm.."), target("a", "HHHHm", track=2)], GATES)
    waive(project, "a,2-5,UAV,miss,0,0,220,20,a tree", header=SPAN_HEADER)
    assert "waivers.csv:2: this waiver covers truths of 2 tracks" in project.evaluate().notes[-1]
    waive(project, "a,2-5,UAV,miss,0,0,120,20,a tree", header=SPAN_HEADER)
    assert not any("tracks" in note for note in project.evaluate().notes)


def test_a_span_of_a_video_that_the_set_leaves_out_is_passed_over(project):
    spec = write(project, [target("a", "Hm"), target("b", "Hm")], GATES, frames=2)
    spec.write_text(spec.read_text().replace("truth.csv,", "truth.csv, list: part.txt,"))
    project.write("part.txt", "a/000001\na/000002\n")
    waive(project, "b,1-2,UAV,miss,0,0,120,20,a tree", header=SPAN_HEADER)
    result = project.evaluate()
    assert ([row["video"] for row in result.mistakes], result.record.waivers.waivers) == (["a"], 0)


def test_rows_of_the_file_of_mistakes_are_waivers_once_they_have_a_reason(project):
    truths = {"=cmd": ["@bird 0 0 10 10", "@bird 90 0 99 9"], "-1": ["+ 0 0 0.3 0.1"]}
    found = {"=cmd": ["@bird 0.9 90 0 99 9", "@bird 0.9 50 0 59 9"], "-1": ["+ 0.9 5 5 6 6"]}
    project.scene(truths, found, GATES)
    waive(project)
    project.run("--detgate-mistakes=mistakes.csv").assert_outcomes(failed=2)
    header, *rows = csv.reader((project.path / "mistakes.csv").read_text().splitlines())
    assert len(rows) == 4
    assert not any(cell.startswith(("=", "@", "+", "-")) for row in rows for cell in row)
    waive(
        project,
        *(",".join([*row, "reviewed"]) for row in rows),
        header=",".join([*header, "reason\n"]),
    )
    assert project.evaluate().passed


@pytest.mark.parametrize("others", [[], ["UAV 0.9 0 0 10 10"]])
def test_a_waived_false_positive_does_not_show_that_the_model_detects(project, others):
    detections = [*others, "bird 0.9 90 0 99 9"]
    rest = "waivers: waivers.csv\ngates: [{class: bird, max_false_positives: 0}]"
    project.scene({"007": ["UAV 0 0 10 10", "bird 20 0 30 10"]}, {"007": detections}, rest)
    waive(project, "007,bird,false_positive,90,0,99,9,not labelled")
    assert "the model detects nothing for class 'bird'" in project.error()


def test_an_empty_export_is_an_error_though_every_truth_is_waived(project):
    project.scene({"007": ["UAV 0 0 10 10"]}, {"007": []}, GATES)
    waive(project, "007,UAV,miss,0,0,10,10,a cloud")
    assert "the model has no detections, and the set has 1 truth" in project.error()


def box_of(image, side):
    x = 7 * image + 300 * side
    return f"{x} {image} {x + 20 + image} {image + 20}"


def rows_of(images, score="", names=("UAV", "bird"), rest=()):
    return {
        f"i{image}": rest
        if image not in images
        else [f"{name} {score} {box_of(image, side)}" for side, name in enumerate(names)]
        for image in range(12)
    }


@pytest.mark.parametrize(
    ("check", "candidate", "baseline"),
    [
        ("leak", rows_of(range(12), 1), None),
        ("misread", rows_of(range(12), 0.9, ("bird", "UAV")), None),
        ("weak", rows_of(range(12), 0.9), rows_of(range(2), 0.9, rest=["UAV 0.9 0 90 9 99"])),
    ],
)
def test_waivers_silence_no_sanity_check(project, check, candidate, baseline):
    limit = "max_misses_increase" if baseline else "max_misses"
    rest = f"waivers: waivers.csv\ngates: [{{{limit}: 99}}]"
    project.scene(rows_of(range(12)), candidate, rest, baseline)
    waive(project)
    before = project.evaluate().sanity
    assert [raised.check for raised in before] == [check]
    truths = [
        (f"i{image}", name, "miss", *box_of(image, side).split())
        for image in range(2, 12)
        for side, name in enumerate(("UAV", "bird"))
    ]
    waive_all(
        project, truths + [row for row in mistakes_of(project, "predictions") if row[2] != "miss"]
    )
    assert project.evaluate().sanity == before
    assert project.error().startswith(check)


@pytest.mark.parametrize("name", ["untill", "Expires"])
def test_dates_under_another_header_never_make_a_waiver_permanent(project, name):
    scene(project, ["UAV 0 0 10 10"], [])
    row, header = "007,UAV,miss,0,0,10,10,a cloud,2020-01-31", HEADER.replace("until", name)
    waive(project, row, header=header)
    assert f"waivers.csv:1: the column '{name.lower()}' has dates" in project.error()
    waive(project, row, header=header.replace("\n", ",until\n"))
    assert project.evaluate().passed


def test_a_candidate_that_is_named_after_a_date_is_no_expiry(project):
    scene(project, ["UAV 0 0 10 10"], [])
    row = "007,UAV,miss,0,0,10,10,a cloud,2020-01-31"
    waive(project, row, header=HEADER.replace("until", "candidate"))
    assert project.evaluate().passed

"""`detgate init` knows video in every format, and writes the gates that its files can support."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

WIDTH, HEIGHT = 640, 512
FRAMES = 30
TODAY = (55, 5, 2)
LIMITS = {
    "max_missed_targets": 0,
    "max_time_to_detect": "0.2s",
    "max_dropout": "0.3s",
    "max_false_alarms_per_hour": 600,
}
FPS = "--fps", "10"
SIZE = "--image-size", f"{WIDTH}x{HEIGHT}"
KITTI = "{f0} {track} UAV 0 0 -10 {x} {y} {x2} {y2} -1 -1 -1 -1000 -1000 -1000 -10"
MOT_TRUTH = "{f1},{track},{x},{y},{w},{h},1,1,1"
MOT_FOUND = "{f1},-1,{x},{y},{w},{h},{score},-1,-1,-1"
YOLO = "0 {cx} {cy} {nw} {nh}"


class Footage:
    """Two videos of 30 frames, with one target that crosses each.

    In `east` the model is two frames late. In `west` it loses the target for three frames, and in
    the last two of those it reports a box far away.
    """

    def __init__(self, folder):
        self.folder = folder
        self.truths = [(v, n, 100 + 2 * n, 200) for v in ("east", "west") for n in range(FRAMES)]
        lost = {("east", 0), ("east", 1), ("west", 10), ("west", 11), ("west", 12)}
        self.detections = [(v, n, x + 1, y) for v, n, x, y in self.truths if (v, n) not in lost]
        self.detections = sorted([*self.detections, ("west", 11, 500, 50), ("west", 12, 500, 50)])

    def fields(self, boxes):
        for video, n, x, y in boxes:
            yield {
                "video": video, "f0": n, "f1": n + 1, "track": 1 + (y > 200), "x": x, "y": y,
                "w": 20, "h": 20, "x2": x + 20, "y2": y + 20, "score": 0.9,
                "cx": (x + 10) / WIDTH, "cy": (y + 10) / HEIGHT,
                "nw": 20 / WIDTH, "nh": 20 / HEIGHT,
            }  # fmt: skip

    def rows(self, role, file, row, header=""):
        files = {}
        for fields in self.fields(self.truths if role == "truth" else self.detections):
            files.setdefault(file.format_map(fields), [header]).append(row.format_map(fields))
        for name, rows in files.items():
            self.folder.write(f"{role}/{name}", "\n".join(rows) + "\n")

    def per_frame(self, role, file, text):
        """``text`` is given a video's list with [x, y, w, h] or [] for each frame."""
        for video in ("east", "west"):
            boxes = self.truths if role == "truth" else self.detections
            own = {n: [x, y, 20, 20] for name, n, x, y in boxes if name == video}
            frames = [own.get(n, []) for n in range(FRAMES)]
            self.folder.write(f"{role}/{file.format(video)}", text(frames))

    def cvat(self):
        box = '<box frame="{f0}" outside="0" xtl="{x}" ytl="{y}" xbr="{x2}" ybr="{y2}"/>'
        size = f"<original_size><width>{WIDTH}</width><height>{HEIGHT}</height></original_size>"
        for video in ("east", "west"):
            boxes = "".join(
                box.format_map(f) for f in self.fields(self.truths) if f["video"] == video
            )
            self.folder.write(
                f"truth/{video}.xml",
                f"<annotations><meta><task><size>{FRAMES}</size>{size}</task></meta>"
                f'<track id="0" label="UAV">{boxes}</track></annotations>',
            )


def as_text(frames):
    return "".join(",".join(map(str, box or [0] * 4)) + "\n" for box in frames)


def as_labels(frames):
    return json.dumps({"exist": [int(bool(box)) for box in frames], "gt_rect": frames})


def as_results(frames):
    return json.dumps({"res": frames})


def as_drone_vs_bird(frames):
    rows = ([n, 1, *box, "UAV"] if box else [n, 0] for n, box in enumerate(frames))
    return "".join(" ".join(map(str, row)) + "\n" for row in rows)


TRUTHS = {
    "anti-uav JSON": lambda f: f.per_frame("truth", "{}/IR_label.json", as_labels),
    "anti-uav text": lambda f: f.per_frame("truth", "{}.txt", as_text),
    "drone-vs-bird": lambda f: f.per_frame("truth", "{}.txt", as_drone_vs_bird),
    "cvat": Footage.cvat,
    "kitti": lambda f: f.rows("truth", "{video}.txt", KITTI),
    "table": lambda f: f.rows(
        "truth", "all.csv", "{video}.mp4,{f1},{track},UAV,{x},{y},{w},{h}",
        "video,frame,track_id,class,left,top,w,h",
    ),
    "table from 0, a file per video": lambda f: f.rows(
        "truth", "{video}.csv", "{f0};UAV;{x};{y};{w};{h}", "Frame Index;label;left;top;w;h"
    ),
}  # fmt: skip
PREDICTIONS = {
    "anti-uav JSON": lambda f: f.per_frame("found", "{}_IR.txt", as_results),
    "anti-uav text": lambda f: f.per_frame("found", "{}.txt", as_text),
    "drone-vs-bird": lambda f: f.per_frame("found", "{}.txt", as_drone_vs_bird),
    "kitti": lambda f: f.rows("found", "{video}.txt", KITTI + " {score}"),
    "mot": lambda f: f.rows("found", "{video}.txt", MOT_FOUND),
}


@pytest.fixture
def footage(folder):
    return Footage(folder)


def init(folder, *flags):
    return folder.init(*flags, score=("--min-score", "0"))


def video_limits(folder, gate=0):
    return {key: value for key, value in folder.spec()["gates"][gate].items() if key in LIMITS}


def tables(footage, truth="{f1}", found="{f1}"):
    header, row = "video,frame,class,left,top,w,h", "{video},%s,UAV,{x},{y},{w},{h}"
    footage.rows("truth", "a.csv", row % truth, header)
    footage.rows("found", "a.csv", row % found + ",{score}", header + ",score")


@pytest.mark.parametrize(
    ("truth", "found"),
    [*((truth, "mot") for truth in TRUTHS), *(("anti-uav JSON", found) for found in PREDICTIONS)],
)
def test_each_format_of_video(folder, footage, truth, found):
    TRUTHS[truth](footage)
    PREDICTIONS[found](footage)
    assert folder.counts(init(folder, *FPS)) == TODAY
    spec = folder.spec()
    assert truth.startswith(spec["truth"]["format"])
    assert found.startswith(spec["predictions"]["format"])
    assert video_limits(folder) == LIMITS


def test_visdrone_video(folder, footage):
    footage.rows("truth", "{video}.txt", "{f1},{track},{x},{y},{w},{h},1,4,0,0")
    footage.rows("found", "{video}.txt", "{f1},-1,{x},{y},{w},{h},{score},4,-1,-1")
    assert folder.counts(init(folder, *FPS)) == TODAY


@pytest.mark.parametrize("truth", ["anti-uav text", "cvat", "table"])
def test_the_files_that_ultralytics_saves_for_a_video(folder, footage, truth):
    TRUTHS[truth](footage)
    footage.rows("found", "{video}_{f1}.txt", YOLO + " {score}")
    names = "--predictions-names", "UAV"
    if truth != "cvat":
        assert init(folder, *FPS, *names).asked == ["--image-size"]
    assert folder.counts(init(folder, *FPS, *names, *SIZE)) == TODAY


def test_a_fast_target_in_rows_of_four_numbers(folder, footage):
    footage.truths = [(video, n, 100 + 300 * (n % 2), y) for video, n, _, y in footage.truths]
    footage.detections = [(video, n, x + 1, y) for video, n, x, y in footage.truths[1:]]
    TRUTHS["anti-uav text"](footage)
    PREDICTIONS["anti-uav text"](footage)
    assert init(folder).asked == ["--truth-format"]
    assert folder.counts(init(folder, "--truth-format", "anti-uav")) == (59, 1, 0)


@pytest.mark.parametrize("text", [as_text, as_drone_vs_bird])
def test_a_video_that_starts_with_minutes_of_nothing(folder, footage, text):
    for role in ("truth", "found"):
        footage.per_frame(role, "{}.txt", lambda frames: text([[]] * 5000 + frames))
    assert folder.counts(init(folder)) == TODAY


def test_frames_of_several_videos_are_not_taken_for_one_image(folder, footage):
    tables(footage)
    assert folder.counts(init(folder)) == TODAY
    assert list(folder.spec()["truth"]["columns"])[:2] == ["video", "frame"]


@pytest.mark.parametrize(
    ("header", "row", "suggestion"),
    [
        ("video,frame,file", "{video},{f1},{f1}.jpg", "video=video,frame=frame,class"),
        ("video,frame,id", "{video},{f1},{track}", "video=video,frame=frame,track=id,class"),
        ("video,image_id,note", "{video},{f1},a", "video=video,frame=image_id,class"),
    ],
)
def test_an_unclear_header_of_video_is_a_question(folder, footage, header, row, suggestion):
    footage.rows("truth", "a.csv", row + ",UAV,{x},{y},{w},{h}", header + ",class,left,top,w,h")
    PREDICTIONS["mot"](footage)
    answer = init(folder).err.split("Start from this:")[1].split()[:2]
    assert answer[1].startswith(suggestion)
    assert folder.counts(init(folder, *answer)) == TODAY


def test_a_frame_column_names_the_images_of_a_truth_of_stills(folder):
    folder.coco_truth()
    row = "{image},{name},{x1},{y1},{w},{h},{score}"
    folder.rows(folder.detections, "found/a.csv", row, "frame,class,left,top,w,h,score\n{}")
    assert folder.counts(folder.init()) == (35, 1, 1)
    assert folder.spec()["predictions"]["columns"]["image"] == "frame"


@pytest.mark.parametrize(("truth", "found"), [("{f0}", "{f0}"), ("{f1}", "{f0}")])
def test_a_frame_0_shows_where_a_source_counts_from(folder, footage, truth, found):
    footage.rows("truth", "{video}.txt", MOT_TRUTH.replace("{f1}", truth))
    footage.rows("found", "{video}.txt", MOT_FOUND.replace("{f1}", found))
    assert folder.counts(init(folder)) == TODAY


def test_results_with_no_frame_0_count_as_their_truth_does(folder, footage):
    footage.detections = [box for box in footage.detections if box[1]]
    footage.rows("truth", "{video}.txt", MOT_TRUTH.replace("{f1}", "{f0}"))
    footage.rows("found", "{video}.txt", MOT_FOUND.replace("{f1}", "{f0}"))
    run = init(folder)
    assert folder.counts(run) == (54, 6, 2)
    assert "assumed: the same as in the truth" in run.out


def test_a_frame_0_in_only_one_of_two_tables_is_a_question(folder, footage):
    tables(footage, found="{f0}")
    assert init(folder).asked == ["--truth-first-frame"]
    assert folder.counts(init(folder, "--truth-first-frame", "1")) == TODAY


def test_labels_at_a_step_are_a_question(folder, footage):
    footage.truths = [box for box in footage.truths if box[1] % 4 == 0]
    tables(footage)
    assert "--frame-step 4" in init(folder).err
    assert folder.counts(init(folder, "--frame-step", "4")) == (14, 2, 1)


def test_a_video_that_goes_on_after_its_labels(folder, footage):
    footage.truths = [box for box in footage.truths if box[1] < 25]
    tables(footage)
    assert "--metadata" in init(folder).err
    folder.write("videos.csv", "video,frames,fps\neast,30,10\nwest,30,10")
    assert folder.counts(init(folder, "--metadata", "videos.csv")) == (45, 5, 12)


def test_a_rate_for_single_images_asks_which_video_each_is_in(folder, footage):
    footage.rows("truth", "{video}_{f1}.txt", YOLO)
    footage.rows("found", "{video}_{f1}.txt", YOLO + " {score}")
    run = init(folder, *FPS, *SIZE)
    assert run.asked == ["--sequence"]
    assert r"--sequence '(.*)[_-]\d+'" in run.err
    assert folder.counts(init(folder, *FPS, *SIZE, "--sequence", r"(.*)[_-]\d+")) == TODAY
    assert video_limits(folder) == LIMITS


def mot(footage):
    footage.rows("truth", "{video}/gt/gt.txt", MOT_TRUTH)
    PREDICTIONS["mot"](footage)


def test_a_rate_is_never_assumed(folder, footage):
    mot(footage)
    run = init(folder)
    assert folder.counts(run) == TODAY
    assert video_limits(folder) == {"max_missed_targets": 0}
    assert "video" not in folder.spec()
    assert run.out.count("times need a frame rate") == run.out.count("--fps") == 1


def test_the_rate_that_the_files_state_needs_no_flag(folder, footage):
    mot(footage)
    for video in ("east", "west"):
        folder.write(f"truth/{video}/seqinfo.ini", "[Sequence]\nframeRate=10\nseqLength=30")
    assert folder.counts(init(folder)) == TODAY
    assert video_limits(folder) == LIMITS


@pytest.mark.parametrize("fps", ["10", "29.97", "30000/1001", "7000"])
@pytest.mark.parametrize(
    ("lost", "added", "breached"),
    [
        (("east", 2), [], "max_time_to_detect"),
        (("west", 13), [], "max_dropout"),
        (None, [("east", 20, 500, 50)], "max_false_alarms_per_hour"),
    ],
)
def test_one_more_frame_or_alarm_fails(folder, footage, fps, lost, added, breached):
    mot(footage)
    assert folder.counts(init(folder, "--fps", fps)) == TODAY
    footage.detections = sorted([box for box in footage.detections if box[:2] != lost] + added)
    mot(footage)
    gates = folder.project.gates(name="model").values()
    assert {gate.key for gate in gates if gate.outcome != "passed"} & set(LIMITS) == {breached}


def test_slack_allows_one_more_frame_or_alarm_and_no_missed_target(folder, footage):
    mot(footage)
    assert folder.counts(init(folder, *FPS, "--slack", "10%")) == TODAY
    assert list(video_limits(folder).values()) == [0, "0.3s", "0.4s", 1200]


def test_confirmation_changes_the_limits(folder, footage):
    mot(footage)
    assert folder.counts(init(folder, *FPS, "--confirm", "3 of 5")) == TODAY
    changed = {"max_time_to_detect": "0.4s", "max_false_alarms_per_hour": 0}
    assert video_limits(folder) == LIMITS | changed


def test_a_target_that_is_never_found_leaves_no_limit_on_the_time_to_detect(folder, footage):
    footage.truths += [("east", n, 50, 400) for n in range(4)]
    mot(footage)
    assert folder.counts(init(folder, *FPS)) == (55, 9, 2)
    limits = {"max_missed_targets": 1, "max_dropout": "0.4s", "max_false_alarms_per_hour": 600}
    assert video_limits(folder) == limits


def test_two_objects_with_no_track_ids_leave_only_the_limit_on_alarms(folder, footage):
    footage.truths += [("east", n, 50, 400) for n in range(4)]
    tables(footage)
    run = init(folder, *FPS)
    assert folder.counts(run) == (55, 9, 2)
    assert video_limits(folder) == {"max_false_alarms_per_hour": 600}
    assert "needs a track id" in run.out


def test_uneven_frames_leave_no_limit_in_time(folder, footage):
    for boxes in (footage.truths, footage.detections):
        boxes[:] = [box for box in boxes if box[1] != 20]
    footage.rows("truth", "{video}/{f1}.txt", YOLO)
    footage.rows("found", "{video}/{f1}.txt", YOLO + " {score}")
    run = init(folder, *FPS, *SIZE, "--sequence", "folder")
    assert folder.counts(run) == (53, 5, 2)
    assert video_limits(folder) == {"max_missed_targets": 0}
    assert "evenly spaced" in run.out


def test_fractions_of_an_unknown_size_leave_no_limit_on_alarms(folder, footage):
    footage.rows("truth", "{video}/{f1}.txt", YOLO)
    footage.rows("found", "{video}/{f1}.txt", YOLO + " {score}")
    run = init(folder, *FPS, "--sequence", "folder")
    assert folder.counts(run) == TODAY
    assert set(LIMITS) - set(video_limits(folder)) == {"max_false_alarms_per_hour"}
    assert "--image-size" in run.out


@pytest.mark.parametrize("flags", [(), ("--sizes", "10")])
def test_each_class_has_its_own_video_limits(folder, footage, flags):
    tables(footage)
    for role, score in (("truth", ""), ("found", ",0.9")):
        rows = (f"east,{n},bird,{50 + len(score)},400,40,40{score}\n" for n in range(1, 6))
        with (folder.path / role / "a.csv").open("a") as table:
            table.writelines(rows)
    assert folder.counts(init(folder, *FPS, *flags)) == (60, 5, 2)
    gates = enumerate(folder.spec()["gates"])
    limits = {gate["class"]: video_limits(folder, at) for at, gate in gates if "size" not in gate}
    assert limits["all"] == limits["UAV"] == LIMITS
    assert limits["bird"] == dict(zip(LIMITS, (0, "0s", "0s", 0), strict=True))


def test_the_quick_start_shows_what_happens_on_video(folder):
    top = Path(__file__).parents[2]
    for name in ("data/video", "predictions/video"):
        shutil.copytree(top / "example_project" / name, folder.path / name)
    page = (top / "docs/quickstart.md").read_text(encoding="utf-8").partition("## Video")[2]
    command, shown = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)[:2]
    assert folder.detgate(*shlex.split(command.replace("\\\n", ""))[1:]).code == 0
    assert shown in (folder.path / "flights.detgate.yaml").read_text()
    gates = folder.project.evaluate("flights", predictions="predictions/video/retrained").gates
    failed = [gate.key for gate in gates if gate.outcome != "passed"]
    assert failed == ["max_dropout", "max_false_alarms_per_hour"]

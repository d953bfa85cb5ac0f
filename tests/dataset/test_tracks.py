"""Track ids that a format has no place for, and that come from a column or an attribute."""

import pytest

from tests.formats.samples import COCO, VOC, coco_file, coco_row, voc_file, voc_object

FRAMES = [f"a_{frame}" for frame in range(4)]
COLUMNS = "{video: video, frame: frame, class: class, x: x, y: y, w: w, h: h}"
TABLE = f"{{format: table, path: truth.csv, columns: {COLUMNS}}}"
FOUND = "{format: table, path: out.csv, columns: [video, frame, class, x, y, w, h]}"


def as_coco(name, ids):
    rows = [coco_row(image, **{name: own}) for image, own in enumerate(ids, 1)]
    return COCO, {"truth.json": coco_file(*rows, images=[f"{frame}.jpg" for frame in FRAMES])}


def as_coco_attribute(name, ids):
    return as_coco("attributes", [{name: own} for own in ids])


def as_voc(name, ids):
    files = (voc_file(voc_object(more=f"<{name}>{own}</{name}>")) for own in ids)
    return VOC, {f"truth/{frame}.xml": file for frame, file in zip(FRAMES, files, strict=True)}


def as_labelme(name, ids):
    shape = {"label": "uav", "points": [[0, 0], [10, 10]]}
    return "{format: labelme, path: truth}", {
        f"truth/{frame}.json": {"shapes": [shape | {"attributes": {name: own}}]}
        for frame, own in zip(FRAMES, ids, strict=True)
    }


def as_table(name, ids):
    rows = "".join(f"a,{frame},{own},uav,0,0,10,10\n" for frame, own in enumerate(ids, 1))
    return TABLE, {"truth.csv": f"video,frame,{name},class,x,y,w,h\n{rows}"}


def missed_targets(data, truth, files):
    """The model finds the object in the first frames only."""
    data.write({**files, "out.csv": "a,1,uav,0,0,10,10"})
    sequence = "" if truth == TABLE else "sequence: '(.*)_'"
    gates = "gates: [{max_missed_targets: 0}]"
    data.project.spec(f"truth: {truth}\npredictions: {FOUND}\n{sequence}\n{gates}")
    [gate] = data.project.evaluate().gates
    return gate.value


@pytest.mark.parametrize("write", [as_coco, as_coco_attribute, as_voc, as_labelme, as_table])
@pytest.mark.parametrize(
    ("name", "ids", "missed"),
    [
        ("track_id", [7, 7, 8, 8], 1),
        ("instance_id", [7, 7, 8, 8], 1),
        ("track", [7, 7, 8, 8], 1),
        ("TrackerID", [0, 0, 1, 2], 2),
        ("track_id", ["red", "red", "blue", "blue"], 1),
        ("track_id", ["2048", "2048", "a1f0", "a1f0"], 1),
        ("track_id", [7, "7.0", 7, 7], 0),
        ("object_id", [1, 2, 3, 4], 0),
        ("instance_id", [-1, -1, "", ""], 0),
        ("colour", [7, 7, 8, 8], 0),
    ],
)
def test_objects_that_follow_each_other_are_told_apart(data, write, name, ids, missed):
    assert missed_targets(data, *write(name, ids)) == missed


def test_an_id_of_digits_does_not_hide_the_text_ids_of_another_video(data):
    rows = [
        coco_row(image, track_id=own) for image, own in enumerate(["2048", "a1", "a1", "c3"], 1)
    ]
    truth = coco_file(*rows, images=["z_1.jpg", "a_1.jpg", "a_2.jpg", "a_3.jpg"])
    data.write({"truth.json": truth, "out.csv": "z,1,uav,0,0,10,10\na,1,uav,0,0,10,10"})
    gates = "gates: [{max_missed_targets: 0}]"
    data.project.spec(f"truth: {COCO}\npredictions: {FOUND}\nsequence: '(.*)_'\n{gates}")
    [gate] = data.project.evaluate().gates
    assert (gate.outcome, gate.value) == ("failed", 1)


def test_whole_numbers_stay_and_other_ids_are_numbered(data):
    for ids, tracks in ([9, 9, "", 4], [9, 9, -1, 4]), (["b", "b", "", "4"], [1, 1, -1, 2]):
        truth, files = as_table("Track ID", ids)
        assert data.write(files).read(truth).set.track.tolist() == tracks


def test_a_row_with_only_a_track_id_has_no_box(data):
    truth, files = as_table("track_id", [1, 1])
    loaded = data.write({"truth.csv": files["truth.csv"] + "a,3,-1,,,,,\n"}).read(truth)
    assert (len(loaded.truths), len(loaded.set.images)) == (2, 3)


def test_a_listed_track_column_comes_first(data):
    header = "video,frame,id,track_id,class,x,y,w,h"
    data.write({"truth.csv": f"{header}\na,1,5,1,uav,0,0,9,9\na,2,6,1,uav,0,0,9,9\n"})
    truth = TABLE.replace("class: class", "class: class, track: id")
    assert data.read(truth).set.track.tolist() == [5, 6]


def test_an_unlisted_column_stops_only_the_limits_on_targets(data):
    truth, files = as_table("track_id", [0, 0])
    data.write({"truth.csv": files["truth.csv"] + "a,2,0,uav,50,50,9,9\n"})
    gates = "gates: [{max_missed_targets: 0, max_misses: 3}]"
    data.write({"out.csv": "a,1,uav,0,0,10,10"})
    data.project.spec(f"truth: {truth}\npredictions: {FOUND}\n{gates}")
    outcomes = {gate.id.rpartition("::")[2]: gate for gate in data.project.evaluate().gates}
    assert outcomes["max_misses"].outcome == "passed"
    assert "two truths of 'uav' with the id 0" in outcomes["max_missed_targets"].message


@pytest.mark.parametrize(
    ("name", "ids", "are_tracks"),
    [
        ("object_id", [0, 1, 0], False),
        ("instance_id", [2, 1, 1], False),
        ("object_id", [0, 1, 1], True),
        ("object_id", [7, 8, 7], True),
        ("track_id", [0, 1, 0], True),
    ],
)
def test_ids_that_start_again_in_each_frame_may_be_no_tracks(data, name, ids, are_tracks):
    truth, files = as_table(name, ids)
    track = (
        data.write({"truth.csv": files["truth.csv"].replace("a,2,", "a,1,")}).read(truth).set.track
    )
    assert (track.tolist() == ids) if are_tracks else track is None

"""Four zeros are no object, and a rare reversed detection has no area, in every format."""

import pytest

from tests.formats.samples import (
    COCO,
    COCO_OUT,
    TABLE,
    TABLE_OUT,
    coco_file,
    coco_row,
    voc_file,
    voc_object,
)

GOOD = [(20 * n + 10, 10, 10, 10) for n in range(10)]
ZEROS, REVERSED = (0, 0, 0, 0), (300, 300, -4, 12)
DROPPED = {"written as four zeros": 1}


def lines(template, boxes):
    return "".join(
        template.format(x=x, y=y, w=w, h=h, x2=x + w, y2=y + h) + "\n" for x, y, w, h in boxes
    )


def coco(folder, boxes, score):
    rows = [coco_row(bbox=box, **({"score": 0.9} if score else {})) for box in boxes]
    return {f"{folder}/a.json": rows if score else coco_file(*rows)}, "coco"


def voc(folder, boxes, score):
    more = "<score>0.9</score>" if score else ""
    objects = (voc_object(box=(x, y, x + w, y + h), more=more) for x, y, w, h in boxes)
    return {f"{folder}/a.xml": voc_file(*objects)}, "voc, pixels: inclusive"


def table(folder, boxes, score):
    columns = f"[class, x, y, w, h{', score' * score}]"
    text = lines("uav {x} {y} {w} {h}" + " .9" * score, boxes)
    return {f"{folder}/a.txt": text}, f"table, columns: {columns}"


def yolo(folder, boxes, score):
    fractions = [[number / 500 for number in box] for box in boxes]
    text = lines("0 {x} {y} {w} {h}" + " .9" * score, fractions)
    return {f"{folder}/a.txt": text}, "yolo, image_size: [500, 500]"


def kitti(folder, boxes, score):
    text = lines("Car 0 0 0 {x} {y} {x2} {y2} 1 1 1 1 1 1 1" + " .9" * score, boxes)
    return {f"{folder}/a.txt": text}, "kitti"


def visdrone(folder, boxes, score):
    return {f"{folder}/a.txt": lines("{x},{y},{w},{h},1,4,0,0", boxes)}, "visdrone"


def mot(folder, boxes, score):
    return {f"{folder}/a.txt": lines("1,-1,{x},{y},{w},{h},1,1,1", boxes)}, "mot"


def cvat(folder, boxes, score):
    shapes = lines('<box label="uav" xtl="{x}" ytl="{y}" xbr="{x2}" ybr="{y2}"/>', boxes)
    return {
        f"{folder}/a.xml": f'<annotations><image name="a">{shapes}</image></annotations>'
    }, "cvat"


FORMATS = coco, voc, table, yolo, kitti, visdrone, mot, cvat


def sources(data, write, truths, detections):
    (ours, truth), (theirs, out) = write("truth", truths, False), write("out", detections, True)
    data.write(ours | theirs)
    return f"{{path: truth, format: {truth}}}", f"{{path: out, format: {out}}}"


@pytest.mark.parametrize("write", FORMATS)
def test_four_zeros_are_no_object_on_either_side(data, write):
    both = sources(data, write, [ZEROS, *GOOD], [*GOOD, ZEROS])
    assert data.counts(*both) == (10, 0, 0)
    loaded = data.read(*both)
    assert loaded.set.not_counted == loaded.found.dropped == DROPPED


@pytest.mark.parametrize("write", FORMATS)
def test_a_rare_reversed_detection_is_a_false_positive(data, write):
    both = sources(data, write, GOOD, [*GOOD, REVERSED])
    assert data.counts(*both) == (10, 0, 1)
    found = data.read(*both).found
    assert found.boxes.area[-1] == 0
    assert found.notes[0].startswith("1 detection with reversed corners")


@pytest.mark.parametrize("write", FORMATS)
@pytest.mark.parametrize(
    ("truths", "detections"),
    [(GOOD, [*GOOD, REVERSED, REVERSED, *[ZEROS] * 20]), ([*GOOD, REVERSED], GOOD)],
    ids=["many detections", "one truth"],
)
def test_other_reversed_boxes_are_a_wrong_column_order(data, write, truths, detections):
    assert "Check the order of the columns" in data.error(*sources(data, write, truths, detections))


def test_one_file_among_many_may_have_the_wrong_order(data):
    names = [f"i{number}" for number in range(20)]
    data.write({f"truth/{name}.txt": "uav 0 0 9 9" for name in names})
    data.write({f"out/{name}.txt": lines("uav .9 {x} {y} {x2} {y2}", GOOD * 2) for name in names})
    data.write({"out/i7.txt": lines("uav .9 {x} {y} {w} {h}", GOOD * 2)})
    assert data.error(TABLE, TABLE_OUT).startswith("out/i7.txt:2: the box runs from 30,10 to 10,10")


def test_the_class_id_on_a_row_of_zeros_shifts_no_other(data):
    data.write({"truth.json": coco_file(categories="xyz"), "out/a.txt": "3 1 0 0 1 1\n0 0 0 0 0 0"})
    assert data.read(COCO, TABLE_OUT).detections == ["a z 0 0 1 1 1"]


def test_zeros_need_no_known_class(data):
    data.write(
        {"truth.json": coco_file(coco_row(1, -1, ZEROS)), "out.json": [coco_row(1, 9, ZEROS)]}
    )
    loaded = data.read(COCO, COCO_OUT)
    assert loaded.truths == loaded.detections == []


@pytest.mark.parametrize("row", ["b.jpg,,0,0,0,0,", "b.jpg,none,0,0,0,0,", "b.jpg,0,0,0,0,0,0"])
def test_a_row_of_zeros_states_an_image_without_objects(data, row):
    data.write({"truth.csv": f"a.jpg,uav,0,0,9,9\n{row}", "out.csv": f"a,uav,0,0,9,9,.9\n{row}"})
    source = "{format: table, path: %s.csv, columns: [image, class, x1, y1, x2, y2, %s]}"
    loaded = data.read(source % ("truth", "skip"), source % ("out", "score"))
    assert (loaded.set.images.ids, loaded.set.classes) == (["a", "b"], ["uav"])
    assert (len(loaded.detections), loaded.found.seen[1]) == (1, True)


@pytest.mark.parametrize(
    "truth", ["format: table, columns: [frame, track, x, y, w, h], class: uav", "format: mot"]
)
def test_a_last_row_of_zeros_is_still_a_frame(data, truth):
    data.write({"truth/v.txt": "1,1,5,5,9,9\n2,1,0,0,0,0\n3,1,0,0,0,0"})
    loaded = data.read(f"{{path: truth, {truth}}}")
    assert (len(loaded.set.images), len(loaded.truths)) == (3, 1)


def test_four_zeros_need_no_score(data):
    data.write({"truth/a.txt": "uav 0 0 9 9", "out/a.txt": "0 .5 .5 .2 .2 .9\n0 0 0 0 0"})
    found = data.read(TABLE, "{format: yolo, path: out, image_size: [10, 10], names: [uav]}")
    assert (found.detections, found.found.dropped) == (["a uav 4 4 6 6 0.9"], DROPPED)

import pytest

from tests.formats.samples import (
    COCO,
    TABLE_OUT,
    VOC,
    coco_file,
    coco_row,
    plus,
    voc_file,
    voc_object,
)

CVAT = "{format: cvat, path: truth.xml}"
LABELME = "{format: labelme, path: truth}"
KITTI = "{format: kitti, path: truth}"
VISDRONE = "{format: visdrone, path: truth}"
MOT = "{format: mot, path: truth}"
CORNERS = 'xtl="10" ytl="20" xbr="30" ybr="60"'


def predictions(truth):
    return truth.replace("truth", "out")


def cvat_file(shapes):
    labels = "<label><name>uav</name></label><label><name>bird</name></label>"
    return (
        f"<annotations><meta><job><labels>{labels}</labels></job></meta>\n"
        f'<image id="0" name="day/a.jpg" width="100" height="100">\n{shapes}</image>\n'
        '<image id="1" name="sky.jpg"><tag label="empty"/></image></annotations>'
    )


def kitti_row(label, box, occlusion=0, score=""):
    return f"{label} 0.00 {occlusion} -1.5 {box} 1.5 1.6 3.9 1 1 9 -1.5 {score}\n"


@pytest.mark.parametrize(
    ("shape", "box"),
    [
        (f'<box label="uav" {CORNERS}/>', "10 20 30 60"),
        (f'<box label="uav" {CORNERS} rotation="90"/>', "0 30 40 50"),
        ('<polygon label="uav" points="10,30;30,20;20,60"/>', "10 20 30 60"),
        ('<ellipse label="uav" cx="20" cy="40" rx="20" ry="10" rotation="90"/>', "10 20 30 60"),
        (
            '<mask label="uav" rle="0, 800" left="10" top="20" width="20" height="40"/>',
            "10 20 30 60",
        ),
        (
            '<mask label="uav" rle="41, 2, 18, 3, 36" left="10" top="20" width="20" height="5"/>',
            "11 22 14 24",
        ),
        (
            '<mask label="uav" rle="0, 0, 38, 4, 58" left="10" top="20" width="20" height="5"/>',
            "10 21 30 23",
        ),
    ],
)
def test_cvat_shapes(data, shape, box):
    loaded = data.write({"truth.xml": cvat_file(shape)}).read(CVAT)
    assert loaded.truths == [f"day/a uav {box}"]
    assert (loaded.set.images.ids, loaded.set.classes) == (["day/a", "sky"], ["uav", "bird"])


@pytest.mark.parametrize(
    "shape",
    ['<cuboid label="uav"/>', f"<box {CORNERS}/>", '<polygon label="uav" points="1,1;nan,2;3,3"/>'],
)
def test_a_cvat_shape_that_gives_no_box(data, shape):
    assert "truth.xml:3: this" in data.write({"truth.xml": cvat_file(shape)}).error(CVAT)


def test_a_cvat_image_in_the_wrong_place(data):
    data.write({"truth.xml": cvat_file('<image name="b.jpg"/>')})
    assert "truth.xml:3: this <image> is not directly in" in data.error(CVAT)


def test_cvat_tracks(data):
    boxes = f'<box frame="1" outside="0" {CORNERS}/><box frame="2" outside="1" {CORNERS}/>'
    meta = "<meta><task><size>4</size></task></meta>"
    data.write(
        {"truth.xml": f'<annotations>{meta}<track label="uav">{boxes}</track></annotations>'}
    )
    loaded = data.read(CVAT)
    assert loaded.truths == ["frame_000001 uav 10 20 30 60"]
    assert len(loaded.set.images.ids) == 4


@pytest.mark.parametrize(
    ("kind", "points"),
    [
        ("rectangle", [[30, 20], [10, 40]]),
        ("polygon", [[10, 30], [30, 20], [20, 40]]),
        ("circle", [[20, 30], [26, 38]]),
    ],
)
def test_labelme_shapes(data, kind, points):
    shape = {"label": "uav", "points": points, "shape_type": kind, "flags": {}, "group_id": None}
    data.write({"truth/a.json": {"shapes": [shape], "imagePath": "..\\x.jpg", "imageData": "AAAA"}})
    assert data.read(LABELME).truths == ["a uav 10 20 30 40"]


def test_wrong_labelme_files(data):
    data.write(
        {"truth/a.json": '{"shapes": [\n{"label": "uav", "points": []}]}', "truth/b.json": {}}
    )
    message = data.error(LABELME)
    assert "a.json:2: this shape needs" in message
    assert "b.json:1: object missing required field `shapes`" in message


def test_kitti_forgives_dont_care_and_neighbouring_classes(data):
    labels = {"Car": "0 0 10 10", "Van": "20 0 30 10", "DontCare": "40 0 90 50"}
    found = ["0 0 10 10", "20 0 30 10", "50 10 60 20", "0 60 10 70"]
    data.write(
        {
            "truth/0.txt": "".join(kitti_row(*row) for row in labels.items()),
            "out/0.txt": "".join(kitti_row("Car", box, score=0.9) for box in found),
        }
    )
    sources = KITTI, predictions(KITTI)
    assert data.counts(*sources, rest="classes: [Car]\nignore_classes: rest") == (1, 0, 1)
    assert data.counts(*sources) == (1, 1, 1)
    assert data.counts(*sources, rest="classes: {Car: [Van]}") == (2, 0, 1)
    assert data.read(*sources).set.classes == ["Car", "Van"]


def test_visdrone_ignores_what_lies_in_the_union_of_regions(data):
    regions = "0,0,13,50,0,0,0,0\n13,0,3,50,0,0,0,0\n0,0,13,50,0,0,0,0\n"
    rows = "10,0,10,10,1,4,0,1,\n12,0,10,10,1,4,0,0\n60,0,5,5,0,1,0,0\n70,0,5,5,0,11,0,0"
    data.write({"truth/a.txt": regions + rows, "out/a.txt": "1,1,5,5,0.9,10,-1,-1\n1,1,5,5,0.9,11"})
    loaded = data.read(VISDRONE, predictions(VISDRONE))
    assert loaded.truths[2:] == [
        "a * 0 0 13 50 crowd",
        "a car 10 0 20 10 ignored",
        "a car 12 0 22 10",
        "a pedestrian 60 0 65 5 ignored",
    ]
    assert loaded.detections == ["a motor 1 1 6 6 0.9"]
    assert loaded.found.dropped == {"of a category that VisDrone leaves out": 1}


def test_mot_sequences(data):
    rows = "1,1,1,1,10,10,1,1,0.5\n3,2,21,1,10,10,0,7,1\n3,3,41,1,10,10,0,3,1\n"
    data.write(
        {
            "truth/S1/gt/gt.txt": rows,
            "truth/S1/det/det.txt": "2,-1,1,1,5,5,31.5",
            "truth/S1/seqinfo.ini": "[Sequence]\nseqLength=4\nimWidth=64\nimHeight=48",
            "truth/S2/gt/gt.txt": "1,1,1,1,10,10,1,1,1",
            "truth/S2/det/det.txt": "",
            "out/S2.txt": "",
            "out/S1.txt": "4,-1,1,1,10,10,-0.3,-1,-1,-1",
        }
    )
    loaded = data.read(MOT, predictions(MOT))
    assert loaded.set.images.ids == [f"S1/00000{n}" for n in (1, 2, 3, 4)] + ["S2/000001"]
    assert loaded.truths[:2] == [
        "S1/000001 pedestrian 0 0 10 10",
        "S1/000003 pedestrian 20 0 30 10 ignored",
    ]
    assert len(loaded.truths) == 3
    assert loaded.detections == ["S1/000004 pedestrian 0 0 10 10 -0.3"]
    assert data.read(MOT, MOT).detections == ["S1/000002 pedestrian 0 0 5 5 31.5"]


def test_one_mot_file_against_another(data):
    data.write({"gt.txt": "2,1,1,1,9,9,1,-1,-1,-1", "tracker.txt": "2,5,1,1,9,9,0.8,-1,-1,-1"})
    sources = (f"{{format: mot, path: {name}.txt, class: uav}}" for name in ("gt", "tracker"))
    assert data.counts(*sources) == (1, 0, 0)


def test_mot_classes_need_names(data):
    data.write({"truth/v.txt": "1,1,1,1,9,9,1,2,1\n0,1,1,1,9,9,1,1,1"})
    message = data.error(plus(MOT, "class: uav"))
    assert "v.txt:1: the class is 2" in message
    assert "v.txt:2: the frame is 0" in message
    data.write({"truth/v.txt": "1,1,1,1,9,9,1,2,1"})
    assert "give `names`" in data.error(MOT)
    data.write({"truth/labels.txt": "uav\nbird"})
    assert data.read(plus(MOT, "names: [uav, bird], first_id: 1")).truths == [
        "v/000001 bird 0 0 9 9"
    ]


def _shape(occlusion):
    return {"label": "uav", "points": [[0, 0], [9, 9]], "flags": {"occlusion": bool(occlusion)}}


def _cvat_box(occlusion):
    return f'<box label="uav" {CORNERS}><attribute name="occlusion">{occlusion}</attribute></box>'


WITH_OCCLUSION = {
    VOC: {
        "truth/a.xml": voc_file(*(voc_object(more=f"<occlusion>{n}</occlusion>") for n in (0, 1)))
    },
    COCO: {"truth.json": coco_file(coco_row(occlusion=0), coco_row(attributes={"occlusion": 1}))},
    CVAT: {"truth.xml": cvat_file(_cvat_box(0) + _cvat_box(1))},
    LABELME: {"truth/a.json": {"shapes": [_shape(0), _shape(1)]}},
    KITTI: {"truth/a.txt": kitti_row("Car", "0 0 9 9") + kitti_row("Car", "0 0 9 9", 1)},
    VISDRONE: {"truth/a.txt": "0,0,9,9,1,1,0,0\n0,0,9,9,1,1,0,1"},
}


@pytest.mark.parametrize("truth", WITH_OCCLUSION)
def test_count_if_on_attributes(data, truth):
    def counting(attributes):
        return plus(truth, f"count_if: {{attributes: {attributes}}}")

    data.write(WITH_OCCLUSION[truth])
    assert data.read(counting("{occlusion: {in: [0, 2]}}")).set.truths.ignored.tolist() == [
        False,
        True,
    ]
    assert "Did you mean 'occlusion'?" in data.error(counting("{occlusoin: 0}"))
    assert "'occlusion' does not match any truth" in data.error(counting("{occlusion: heavy}"))


def test_truths_that_lack_the_attribute(data):
    def counting(values, more=""):
        return plus(COCO, f"count_if: {{attributes: {{sky: {values}}}, {more}}}")

    data.write({"truth.json": coco_file(coco_row(sky="Clear"), coco_row(sky="fog"), coco_row())})
    assert "truth.json:1: the attribute 'sky' is missing" in data.error(counting("fog"))
    for word, is_ignored in (("ignore", True), ("count", False)):
        found = data.read(counting("fog", f"lacking: {word}")).set
        assert found.truths.ignored.tolist() == [True, False, is_ignored]
    assert "Check the spelling" in data.error(counting("[fog, clear]", "lacking: count"))


@pytest.mark.parametrize(
    ("rule", "counted"),
    [
        ("min_height: 20", [False, True, True]),
        ("max_width: 10", [True, True, False]),
        ("min_side: 20, max_side: 20", [False, True, False]),
        ("min_area: 200, max_area: 899", [False, True, False]),
        ("within: [5, 5, 35, 35]", [False, True, True]),
    ],
)
def test_count_if_bounds_are_inclusive(data, rule, counted):
    boxes = [(0.1, 0.1, 10, 10), (5.1, 5.1, 10, 20), (5, 5, 30, 30)]
    data.write({"truth.json": coco_file(*(coco_row(bbox=box) for box in boxes))})
    assert data.read(plus(COCO, f"count_if: {{{rule}}}")).set.truths.counted.tolist() == counted


def test_a_truth_that_does_not_count_forgives_its_detection(data):
    truth = coco_file(coco_row(), coco_row(bbox=(50, 50, 30, 30)))
    data.write({"truth.json": truth, "out/a.txt": "uav 1 0 0 10 10\nuav 1 50 50 80 80"})
    assert data.counts(plus(COCO, "count_if: {min_side: 20}"), TABLE_OUT) == (1, 0, 0)

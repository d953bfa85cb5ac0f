"""Objects that are drawn in several shapes or at an angle, in every format that can say so."""

import pytest

from tests.formats.samples import COCO, VOC, coco_file, coco_row, plus, voc_file, voc_object
from tests.formats.test_other_formats import CORNERS, CVAT, LABELME, cvat_file, predictions

LEFT, RIGHT, FAR = (10, 10, 20, 30), (25, 5, 60, 25), (70, 70, 80, 80)


def cvat_box(edges, more=""):
    return '<box xtl="{}" ytl="{}" xbr="{}" ybr="{}" {}/>'.format(*edges, more)


def in_cvat(*parts):
    def shape(label, edges, group, score=None):
        grouped = "" if group is None else f'group_id="{group}"'
        return cvat_box(edges, f'label="{label}" {grouped} score="{score or ""}"')

    return {"truth.xml": cvat_file("".join(shape(*part) for part in parts))}


def in_labelme(*parts):
    def shape(label, edges, group, score=None):
        return {"label": label, "points": [edges[:2], edges[2:]], "group_id": group, "score": score}

    return {"truth/day/a.json": {"shapes": [shape(*part) for part in parts]}}


def cvat_video(*tracks, size=6, meta="task", dumped=""):
    """A track is its tag's attributes, its box, and its frames: H if seen and o if outside."""
    elements = []
    for number, (more, edges, frames) in enumerate(tracks):
        boxes = [
            cvat_box(edges, f'frame="{frame}" keyframe="1" outside="{int(state == "o")}"')
            for frame, state in enumerate(frames)
            if state != " "
        ]
        elements.append(f'<track id="{number}" label="uav" {more}>{"".join(boxes)}</track>')
    head = f"<meta><{meta}><size>{size}</size></{meta}>{dumped}</meta>"
    return {"truth.xml": f"<annotations>{head}{''.join(elements)}</annotations>"}


@pytest.mark.parametrize(("source", "written"), [(CVAT, in_cvat), (LABELME, in_labelme)])
class TestGroups:
    def test_one_label_and_one_group_make_one_object(self, data, source, written):
        parts = [("uav", LEFT, 1), ("bird", FAR, 1), ("uav", FAR, 2), ("uav", RIGHT, 1)]
        loaded = data.write(written(*parts, ("uav", LEFT, None), ("uav", RIGHT, None))).read(source)
        assert [row.removeprefix("day/a ") for row in loaded.truths] == [
            "bird 70 70 80 80",
            "uav 70 70 80 80",
            "uav 10 5 60 30",
            "uav 10 10 20 30",
            "uav 25 5 60 25",
        ]
        assert loaded.set.not_counted == {"merged into another shape": 1}

    def test_a_detection_has_the_best_score_of_its_parts(self, data, source, written):
        parts = written(("uav", LEFT, 1, 0.9), ("uav", RIGHT, 1, 0.5))
        data.write(parts | {name.replace("truth", "out"): text for name, text in parts.items()})
        assert data.read(source, predictions(source)).detections == ["day/a uav 10 5 60 30 0.9"]

    def test_group_zero_is_a_group_only_in_labelme(self, data, source, written):
        loaded = data.write(written(("uav", LEFT, 0), ("uav", RIGHT, 0))).read(source)
        assert len(loaded.truths) == (1 if source == LABELME else 2)


def test_a_group_does_not_reach_into_another_image(data):
    (document,) = in_labelme(("uav", LEFT, 1)).values()
    assert (
        len(data.write({"truth/a.json": document, "truth/b.json": document}).read(LABELME).truths)
        == 2
    )


def test_a_reversed_part_is_refused_and_not_hidden_in_its_group(data):
    data.write(in_cvat(("uav", (20, 20, 15, 15), 1), ("uav", RIGHT, 1)))
    assert "corners are reversed" in data.error(CVAT)


def test_grouped_tracks_are_one_track_if_they_ever_meet(data):
    grouped = 'group_id="1"'
    tracks = (grouped, LEFT, "HHo"), (grouped, RIGHT, " HHo"), (grouped, FAR, "    HH")
    loaded = data.write(cvat_video(*tracks)).read(CVAT)
    assert loaded.truths[:3] == [
        "frame_000000 uav 10 10 20 30",
        "frame_000001 uav 10 5 60 30",
        "frame_000002 uav 25 5 60 25",
    ]
    assert loaded.set.track.tolist() == [0, 0, 0, 2, 2]


def test_the_points_of_a_labelme_mask_are_its_first_and_last_pixel(data):
    mask = {"label": "uav", "points": [[10.0, 10.0], [12.0, 12.0]], "shape_type": "mask"}
    assert data.write({"truth/a.json": {"shapes": [mask]}}).read(LABELME).truths == [
        "a uav 10 10 13 13"
    ]


def with_attributes(**attributes):
    """The box 10 20 30 60 with these attributes, in each format, as sources and their files."""
    pairs = attributes.items()
    nested = "".join(f"<attribute><name>{k}</name><value>{v}</value></attribute>" for k, v in pairs)
    children = "".join(f'<attribute name="{k}">{v}</attribute>' for k, v in pairs)
    more, corners = f"<attributes>{nested}</attributes>", [[10, 20], [30, 60]]
    shape = {"label": "uav", "shape_type": "rectangle", "points": corners, "attributes": attributes}
    return {
        "coco": (
            COCO,
            {"truth.json": coco_file(coco_row(bbox=(10, 20, 20, 40), attributes=attributes))},
        ),
        "voc": (VOC, {"truth/a.xml": voc_file(voc_object(box=(10, 20, 30, 60), more=more))}),
        "voc inclusive": (
            VOC.replace("edges", "inclusive"),
            {"truth/a.xml": voc_file(voc_object(box=(11, 21, 30, 60), more=more))},
        ),
        "cvat": (CVAT, {"truth.xml": cvat_file(f'<box label="uav" {CORNERS}>{children}</box>')}),
        "labelme": (LABELME, {"truth/a.json": {"shapes": [shape]}}),
    }


@pytest.mark.parametrize("name", with_attributes())
@pytest.mark.parametrize(
    ("rotation", "box"),
    [
        (0.0, "10 20 30 60"),
        (90.0, "0 30 40 50"),
        ("-270", "0 30 40 50"),
        (180, "10 20 30 60"),
        (30, "1.3397 17.6795 38.6603 62.3205"),
        ("left", "10 20 30 60"),
    ],
)
def test_a_rotation_attribute_turns_the_box_about_its_centre(data, name, rotation, box):
    source, files = with_attributes(rotation=rotation)[name]
    assert [row.partition(" uav ")[2] for row in data.write(files).read(source).truths] == [box]


@pytest.mark.parametrize("is_document", [False, True])
def test_a_detection_in_coco_is_turned_too(data, is_document):
    row = coco_row(bbox=(10, 20, 20, 40), score=1, attributes={"rotation": 90})
    data.write({"truth.json": coco_file(), "out.json": coco_file(row) if is_document else [row]})
    assert data.read(COCO, predictions(COCO)).detections == ["a uav 0 30 40 50 1"]


def test_in_cvats_own_xml_a_rotation_attribute_is_the_users(data):
    text = with_attributes(rotation=90)["cvat"][1]["truth.xml"]
    data.write({"truth.xml": text.replace("</meta>", "<dumped>today</dumped></meta>")})
    assert data.read(CVAT).truths == ["day/a uav 10 20 30 60"]


def test_a_box_round_an_outline_is_not_turned_again(data):
    row = coco_row(
        bbox=(0, 0, 9, 1), segmentation=[[0, 0, 9, 0, 9, 1]], attributes={"rotation": 90}
    )
    assert data.write({"truth.json": coco_file(row)}).read(COCO).truths == ["a uav 0 0 9 1"]


@pytest.mark.parametrize("name", ["coco", "voc"])
def test_cvats_other_attributes(data, name):
    def read(**attributes):
        source, files = with_attributes(**attributes)[name]
        return data.write(files).read(source)

    assert read(difficult=True).truths == ["a uav 10 20 30 60 ignored"]
    assert read(track_id=7, keyframe=False, outside=False).set.track.tolist() == [7]
    assert read(track_id=7, keyframe=True, outside=True).truths == []
    outdoors = read(track_id=7, outside=True, difficult=False)
    assert (outdoors.truths, outdoors.set.track) == (["a uav 10 20 30 60"], None)


DUMPED = "<dumped>today</dumped>"


@pytest.mark.parametrize(
    ("tracks", "options", "frame"),
    [
        (["HH  Ho"], {}, 2),
        (["H o"], {}, 1),
        (["  HH"], {"dumped": DUMPED}, 4),
        ([" Ho", "    Ho"], {"meta": "job"}, 0),
    ],
)
def test_frames_that_cvat_left_out_are_no_background(data, tracks, options, frame):
    data.write(cvat_video(*(("", LEFT, frames) for frames in tracks), **options))
    message = data.error(CVAT)
    assert message.startswith(f"truth.xml: the frame 'frame_00000{frame}' has no shape")
    assert "CVAT for images" in message
    assert len(data.read(plus(CVAT, "absent: background")).set.images) == 6
    seen = [
        f"frame_00000{at}" for frames in tracks for at, state in enumerate(frames) if state == "H"
    ]
    data.write({"kept.txt": "\n".join(seen)})
    assert list(data.read(plus(CVAT, "list: kept.txt")).set.images.ids) == seen


@pytest.mark.parametrize(
    ("tracks", "meta"),
    [
        (["Ho  HH"], "task"),
        ([" Ho", "    H"], "task"),
        (["HHo"], "job"),
        (["Ho", " Ho", "  Ho"], "job"),
        ([], "job"),
    ],
)
def test_frames_after_a_track_went_outside_are_background(data, tracks, meta):
    data.write(cvat_video(*(("", LEFT, frames) for frames in tracks), meta=meta, dumped=DUMPED))
    assert len(data.read(CVAT).set.images) == 6

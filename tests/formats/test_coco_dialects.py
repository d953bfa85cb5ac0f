"""What tools and data sets mean by COCO's keys, and the keys that they add."""

import math
import random

import pytest

from tests.formats.samples import COCO, COCO_OUT, YOLO, coco_file, coco_row, plus

# The pixels 2 to 4 of the columns 1 and 2, in an image of 10x10.
MASK = {"counts": [12, 3, 7, 3, 75], "size": [10, 10]}
PLAIN = [coco_row(bbox=(20 + 10 * n, 50, 5, 5)) for n in range(4)]


def mask_row(bbox=(1, 2, 2, 3), **more):
    return coco_row(bbox=bbox, iscrowd=1, segmentation=MASK, **more)


WITH_DOUBTFUL_CROWDS = {
    "many": coco_file(mask_row(), *PLAIN[:2]),
    "cvat": coco_file(mask_row(attributes={"occluded": False}), *PLAIN),
    "datumaro": coco_file(mask_row(), *PLAIN) | {"licenses": [{"name": "", "id": 0, "url": ""}]},
    "supervision": coco_file(mask_row(), *PLAIN)
    | {"categories": [{"id": 1, "name": "uav", "supercategory": "common-objects"}]},
}


@pytest.mark.parametrize("name", WITH_DOUBTFUL_CROWDS)
def test_crowds_that_may_be_masks_have_to_be_explained(data, name):
    data.write({"truth.json": WITH_DOUBTFUL_CROWDS[name]})
    assert "add `crowds: objects`" in data.error(COCO)
    assert data.read(plus(COCO, "crowds: objects")).truths[0] == "a uav 1 2 3 5"
    assert data.read(plus(COCO, "crowds: regions")).truths[0] == "a uav 1 2 3 5 crowd"


def test_a_quarter_of_crowds_from_no_such_tool_are_regions(data):
    data.write({"truth.json": coco_file(mask_row(), *PLAIN[:3])})
    assert data.read(COCO).truths[0] == "a uav 1 2 3 5 crowd"


def test_a_tool_that_wrote_no_crowd_needs_no_key(data):
    document = WITH_DOUBTFUL_CROWDS["datumaro"]
    data.write({"truth.json": document | {"annotations": document["annotations"][1:]}})
    assert len(data.read(COCO).truths) == 4


@pytest.mark.parametrize(("bbox", "box"), [((1, 2, 1, 2), "1 2 3 5"), ((0, 0, 9, 9), "0 0 9 9")])
def test_a_box_that_ends_at_its_masks_last_pixel_covers_it(data, bbox, box):
    data.write({"truth.json": coco_file(mask_row(bbox))})
    assert data.read(plus(COCO, "crowds: objects")).truths == [f"a uav {box}"]


@pytest.mark.parametrize("key", ["category_name", "class_name", "category", "label"])
def test_the_name_in_a_result_wins_over_its_id(data, key):
    rows = [coco_row(1, 1, score=1) | {key: "bird"}, coco_row(1, 0, score=1) | {key: "uav"}]
    data.write({"truth.json": coco_file(categories=("uav", "bird")), "out.json": rows})

    def classes(*sources):
        return [row.split()[1] for row in data.read(*sources).detections]

    assert classes(COCO, COCO_OUT) == ["bird", "uav"]
    assert classes(COCO, plus(COCO_OUT, "names: {0: bird, 1: uav}")) == ["uav", "bird"]


@pytest.mark.parametrize(
    ("outline", "box"),
    [
        ({"poly": [40, 40, 60, 45, 55, 60, 35, 55], "rbox": [0, 0, 1, 1, 0]}, "35 40 60 60"),
        ({"rbox": [50, 50, 40, 20, math.pi / 2]}, "40 30 60 70"),
        ({"poly": [[1, 2], [5, 9]]}, "1 2 5 9"),
        ({"poly": [1, 2]}, "1 2 1 2"),
        ({"segmentation": [[1, 2, 5, 9], [7, 1, 8, 2, 7, 3]]}, "1 1 8 9"),
        ({"bbox": [1, 1, 2, 2], "segmentation": [[5, 5]]}, "1 1 3 3"),
        ({"bbox": [1, 1, 2, 2], "segmentation": {"counts": "0", "size": [1, 1]}}, "1 1 3 3"),
    ],
)
def test_a_result_without_a_bbox_has_the_box_round_its_outline(data, outline, box):
    row = {"image_id": "a", "category_id": 0, "score": 1, **outline}
    data.write({"truth/a.txt": "", "out.json": [row]})
    found = data.read(plus(YOLO, "names: [uav]"), plus(COCO_OUT, "first_id: 0")).detections
    assert found == [f"a uav {box} 1"]


def test_a_polygon_of_no_points_is_no_detection_and_no_sound_truth(data):
    row = {"image_id": 1, "category_id": 1, "segmentation": []}
    data.write({"truth.json": coco_file(), "out.json": [row]})
    assert data.read(COCO, COCO_OUT).found.dropped == {"written as four zeros": 1}
    assert "`bbox`" in data.write({"truth.json": coco_file(row)}).error(COCO)


@pytest.mark.parametrize("outline", [{"poly": [1, 2, 3]}, {"rbox": [1, 2, 3, 4]}, {"poly": "x"}])
def test_a_broken_outline(data, outline):
    row = {"image_id": 1, "category_id": 1, **outline}
    data.write({"truth.json": coco_file(), "out.json": [row]})
    assert data.error(COCO, COCO_OUT).startswith("out.json:1: object missing required field `bbox`")


def lvis_file(rows, lists, categories="xyz"):
    """`lists` has the absent and the partly labelled categories of each image. None is no key."""
    document = coco_file(
        *rows, images=[f"{n}.jpg" for n in "abcdefgh"[: len(lists)]], categories=categories
    )
    for image, own in zip(document["images"], lists, strict=True):
        keys = zip(("neg_category_ids", "not_exhaustive_category_ids"), own, strict=True)
        image.update((key, ids) for key, ids in keys if ids is not None)
    return document


STRAYS = [coco_row(1, category, (50, 50, 9, 9), score=0.5) for category in (1, 2, 3)]


@pytest.mark.parametrize(
    ("lists", "rest", "false_positives"),
    [
        (([2], [1]), "", 1),
        (([], []), "", 1),
        (([2, 3, 99], []), "", 3),
        ((None, [1]), "", 2),
        ((None, None), "", 3),
        (([2], []), "classes: {x: [y], z: []}", 2),
        (([3], []), "classes: {x: [y], z: []}", 1),
        (([2], [1]), "ignore_classes: [y]", 0),
        (([2], [1]), "match: {protocol: coco}", 1),
    ],
)
def test_a_detection_is_false_only_if_its_class_is_labelled_in_full(
    data, lists, rest, false_positives
):
    data.write(
        {"truth.json": lvis_file([coco_row()], [lists]), "out.json": [coco_row(score=1), *STRAYS]}
    )
    assert data.counts(COCO, COCO_OUT, rest=rest) == (1, 0, false_positives)


def test_partly_labelled_images_against_a_plain_loop(data):
    rng, images, categories = random.Random(0), range(1, 9), range(1, 4)
    cells = [(image, category) for image in images for category in categories]
    state = {cell: rng.choice(["full", "partly", "absent", "unknown"]) for cell in cells}
    lists = [
        [[n for n in categories if state[image, n] == word] for word in ("absent", "partly")]
        for image in images
    ]
    truths = [coco_row(*cell) for cell in cells if state[cell] in ("full", "partly")]
    rows = [coco_row(*cell, score=1) for cell in cells] * 2
    data.write({"truth.json": lvis_file(truths, lists), "out.json": rows, "some.txt": "h\nb\nc\ne"})
    words = [state[cell] for cell in cells if cell[0] in (2, 3, 5, 8)]
    hits = words.count("full") + words.count("partly")
    expected = (hits, 0, words.count("full") + 2 * words.count("absent"))
    assert data.counts(plus(COCO, "list: some.txt"), COCO_OUT) == expected


def test_an_lvis_image_is_named_by_its_url(data):
    document = lvis_file([coco_row()], [([], [])])
    del document["images"][0]["file_name"]
    document["images"][0]["coco_url"] = "http://example.org/val2017/000139.jpg"
    assert data.write({"truth.json": document}).read(COCO).set.images.ids == ["000139"]


@pytest.mark.parametrize(
    ("written", "tracks"),
    [([3, 4], [3, 4]), (["3", 4.0], [3, 4]), ([0, 0], [0, 0]), ([None, 4], [-1, 4])],
)
def test_an_annotations_track_id(data, written, tracks):
    rows = [row | {"track_id": track} for row, track in zip(PLAIN, written, strict=False)]
    assert data.write({"truth.json": coco_file(*rows)}).read(COCO).set.track.tolist() == tracks

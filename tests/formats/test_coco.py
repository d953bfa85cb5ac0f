import json

import pytest

from tests.formats.samples import COCO, COCO_OUT, YOLO, YOLO_OUT, T, coco_file, coco_row, plus

HIT = {"bbox": (40, 40, 20, 20), "score": 0.9}


def test_ids_from_zero_and_a_copy_as_predictions(data):
    document = coco_file(coco_row(0, 0), coco_row(1, 1), images="ab", categories="xy", first=0)
    assert data.write({"truth.json": document, "out.json": document}).counts(COCO, COCO_OUT) == (
        2,
        0,
        0,
    )


def test_a_document_joins_by_file_name_and_class_name(data):
    truth = coco_file(images=("a.jpg", "b.jpg"), categories=("uav", "bird"))
    found = coco_file(coco_row(score=0.5), images=("b.png",), categories=("bird",))
    loaded = data.write({"truth.json": truth, "out.json": found}).read(COCO, COCO_OUT)
    assert loaded.detections == ["b bird 0 0 10 10 0.5"]


@pytest.mark.parametrize(
    ("protocol", "on_it", "counts"),
    [
        ("size-split", 1, (1, 0, 0)),
        ("size-split", 0, (1, 0, 0)),
        ("coco", 1, (2, 0, 0)),
        ("coco", 0, (1, 1, 0)),
    ],
)
def test_ignore(data, protocol, on_it, counts):
    truth = coco_file(coco_row(ignore=1, iscrowd=0), coco_row(bbox=HIT["bbox"]))
    data.write({"truth.json": truth, "out.json": [coco_row(**HIT)] + on_it * [coco_row(score=1)]})
    assert data.counts(COCO, COCO_OUT, rest=f"match: {{protocol: {protocol}}}") == counts


def test_crowds_areas_fields_and_the_order_of_images(data):
    truth = coco_file(
        coco_row(1, iscrowd=True, area=5), coco_row(2), images=("z.jpg", "sub\\a.jpg")
    )
    truth["images"][0]["night"] = True
    truth["images"].reverse()
    loaded = data.write({"truth.json": truth}).read(plus(COCO, "crowds: regions"))
    assert loaded.truths == ["z uav 0 0 10 10 crowd", "sub/a uav 0 0 10 10"]
    assert loaded.set.truths.stated_area.tolist() == [5, 100]
    assert loaded.set.fields["night"] == ["true", None]


@pytest.mark.parametrize(
    ("rows", "images"),
    [
        ([coco_row(1), coco_row("2")], ["000012", "000001"]),
        ([coco_row(12), coco_row(1)], ["000012", "000001"]),
        ([coco_row(1, file_name="000001.jpg")], ["000001"]),
        ([coco_row(1, file_name="000001.jpg"), coco_row(2)], ["000012", "000001"]),
        ([coco_row(20240101123456789)], ["20240101123456789"]),
    ],
)
def test_one_rule_joins_a_file_of_results(data, rows, images):
    truth = coco_file(images=("000012.jpg", "000001.jpg", "20240101123456789.jpg"))
    data.write({"truth.json": truth, "out.json": [{**row, "score": 1} for row in rows]})
    assert [row.split()[0] for row in data.read(COCO, COCO_OUT).detections] == images


def test_results_that_need_two_rules(data):
    data.write(
        {
            "truth.json": coco_file(images=("12.jpg", "b.jpg")),
            "out.json": [coco_row(2), coco_row(12)],
        }
    )
    assert "the image '12' is not in `truth`" in data.error(COCO, COCO_OUT)


@pytest.mark.parametrize(
    ("row", "keys"),
    [
        (coco_row(12, 1), "first_id: 0"),
        (coco_row(12, 2), "first_id: 1"),
        (coco_row(12, 2, file_name="000012.jpg"), "first_id: 1"),
        (coco_row("000012", 7), "names: {7: bird}"),
    ],
)
def test_each_generation_of_ultralytics_results(data, row, keys):
    data.write({"truth/000012.txt": T, "out.json": [{**row, **HIT}]})
    truth = plus(YOLO, "names: [uav, bird]")
    assert data.read(truth, plus(COCO_OUT, keys)).detections == ["000012 bird 40 40 60 60 0.9"]
    assert "need `first_id`" in data.error(truth, COCO_OUT)


def test_a_number_that_fits_two_stems(data):
    data.write({"truth/1.txt": T, "truth/01.txt": T, "out.json": [coco_row(1, 0)]})
    assert "'1' could be '01', '1'" in data.error(YOLO, plus(COCO_OUT, "first_id: 0"))


def test_no_results_on_a_set_of_backgrounds_pass(data, project):
    data.write({"truth/sky.txt": "", "out.json": []}).spec(YOLO, COCO_OUT)
    project.run().assert_outcomes(passed=1)


def test_ids_that_are_all_one_too_high(data):
    rows = [coco_row(1, 2, score=1), coco_row(1, 3, score=1)]
    message = data.write({"truth.json": coco_file(categories="xy"), "out.json": rows}).error(
        COCO, COCO_OUT
    )
    assert "one too high. If so, add `first_id: 2`" in message
    assert [row[2] for row in data.read(COCO, plus(COCO_OUT, "first_id: 2")).detections] == [
        "x",
        "y",
    ]


def test_roboflows_parent_category_is_no_class(data):
    truth = coco_file(coco_row(0, 1), categories=("things", "uav"), first=0)
    truth["categories"][0]["supercategory"], truth["categories"][1]["supercategory"] = (
        "none",
        "things",
    )
    data.write({"truth.json": truth, "out/a.txt": T, "out.json": [coco_row(0, 0, **HIT)]})
    loaded = data.read(COCO, YOLO_OUT)
    assert (loaded.set.classes, loaded.detections) == (["uav"], ["a uav 40 40 60 60"])
    assert "one too low. If so, add `first_id: 0`" in data.error(COCO, COCO_OUT)


def test_shards_number_their_own_images_and_categories(data):
    one = coco_file(coco_row(), images=["a.jpg"], categories=["uav"])
    two = coco_file(coco_row(), images=["b.jpg"], categories=["bird"])
    data.write({"1.json": one, "2.json": two, "out/r.json": [coco_row(score=1)]})
    truth = "{format: coco, path: '*.json'}"
    assert data.read(truth).truths == ["a uav 0 0 10 10", "b bird 0 0 10 10"]
    assert "'1' could be" in data.error(truth, "{format: coco, path: out}")


@pytest.mark.parametrize(
    ("key", "entry", "expected"),
    [
        ("images", {"id": 1, "file_name": "b.jpg"}, "the image id '1' is given twice"),
        ("images", {"id": 2, "file_name": "a.png"}, "are both 'a'"),
        ("images", {"file_name": "b.jpg"}, "this image has no id"),
        ("categories", {"id": 1, "name": "bird"}, "the category id 1 is both 'uav' and 'bird'"),
        ("categories", {"id": 2}, "missing required field `name`"),
        ("annotations", coco_row(image=9), "the id '9' is not in 'images'"),
        ("annotations", coco_row(category=9), "the id '9' is not in 'categories'"),
        ("annotations", coco_row(bbox=(0, 0, -1, 5)), "the box runs from"),
        ("annotations", coco_row(bbox=(0, 0, 1, 5, 45)), "`bbox`"),
        ("annotations", {"image_id": 1, "category_id": 1}, "missing required field `bbox`"),
    ],
)
def test_a_wrong_entry_is_named_with_its_line(data, key, entry, expected):
    document = coco_file(coco_row())
    document[key].append("HERE")
    before, after = json.dumps(document, indent=1).split('"HERE"')
    message = data.write({"truth.json": before + json.dumps(entry) + after}).error(COCO)
    assert message.startswith(f"truth.json:{len(before.splitlines())}: ")
    assert expected in message


@pytest.mark.parametrize(
    ("odd", "expected"),
    [
        (json.dumps(coco_row(score=float("nan"))), "has NaN or infinity"),
        (json.dumps(coco_row(bbox=(0, -float("inf"), 1, 1), score=1)), "has NaN or infinity"),
        (json.dumps(coco_row(bbox=(5, 5, 5e9, 1), score=1)), "the box runs from 5,5 to 5e+09,6"),
        (json.dumps(coco_row(bbox=(1e308,) * 4, score=1)), "the box runs from"),
        (json.dumps(coco_row()), "this box has no score"),
        (json.dumps(coco_row(score="high")), "expected `float | null`, got `str`"),
        (json.dumps(coco_row(image=7, score=1)), "the image '7' is not in `truth`"),
        (json.dumps(coco_row(score="nan")), "expected `float`"),
        ("{]", "is not valid JSON"),
    ],
)
def test_a_wrong_row_deep_in_a_long_file(data, odd, expected):
    rows = [json.dumps(coco_row(score=0.5))] * 5000
    rows[4000] = odd
    data.write({"truth.json": coco_file(), "out.json": "[\n" + ",\n".join(rows) + "\n]"})
    assert data.error(COCO, COCO_OUT).startswith(f"out.json:4002: {expected}")


@pytest.mark.parametrize("more", [{}, {"note": '"}, {"' * 9}, {"parts": [{"a": 1}, {"b": 2}] * 9}])
def test_no_row_is_lost_where_a_long_file_is_cut_into_pieces(data, more):
    rows = [coco_row(bbox=(n, 0, 1, 1), score=n / 9000, **more) for n in range(9000)]
    data.write({"truth.json": coco_file(), "out.json": "\ufeff" + json.dumps(rows)})
    boxes = data.read(COCO, COCO_OUT).found.boxes
    assert boxes.xyxy.tolist() == [[n, 0, n + 1, 1] for n in range(9000)]
    assert boxes.score.tolist() == [row["score"] for row in rows]


def test_annotations_that_share_an_id_are_both_read(data):
    truth = coco_file(coco_row(id=1), coco_row(id=1, bbox=(20, 0, 10, 10)))
    assert data.write({"truth.json": truth}).read(COCO).truths == [
        "a uav 0 0 10 10",
        "a uav 20 0 30 10",
    ]


def test_numbers_in_quotes(data):
    data.write({"truth.json": coco_file(), "out.json": [coco_row("1", "1", "0099", score="0.5")]})
    assert data.read(COCO, COCO_OUT).detections == ["a uav 0 0 9 9 0.5"]


def test_json_of_another_kind_or_encoding(data):
    assert "A COCO file has 'images'" in data.write({"truth.json": [coco_row()]}).error(COCO)
    text = json.dumps(coco_file(coco_row(), categories=["无人机"]), ensure_ascii=False)
    assert "`encoding`" in data.write({"truth.json": text.encode("gbk")}).error(COCO)
    assert data.read(plus(COCO, "encoding: gbk")).set.classes == ["无人机"]


def test_an_attribute_that_cannot_be_read_does_not_cost_the_others_theirs(data):
    rows = [coco_row(attributes={"hidden": "no", "depth": 1.5})] * 2
    data.write({"truth.json": json.dumps(coco_file(*rows)).replace("1.5", "1e999", 1)})
    assert "out of range" in data.error(plus(COCO, "count_if: {attributes: {hidden: 'no'}}"))

"""Where a row names its class as well as numbering it, the ids may be the model's own."""

import pytest

from tests.formats.samples import COCO, COCO_OUT, YOLO, T, coco_file, coco_row, plus

COLUMNS = "{image: image, class: class_id, x1: x1, y1: y1, x2: x2, y2: y2}"
OUT = f"{{format: table, path: out, columns: {COLUMNS}}}"
TRUTH = OUT.replace("path: out", "path: truth.csv")


def table(header, *rows):
    lines = [f"image,x1,y1,x2,y2,class_id,{header}", *(f"a,0,0,10,10,{row}" for row in rows)]
    return "\n".join(lines)


def classes_read(data, source=OUT, truth=COCO, rest=""):
    data.write({"truth.json": coco_file(coco_row(), categories=("car", "bus", "truck"))})
    return [row.split()[1] for row in data.read(truth, source, rest=rest).detections]


@pytest.mark.parametrize("header", ["class_name", "Category Name", "name", "label"])
@pytest.mark.parametrize(
    "source", [OUT, plus(OUT, "first_id: 1"), plus(OUT, "names: [car, bus, truck]")]
)
def test_the_name_counts(data, header, source):
    data.write({"out/1.csv": table(header, "1,car", "2,truck")})
    assert classes_read(data, source) == ["car", "truck"]


def test_each_shard_may_number_them_in_its_own_way(data):
    data.write(
        {"out/1.csv": table("class_name", "0,car"), "out/2.csv": table("class_name", "0,bus")}
    )
    assert classes_read(data) == ["car", "bus"]


def test_a_row_without_a_name_takes_that_of_its_id(data):
    assert (
        classes_read(data.write({"out/1.csv": table("class_name", "1,bus", "1,")})) == ["bus"] * 2
    )
    data.write({"out/1.csv": table("class_name", "1,bus", "2,")})
    assert "1.csv:3: the class id '2' has no name" in data.error(COCO, OUT)


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("name", ["0,a.jpg"]),
        ("label", ["0,hit", "0,miss"]),
        ("category", ["0,vehicle", "1,vehicle"]),
        ("class_name", ["0,7"]),
    ],
)
def test_a_column_that_names_no_class_is_passed_over(data, header, rows):
    assert classes_read(data.write({"out/1.csv": table(header, *rows)}))[0] == "car"


def test_names_replace_what_the_rows_call_a_class(data):
    data.write({"truth.json": coco_file(), "out/1.csv": table("class_name", "0,Auto", "1,truck")})
    assert (
        "To use the class ids in the rows instead of the class names, give `names`"
        in data.error(COCO, OUT)
    )
    assert classes_read(data, plus(OUT, "names: [car, truck]")) == ["car", "truck"]
    assert classes_read(data, plus(OUT, "names: {0: truck, 1: car}")) == ["truck", "car"]
    assert classes_read(data, rest="classes: [car, truck]\nignore_classes: rest") == ["truck"]


def test_a_truth_that_knows_only_ids_goes_by_them(data):
    data.write({"truth/a.txt": T, "out/1.csv": table("class_name", "0,car")})
    assert classes_read(data, truth=YOLO) == ["0"]


def test_a_truth_with_both_keeps_its_ids_as_classes(data):
    data.write({"truth.csv": table("class_name", "1,car", "2,bus")})
    data.write({"out/1.csv": table("class_name", "1,bus", "0,car")})
    assert classes_read(data, truth=TRUTH) == ["2", "1"]


@pytest.mark.parametrize(
    ("key", "words", "hits"),
    [
        ("name", ["uav", "bird"], 2),
        ("class", ["uav", "bird"], 2),
        ("name", ["a.jpg", "a.jpg"], 0),
    ],
)
def test_a_coco_results_name_counts_if_it_is_one_word_for_each_id(data, key, words, hits):
    boxes = (0, 0, 9, 9), (20, 20, 9, 9)
    truths = (coco_row(1, number, box) for number, box in zip((1, 2), boxes, strict=True))
    found = zip((2, 1), boxes, words, strict=True)
    rows = [coco_row(1, number, box, score=0.9, **{key: word}) for number, box, word in found]
    data.write({"truth.json": coco_file(*truths, categories=["uav", "bird"]), "out.json": rows})
    assert data.counts(COCO, COCO_OUT)[0] == hits

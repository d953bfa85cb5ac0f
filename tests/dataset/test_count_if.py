"""A slip in `count_if` must not quietly shrink the set that a gate looks at."""

import pytest

from tests.formats.samples import COCO, coco_file, coco_row, plus


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("attributes: {cover: [none, partal]}", "Check the spelling"),
        ("attributes: {visible: [0.65, 1]}", "For a range, write {min: 0.65, max: 1}"),
        ("min_height: 200", "ignores every truth"),
    ],
)
def test_a_slip_is_an_error(project, rule, expected):
    box = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 20, 20]}
    boxes = [box | {"cover": "none", "visible": 1}, box | {"cover": "partial", "visible": 0.8}]
    images, categories = [{"id": 1, "file_name": "a.png"}], [{"id": 1, "name": "uav"}]
    project.write("t.json", {"images": images, "categories": categories, "annotations": boxes})
    project.write("p.json", [box | {"score": 1}])
    project.spec(
        f"truth: {{format: coco, path: t.json, count_if: {{{rule}}}}}\n"
        "predictions: {format: coco, path: p.json}\nmin_score: 0\ngates: [{max_false_positives: 0}]"
    )
    assert expected in project.error()


@pytest.mark.parametrize(
    ("attributes", "ignored"),
    [
        ("cover: [none, partly_occluded]", [False, True, False]),
        ("visible: {min: 0.65}", [False, False, True]),
        ("visible: {min: 0.5, max: 0.8}", [True, False, False]),
        ("visible: {in: [0.5, 1]}", [False, True, False]),
    ],
)
def test_values_and_ranges(data, attributes, ignored):
    values = ("none", 1), ("fully_occluded", 0.8), ("none", 0.5)
    data.write({"truth.json": coco_file(*(coco_row(cover=c, visible=v) for c, v in values))})
    found = data.read(plus(COCO, f"count_if: {{attributes: {{{attributes}}}}}")).set
    assert found.truths.ignored.tolist() == ignored
    assert found.not_counted == {"outside count_if": 1}

"""A slip in `count_if` must not quietly shrink the set that a gate looks at."""

import pytest


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("attributes: {cover: [none, partal]}", "Check the spelling"),
        ("attributes: {visible: [0.65, 1]}", "exact values, not a range"),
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

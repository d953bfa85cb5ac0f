"""Small inputs on which hand-made scripts and common tools give a wrong number."""

import pytest

GATE = "gates: [{max_misses: 1000}]"
SIZES = "sizes: {small: {max_side: 10}, large: rest}\n"
T, F = "0 .5 .5 .2 .2", "0 .1 .1 .1 .1"


def count(project, truths, detections, rest=""):
    project.scene({"a": truths}, {"a": detections}, rest + GATE)
    return project.counts()


def yolo(project, truths, detections, rest=GATE, truth_keys=""):
    project.tables("labels", truths)
    project.tables("found", detections)
    project.spec(
        f"truth: {{format: yolo, path: labels{truth_keys}}}\n"
        f"predictions: {{format: yolo, path: found}}\n{rest}"
    )


def coco(project, annotations, results, rest):
    common = {"image_id": 1, "category_id": 1}
    truth = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 640, "height": 480}],
        "categories": [{"id": 1, "name": "a"}],
        "annotations": [{"id": n, **common, **own} for n, own in enumerate(annotations, 1)],
    }
    project.write("truth.json", truth)
    project.write("found.json", [{**common, "bbox": bbox, "score": 0.9} for bbox in results])
    project.spec(
        "truth: {format: coco, path: truth.json, crowds: regions}\n"
        "predictions: {format: coco, path: found.json}\n"
        f"min_score: 0\n{rest}{GATE}"
    )
    return project.counts()


def values(project):
    return {name: gate.value for name, gate in project.gates().items()}


def test_a_detection_just_over_the_boundary_is_a_small_hit(project):
    rest = SIZES + "classes: {UAV: [UAV_S, UAV_L]}\n"
    counts = count(project, ["UAV_S 0 0 10 10"], ["UAV_L .9 0 0 10 11"], rest)
    assert counts["UAV", "small"] == counts["total"] == (1, 0, 0)


def test_labels_that_are_not_merged_do_not_match(project):
    counts = count(
        project, ["UAV_S 0 0 10 10"], ["UAV_L .9 0 0 10 11"], "classes: [UAV_S, UAV_L]\n"
    )
    assert (counts["UAV_S", "all"], counts["UAV_L", "all"]) == ((0, 1, 0), (0, 0, 1))


def test_the_mean_over_cells_does_not_let_large_objects_hide_a_small_one(project):
    large = [f"{x} 0 {x + 50} 50" for x in range(100, 1000, 100)]
    project.scene(
        {"a": [f"a {box}" for box in ["0 0 10 10", *large]]},
        {"a": [f"a .9 {box}" for box in large]},
        SIZES + "gates: [{max_miss_rate: 99%}, {average: cells, max_miss_rate: 99%}]",
    )
    assert values(project) == {"all::max_miss_rate": 0.1, "all::cells-max_miss_rate": 0.5}


def test_the_mean_over_images_weighs_each_image_alike(project):
    project.scene(
        {"a": ["a 0 0 9 9"], "b": [f"a {x} 0 {x + 9} 9" for x in range(0, 90, 10)]},
        {"a": ["a .9 0 0 9 9"]},
        "gates: [{max_miss_rate: 99%}, {average: images, max_miss_rate: 99%}]",
    )
    assert values(project) == {"all::max_miss_rate": 0.9, "all::images-max_miss_rate": 0.5}


@pytest.mark.parametrize(
    ("truths", "detections", "expected"),
    [
        pytest.param([T], [T, F], (1, 0, 1), id="a false positive"),
        pytest.param([T], [T, T], (1, 0, 1), id="a duplicate"),
        pytest.param([T, "0 .52 .5 .2 .2"], [T], (1, 1, 0), id="one detection on two truths"),
        pytest.param([T], ["0 .55 .55 .16 .16"], (0, 1, 1), id="a fit only if read as corners"),
        pytest.param([T], ["0 .47 .47 .15 .15"], (1, 0, 0), id="a fit only if read as centres"),
        pytest.param([T, "1 .1 .1 .1 .1"], [T], (1, 1, 0), id="a class with no detection"),
    ],
)
def test_yolo_rows(project, truths, detections, expected):
    yolo(project, {"a": truths}, {"a": detections})
    assert project.counts()["total"] == expected


@pytest.mark.parametrize("strays", [[], ["1 .8 .8 .1 .1"]])
def test_rates_over_images_take_in_the_empty_ones(project, strays):
    yolo(
        project,
        {"a": [T], "b": [], "c": []},
        {"a": [T, *strays], "b": [F, *strays], "c": strays},
        "gates: [{class: a, min_precision: 1%, max_fppi: 9, max_false_positive_rate: 99%}]",
        truth_keys=", names: [a, b]",
    )
    assert values(project) == {
        "a::min_precision": 0.5,
        "a::max_fppi": 1 / 3,
        "a::max_false_positive_rate": 0.5,
    }


@pytest.mark.parametrize(("protocol", "expected"), [("size-split", (2, 0, 0)), ("voc", (1, 1, 1))])
def test_only_voc_denies_a_second_choice(project, protocol, expected):
    truths, detections = ["a 0 0 10 10", "a 2 0 12 10"], ["a .9 0 0 10 10", "a .8 0 0 11 10"]
    counts = count(project, truths, detections, f"match: {{protocol: {protocol}}}\n")
    assert counts["total"] == expected


@pytest.mark.parametrize(
    ("truth", "detection"), [("0 0 10 10", "0 0 10 5"), ("0.1 0.1 0.8 0.7", "0.1 0.1 0.8 0.4")]
)
def test_an_iou_at_the_threshold_is_a_hit(project, truth, detection):
    assert count(project, [f"a {truth}"], [f"a .9 {detection}"])["total"] == (1, 0, 0)


def test_a_hit_of_one_size_is_no_false_positive_in_another(project):
    boxes = ["0 0 10 10", "100 100 300 300"]
    counts = count(project, [f"a {b}" for b in boxes], [f"a .9 {b}" for b in boxes], SIZES)
    assert counts["a", "small"] == counts["a", "large"] == (1, 0, 0)


def test_a_better_detection_of_another_class_takes_nothing(project):
    detections = ["b .9 0 0 10 10", "a .6 0 0 10 8"]
    counts = count(project, ["a 0 0 10 10"], detections, "classes: [a, b]\n")
    assert (counts["a", "all"], counts["b", "all"]) == ((1, 0, 0), (0, 0, 1))


def test_a_crowd_absorbs_any_number_of_detections(project):
    truths = [{"bbox": [0, 0, 100, 100], "iscrowd": 1}, {"bbox": [200, 0, 10, 10]}]
    results = [[10, 10, 10, 10], [30, 30, 10, 10], [200, 0, 10, 10]]
    assert coco(project, truths, results, "")["total"] == (1, 0, 0)


def test_a_gate_on_one_class_knows_nothing_of_another(project):
    project.scene(
        {"a": ["ant 0 0 9 9", "zebra 20 0 29 9"]},
        {"a": ["ant .9 0 0 9 9", "ant .9 50 0 59 9"]},
        "gates: [{class: ant, max_misses: 0, min_f1: 99%}]",
    )
    gates = project.gates()
    assert (gates["ant::max_misses"].outcome, gates["ant::max_misses"].value) == ("passed", 0)
    assert gates["ant::min_f1"].outcome == "failed"
    assert "zebra" not in repr(gates)


@pytest.mark.parametrize(("protocol", "size"), [("size-split", "large"), ("coco", "small")])
def test_only_coco_goes_by_the_stated_area(project, protocol, size):
    rest = f"sizes: coco\nmatch: {{protocol: {protocol}}}\n"
    counts = coco(project, [{"bbox": [0, 0, 100, 100], "area": 500}], [[200, 0, 50, 50]], rest)
    assert [key[1] for key, cell in counts.items() if key != "total" and cell[1]] == [size]


def test_scores_outside_0_to_1_are_compared_as_they_are(project):
    truths, detections = ["a 0 0 9 9", "a 20 0 29 9"], ["a 1.134 0 0 9 9", "a 0 20 0 29 9"]
    assert count(project, truths, detections, "min_score: 0.25\n")["total"] == (1, 1, 0)


def test_there_is_no_cap_on_detections(project):
    strays = [f"a .95 {x} 20 {x + 9} 29" for x in range(0, 1500, 10)]
    assert count(project, ["a 0 0 9 9"], [*strays, "a .9 0 0 9 9"])["total"] == (1, 0, 150)


def test_a_class_with_no_truths_has_false_positives_and_no_miss_rate(project):
    project.scene(
        {"a": ["a 0 0 9 9"]},
        {"a": ["a .9 0 0 9 9", "b .9 20 0 29 9"]},
        "classes: [a, b]\ngates: [{class: b, max_false_positives: 0, max_miss_rate: 99%}]",
    )
    assert {name: (gate.outcome, gate.value) for name, gate in project.gates().items()} == {
        "b::max_false_positives": ("failed", 1),
        "b::max_miss_rate": ("error", None),
    }


def test_a_class_with_no_results_file_stays_in_the_means(project):
    project.tables("truth", {"one": ["a 0 0 9 9", "b 20 0 29 9"]})
    project.write("results/comp4_det_test_a.txt", "one .9 0 0 9 9\n")
    project.spec("""
        truth: {format: table, path: truth, columns: [class, x1, y1, x2, y2]}
        predictions: {format: voc-results, path: results, pixels: edges}
        min_score: 0
        gates: [{average: cells, max_miss_rate: 99%}, {min_ap: 1%}]
    """)
    assert project.counts()["b", "all"] == (0, 1, 0)
    assert values(project) == {"all::cells-max_miss_rate": 0.5, "all::min_ap": 0.5}


@pytest.mark.parametrize("bound", ["max_side: 10", "max_area: 100"])
@pytest.mark.parametrize("corner", [0, 101, 333, 757])
def test_six_decimals_do_not_push_a_box_over_a_boundary(project, bound, corner):
    row = f"0 {(corner + 5) / 1024:.6f} {(corner + 5) / 768:.6f} {10 / 1024:.6f} {10 / 768:.6f}"
    rest = f"sizes: {{small: {{{bound}}}, large: rest}}\n{GATE}"
    yolo(project, {"a": [row]}, {"a": [row]}, rest, ", image_size: [1024, 768]")
    assert project.counts()["0", "small"] == (1, 0, 0)


@pytest.mark.parametrize(
    ("rule", "expected"), [("iou: 0.5", (0, 1, 1)), ("center_distance: 3", (1, 0, 0))]
)
def test_centre_distance_finds_a_tiny_target_with_no_overlap(project, rule, expected):
    counts = count(project, ["a 0 0 2 2"], ["a .9 2 1 4 3"], f"match: {{{rule}}}\n")
    assert counts["total"] == expected


def test_lamr_takes_a_miss_rate_of_1_before_the_first_false_positive(project):
    truths = {f"empty{n}": [] for n in range(9)} | {"a": ["a 0 0 9 9", "a 20 0 29 9"]}
    project.scene(truths, {"a": ["a .9 50 0 59 9", "a .8 0 0 9 9"]}, "gates: [{max_lamr: 99%}]")
    assert values(project) == {"all::max_lamr": pytest.approx(0.680, abs=5e-4)}


@pytest.mark.parametrize(
    ("rule", "name"),
    [
        (SIZES, "sizes"),
        ("match: {center_distance: 0}\n", "center_distance"),
        ("match: {nwd: 0.5}\n", "nwd"),
    ],
)
def test_a_pixel_rule_without_pixels_is_an_error(project, rule, name):
    yolo(project, {"a": [T]}, {"a": [T]}, rule + GATE)
    message = project.error()
    assert f"gate.detgate.yaml:3: `{name}` needs pixels" in message
    assert "image_size" in message


def test_a_curve_metric_without_scores_is_an_error(project):
    yolo(project, {"a": [T]}, {"a": [T]}, "gates: [{min_ap: 1%}]")
    assert "score" in project.error()

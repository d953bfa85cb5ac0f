import pytest

BOTH = "gates: [{class: all, max_misses: 0, max_false_positives: 0}]"
ELSEWHERE = "a 0.9 900 900 950 950"


def explain(project, truths, detections, rules="", kind="misses"):
    """The (cause, detail) of each mistake in one image, beside a second with a plain hit."""
    project.scene(
        {"x": truths, "y": ["a 900 900 950 950", "b 800 800 850 850"]},
        {"x": detections, "y": [ELSEWHERE, "b 0.9 800 800 850 850"]},
        f"{rules}\n{BOTH}",
    )
    gate = project.gates()[f"all::max_{kind}"]
    assert gate.outcome in ("passed", "failed"), gate.message
    return [(one.cause, one.detail) for group in gate.mistakes for one in group.first]


def explain_false(project, truths, detections, rules=""):
    return explain(project, truths, detections, rules, "false_positives")


def test_each_cause_of_a_miss_reads_as_documented(project):
    names = ["night/031", "night/032", "night/033", "night/034"]
    found = ["UAV 0.80 100 100 106 106"]
    project.scene(
        {name: ["UAV 100 100 106 106"] for name in names},
        {
            "night/032": ["UAV 0.38 100 100 106 106"],
            "night/033": ["UAV 0.80 102 101 108 107"],
            "night/034": ["bird 0.80 100 100 106 106"],
        },
        "min_score: 0.4\nclasses: [UAV, bird]\ngates: [{class: UAV, max_miss_rate: 8%}]",
        baseline=dict.fromkeys(names[1:], found),
    )
    result = project.run()
    result.stdout.fnmatch_lines(
        [
            "newly missed (3)",
            "  night/032  6x6 at 100,100  low score    0.38, was 0.80",
            "  night/033  6x6 at 100,100  poor fit     IoU 0.38, centre 2.2 px away",
            "  night/034  6x6 at 100,100  wrong class  bird 0.80",
            "also missed by the baseline (1)",
            "  night/031  6x6 at 100,100  not detected",
        ],
        consecutive=True,
    )


@pytest.mark.parametrize(
    ("detections", "expected"),
    [
        (["a 0.249 0 0 10 10"], ("low score", "0.249")),
        (["a 0.1 0 0 10 10", "b 0.9 0 0 10 10", "a 0.9 5 0 15 10"], ("low score", "0.10")),
        (["b 0.7 0 0 10 10", "a 0.9 5 0 15 10"], ("wrong class", "b 0.70")),
        (["a 0.9 0 0 10 4.99"], ("poor fit", "IoU 0.499, centre 2.5 px away")),
        (["a 0.9 7 0 17 10", "a 0.5 5 0 15 10"], ("poor fit", "IoU 0.33, centre 5.0 px away")),
        (["a 0.1 5 0 15 10"], ("not detected", "")),
        (["b 0.1 0 0 10 10"], ("not detected", "")),
        (["b 0.9 5 0 15 10"], ("not detected", "")),
        (["a 0.9 9 9 300 300"], ("not detected", "")),
    ],
)
def test_the_first_cause_that_applies_to_a_miss(project, detections, expected):
    assert explain(project, ["a 0 0 10 10"], detections) == [expected]


def test_taken_names_the_neighbour(project):
    found = explain(project, ["a 0 0 10 10", "a 2 0 12 10"], ["a 0.9 0 0 10 10"])
    assert found == [("taken", "IoU 0.67, went to 10x10 at 0,0")]


def test_a_low_score_that_a_neighbour_would_take_is_not_this_truths(project):
    found = explain(project, ["a 0 0 10 10", "a 2 0 12 10"], ["a 0.1 0 0 10 10"])
    assert found == [("low score", "0.10"), ("not detected", "")]


def test_a_near_miss_on_a_tiny_target_is_a_poor_fit_on_both_sides(project):
    scene = ["a 100 100 103 103"], ["a 0.9 104 100 107 103"]
    assert explain(project, *scene) == [("poor fit", "IoU 0.00, centre 4.0 px away")]
    assert explain_false(project, *scene) == [
        ("poor fit", "score 0.90, IoU 0.00, centre 4.0 px away")
    ]


@pytest.mark.parametrize("extra", [[], ["a 0.8 0 0 100 101"], ["a 0.8 0 0 100 220"]])
def test_what_belongs_to_a_found_neighbour_is_not_a_poor_fit(project, extra):
    found = explain(project, ["a 0 0 100 100", "a 60 0 160 100"], ["a 0.9 0 0 100 100", *extra])
    assert found == [("not detected", "")]


def test_one_box_around_two_truths_is_the_poor_fit_of_both(project):
    found = explain(project, ["a 0 0 100 100", "a 120 0 220 100"], ["a 0.9 0 0 220 100"])
    assert [cause for cause, _ in found] == ["poor fit", "poor fit"]


def test_the_hit_on_a_rider_is_not_the_wrong_class_of_the_bicycle(project):
    found = explain(project, ["a 0 0 100 100", "b 0 10 100 110"], ["b 0.9 0 10 100 110"])
    assert found == [("not detected", "")]


@pytest.mark.parametrize(
    ("score", "expected"),
    [(0.8, ("wrong class", "kite 0.80, an ignored class")), (0.1, ("not detected", ""))],
)
def test_a_detection_of_an_ignored_class(project, score, expected):
    found = explain(project, ["a 0 0 10 10"], [f"kite {score} 0 0 10 10"], "ignore_classes: kite")
    assert found == [expected]


@pytest.mark.parametrize(
    ("detections", "expected"),
    [
        (
            ["a 0.9 0 0 50 50", "a 0.6 1 0 51 50"],
            ("duplicate", "score 0.60, already found with 0.90"),
        ),
        (["b 0.8 0 0 50 50"], ("wrong class", "score 0.80, labelled a")),
        (["a 0.8 25 0 75 50"], ("poor fit", "score 0.80, IoU 0.33, centre 25.0 px away")),
        (["a 0.8 0 0 10 10"], ("poor fit", "score 0.80, IoU 0.04, centre 28.3 px away")),
        (["b 0.8 25 0 75 50"], ("background", "score 0.80")),
        (["a 0.8 48 48 98 98"], ("background", "score 0.80")),
    ],
)
def test_the_causes_of_false_positives(project, detections, expected):
    assert explain_false(project, ["a 0 0 50 50"], detections) == [expected]


@pytest.mark.parametrize(
    ("match", "detection", "expected"),
    [
        ("{center_distance: 3}", "a 0.1 2 2 4 4", ("low score", "0.10")),
        ("{center_distance: 3}", "b 0.9 2 2 4 4", ("wrong class", "b 0.90")),
        ("{center_distance: 3}", "a 0.9 3.04 0 5.04 2", ("poor fit", "centre 3.04 px away")),
        ("{center_distance: 10}", "a 0.9 19 0 21 2", ("poor fit", "centre 19.0 px away")),
        ("{center_distance: 10}", "a 0.9 21 0 23 2", ("not detected", "")),
        ("{nwd: 0.8}", "a 0.9 4 0 6 2", ("poor fit", "NWD 0.73, centre 4.0 px away")),
        ("{sizes: {small: {center_distance: 3}}}", "b 0.9 2 2 4 4", ("wrong class", "b 0.90")),
        (
            "{sizes: {large: {center_distance: 3}}}",
            "a 0.9 2 0 4 2",
            ("poor fit", "IoU 0.00, centre 2.0 px away"),
        ),
    ],
)
def test_causes_follow_the_criteria_in_force(project, match, detection, expected):
    rules = f"sizes: {{small: {{max_side: 10}}, large: rest}}\nmatch: {match}"
    assert explain(project, ["a 0 0 2 2"], [detection], rules) == [expected]


def test_voc_gives_no_second_choice(project):
    scene = ["a 0 0 10 10", "a 2 0 12 10"], ["a 0.9 0 0 10 10", "a 0.8 0 0 11 10"]
    rules = "match: {protocol: voc}"
    assert explain(project, *scene, rules) == [
        ("taken", "IoU 0.75, fits a neighbour better, and voc tries only the best truth")
    ]
    assert explain_false(project, *scene, rules) == [
        ("duplicate", "score 0.80, already found with 0.90")
    ]


@pytest.mark.parametrize(
    ("score", "detail"), [(0.5, "0.50 fits, but is past max_detections (1)"), (0.1, "")]
)
def test_a_detection_past_cocos_cap_is_never_a_low_score(project, score, detail):
    detections = ["a 0.9 300 300 310 310", f"a {score} 0 0 10 10"]
    found = explain(
        project, ["a 0 0 10 10"], detections, "match: {protocol: coco, max_detections: 1}"
    )
    assert found == [("not detected", detail)]


def test_under_coco_a_stray_of_another_size_still_explains_a_miss(project):
    project.scene(
        {"x": ["a 0 0 30 30"]},
        {"x": ["a 0.9 0 0 50 50"]},
        "sizes: coco\nmatch: {protocol: coco}\ngates: [{class: a, size: small, max_misses: 0}]",
    )
    (group,) = project.gates()["a::small-max_misses"].mistakes
    assert group.causes == {"poor fit": 1}


def test_unscored_and_normalised_boxes_are_told_without_scores_or_pixels(project):
    one = "0 .5 .5 .2 .2"
    project.tables("truth", {"a": [one], "b": [one], "c": [one], "d": ["1 .5 .5 .004 .004"]})
    project.tables(
        "found",
        {"a": [one, "0 .5 .5 .2 .21"], "b": ["0 .6 .5 .2 .2"], "c": ["1 .5 .5 .2 .2"]}
        | {"d": ["1 .505 .5 .004 .004"]},
    )
    project.spec(
        "truth: {format: yolo, path: truth, names: [cat, dog]}\n"
        f"predictions: {{format: yolo, path: found}}\n{BOTH}"
    )
    misses, false = (
        {one.image: (one.where, one.cause, one.detail) for one in gate.mistakes[0].first}
        for gate in project.gates().values()
    )
    assert misses == {
        "b": ("0.2x0.2 at 0.4,0.4", "poor fit", "IoU 0.33"),
        "c": ("0.2x0.2 at 0.4,0.4", "wrong class", "dog"),
        "d": ("0.004x0.004 at 0.498,0.498", "poor fit", "IoU 0.00"),
    }
    assert false["a"][1:] == ("duplicate", "already found")
    assert false["c"][1:] == ("wrong class", "labelled cat")


def test_a_gate_lists_only_its_own_class_and_size(project):
    project.scene(
        {"x": ["a 0 0 5 5", "a 100 0 150 50", "b 200 0 205 5", "a 300 0 305 5"]},
        {"x": ["a 0.9 300 0 305 5", "b 0.9 400 0 405 5"]},
        "sizes: {small: {max_side: 10}, large: rest}\n"
        "gates: [{class: a, size: small, min_f1: 0.9}]",
    )
    (group,) = project.gates()["a::small-min_f1"].mistakes
    assert [(one.class_name, one.where) for one in group.first] == [("a", "5x5 at 0,0")]


def test_a_long_list_shows_each_cause_then_the_boldest_and_counts_them_all(project):
    strays = [f"a 0.{50 + n} {100 * n} 500 {100 * n + 20} 520" for n in range(30)]
    detections = ["a 0.9 0 0 50 50", "a 0.3 0 0 50 51", *strays]
    project.scene({"x": ["a 0 0 50 50"]}, {"x": detections}, BOTH)
    (group,) = project.gates()["all::max_false_positives"].mistakes
    assert (group.total, group.causes) == (31, {"background": 30, "duplicate": 1})
    scores = [one.detail[:10] for one in group.first[:10]]
    assert scores == [f"score 0.{n}" for n in (79, 30, 78, 77, 76, 75, 74, 73, 72, 71)]


def test_new_false_positives_come_before_old_ones_however_bold(project):
    hit, old, new = "a 0.9 0 0 50 50", "a 0.99 100 0 150 50", "a 0.3 200 0 250 50"
    project.scene({"x": ["a 0 0 50 50"]}, {"x": [hit, old, new]}, BOTH, baseline={"x": [hit, old]})
    groups = project.gates()["all::max_false_positives"].mistakes
    assert [(group.title, group.first[0].where) for group in groups] == [
        ("new false positives", "50x50 at 200,0"),
        ("also false in the baseline", "50x50 at 100,0"),
    ]


def test_a_model_below_min_score_everywhere_is_an_error_with_causes(project):
    project.scene({"x": ["a 0 0 50 50"]}, {"x": ["a 0.2 0 0 50 50"]}, BOTH)
    gate = project.gates()["all::max_false_positives"]
    assert gate.outcome == "error"
    assert gate.mistakes[0].causes == {"low score": 1}


def test_under_coco_each_size_has_the_causes_of_its_own_pass(project):
    # Pooled, the one box finds the medium truth. Matched for small alone, it finds the small one.
    project.scene(
        {"x": ["a 0 0 31 31", "a 0 0 33 33", "a 200 0 220 20"]},
        {"x": ["a 0.9 0 0 33 33", "a 0.9 210 0 230 20"]},
        "sizes: coco\nmatch: {protocol: coco}\n"
        "gates: [{class: a, size: [all, small], max_misses: 0, max_false_positives: 0}]",
    )
    causes = {key: gate.mistakes[0].causes for key, gate in project.gates().items()}
    assert causes == {
        "a::max_misses": {"taken": 1, "poor fit": 1},
        "a::max_false_positives": {"poor fit": 1},
        "a::small-max_misses": {"poor fit": 1},
        "a::small-max_false_positives": {"poor fit": 1},
    }


def test_under_coco_a_pair_that_misses_by_the_last_bit_is_a_poor_fit(project):
    scene = ["a 0 0 0.3 1.1"], ["a 0.9 0.1 0 0.4 1.1"], "match: {protocol: coco}"
    causes = explain(project, *scene) + explain_false(project, *scene)
    assert [cause for cause, _ in causes] == ["poor fit", "poor fit"]

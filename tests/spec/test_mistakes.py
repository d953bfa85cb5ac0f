"""A wrong spec is refused with its line and a remedy."""

import pytest

from pytest_detgate import SpecError

TRUTHS = {"a": ["uav 0 0 10 10"]}
DETECTIONS = {"a": ["uav 0.9 0 0 10 10"]}
GATES = "gates: [{max_misses: 0}]"


def refusal(project, rest):
    project.scene(TRUTHS, DETECTIONS, rest)
    with pytest.raises(SpecError) as raised:
        project.evaluate()
    return str(raised.value)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("max_miss_rate:", "is empty"),
        ("max_miss_rate: .nan", "must be a number"),
        ("max_miss_rate: nan", "must be a number"),
        ("max_miss_rate: .inf", "must be a number"),
        ("max_miss_rate: null", "must be a number"),
        ("max_miss_rate: true", "must be a number"),
        ("max_miss_rate: -1%", "0 or more"),
        ("max_miss_rate: 0,08", "such as 0.08 or 8%"),
        ("max_miss_rate: [1]", "must be a number"),
        ("max_miss_rate: 1e999999999", "must be a number"),
        ("max_miss_rate: 8", "Write 8% or 0.08"),
        ("max_miss_rate: 1", "Write 1% or 0.01, or 100%"),
        ("max_miss_rate: 101%", "out of range"),
        ("min_recall: 95", "Write 95% or 0.95"),
        ("max_miss_rate_increase: 1", "Write 1% or 0.01"),
        ("max_mis_rate: 8%", "Did you mean 'max_miss_rate'"),
        ("MAX_MISS_RATE: 8%", "Did you mean 'max_miss_rate'"),
        ("max_false_positives: 1", "given twice, here and on line 4"),
        ("max_misses: 1.5", "whole number"),
        ("max_misses: 5%", "takes no %"),
        ("max_fppi: 5%", "takes no %"),
        ("max_recall: 90%", "Did you mean `min_recall`"),
        ("min_misses: 1", "Did you mean `max_misses`"),
        ("max_recall_increase: 1%", "Did you mean `max_recall_decrease`"),
        ("max_misses_decrease: 0", "Did you mean `max_misses_increase`"),
        ("min_false_positives: 10", "is above `max_false_positives`"),
        ("max_miss_rate_at_fppi: 5%", "needs `fppi`"),
        ("fppi: 0.1", "This gate has none"),
        ("average: cells", "This gate has none"),
        ("average: cell", "Did you mean 'cells'"),
        ("confidence: 0.95", "This gate has none"),
        ("confidence: 95", "less than 1"),
        ("significance: 0.05", "This gate has none"),
        ("interpolation: 11-point", "This gate has none"),
        ("iou: 0.3", "`match.iou`"),
        ("iou: 0.5:0.93", "a range such as"),
        ("size: small", "no size 'small'"),
        ("size: small", "Define it under `sizes`"),
        ("size: each", "needs `sizes`"),
        ("slice: night", "no slice 'night'"),
        ("class: []", "is empty"),
        ("marks: [skip]", "pytest's own"),
        ("marks: [_a b]", "start with a letter"),
        ("xfail: false", "needs a reason"),
        ("xfail:", "is empty"),
    ],
)
def test_a_wrong_line_in_a_gate(project, line, expected):
    message = refusal(project, f"gates:\n  - max_false_positives: 9\n    {line}")
    assert message.startswith("gate.detgate.yaml:5: ")
    assert expected in message


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("min_scores: 0.5", "Did you mean 'min_score'"),
        ("min_score: high", "must be a number"),
        ("min_score: nan", "finite"),
        ("min_score: 1e999", "finite"),
        ("min_score: {uav: x}", "`uav` must be a number"),
        ("match: {protocol: coco, max_detections: 1.5}", "whole number"),
        ("baseline: {format: yolo, path: a, track_ids: maybe}", "true or false"),
        ("baseline: {format: yolo, path: a, image_size: [9]}", "2 entries, not 1"),
        ("baseline: {format: yolo, path: a, names: {a: b}}", "`a` must be a whole number"),
        ("baseline: {format: table, path: a, columns: x1 y1}", "a list such as"),
        ("classes: ['']", "is empty"),
        ("min_score: [0.5]", "a number, or a map"),
        ("sizes: cocco", "Did you mean 'coco'"),
        ("sizes: {small: {max_side: 10}}", "must end with"),
        ("sizes: {large: rest, small: {max_side: 10}}", "no box can be 'small'"),
        ("sizes: {s: {max_area: 400}, t: {max_side: 10}, l: rest}", "no box can be 't'"),
        ("sizes: {small: {max_size: 10}, large: rest}", "Did you mean 'max_side'"),
        ("sizes: {all: {max_side: 10}, large: rest}", "Choose another name"),
        ("sizes: {small: 10, large: rest}", "must be a map"),
        ("classes: {a: [x], b: [x]}", "in both 'a' and 'b'"),
        ("ignore_classes: rest", "needs `classes`"),
        ("slices: {night: {}}", "needs `images`"),
        ("sequence: video", "expression with a group"),
        ("sequence: '(a'", "not a valid regular expression"),
        ("match: {iou: 0}", "more than 0"),
        ("match: {iou: 50}", "at most 1, not '50'"),
        ("match: {protocol: pascal}", "'size-split', 'voc'"),
        ("match: {max_detections: 5}", "needs `protocol: coco`"),
        ("match: {nwd_scale: 5}", "needs `nwd`"),
        ("match: {sizes: {small: {iou: 0.1}}}", "no size 'small'"),
        ("metadata: ${DETGATE_UNSET}/a.csv", "'DETGATE_UNSET', which is not set"),
        ("baseline: {format: voc-results, path: a}", "must state `pixels`"),
        ("classes: &loop [*loop]", "no earlier anchor"),
        ("slices: {night: {images: *_night}}", "If it is a glob, quote it"),
        ("\tmin_score: 0.5", "spaces, not tabs"),
        ("```", "Markdown fence"),
    ],
)
def test_a_wrong_top_level_line(project, line, expected):
    message = refusal(project, f"{GATES}\n{line}")
    assert message.startswith("gate.detgate.yaml:4: ")
    assert expected in message


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ("gates: []", "no gates"),
        ("gates:", "is empty"),
        ("classes: [uav]", "needs `gates`"),
        ("gates: [{class: uav}]", "no limit"),
        ("gates: {max_misses: 0}", "must be a list"),
        ("classes: [uav]\ngates: [{class: UAV, max_misses: 0}]", "Did you mean 'uav'"),
        (f"classes: [uav]\nignore_classes: [uav]\n{GATES}", "Keep each in one"),
        ("gates: [{max_misses: 0}, {max_misses: 1}]", "Give one of the gates a `name`"),
        ("gates: [{class: [uav, each], max_misses: 0}]", "List each scope only once"),
        ("classes: [uav, a b, a_b]\ngates: [{class: each, max_misses: 0}]", "'a b' and 'a_b'"),
        ("gates: [{average: cells, max_miss_rate: 1%, max_misses: 0}]", "a gate of its own"),
        ("gates: [{confidence: 0.9, min_recall: 0.5, min_f1: 0.5}]", "Move `min_f1`"),
        ("gates: [{confidence: 0.9, average: cells, min_recall: 0.5}]", "Remove `average`"),
        (
            f"sizes: {{s: {{max_side: 9}}, l: rest}}\nmatch: {{protocol: coco}}\n{GATES}",
            "only `max_area`",
        ),
        (f"{GATES}\n---\n{GATES}", "second YAML document"),
    ],
)
def test_a_spec_that_contradicts_itself_or_checks_nothing(project, rest, expected):
    assert expected in refusal(project, rest)


@pytest.mark.parametrize(
    ("colon", "named"), [(":\xa0", "no-break space"), ("\uff1a", "full-width")]
)
def test_a_character_that_only_looks_right_is_named(project, colon, named):
    assert f"Line 3 has a {named}" in refusal(project, f"min_score{colon}0.5\n{GATES}")


def test_every_mistake_is_told_at_once_in_line_order(project):
    message = refusal(project, "gates:\n  - max_miss_rate: 8\n  - max_mises: 0\nmatch: {iou: x}")
    assert [line.split(":")[1] for line in message.splitlines()] == ["4", "5", "6"]


def test_an_unknown_key_hides_no_mistake_beside_it(project):
    message = refusal(project, f"min_scor: 0.5\nmatch:\n  iuo: 1\n  nwd: 2\n{GATES}")
    assert [line.split(":")[1] for line in message.splitlines()] == ["3", "5", "6"]


@pytest.mark.parametrize("content", [b"", b"# later\n", b"- a\n", b"a: caf\xe9\n", b"\0\1\2"])
def test_a_file_that_is_no_spec(project, content):
    project.write("gate.detgate.yaml", content)
    with pytest.raises(SpecError, match=r"^gate.detgate.yaml:1: "):
        project.evaluate()


@pytest.mark.parametrize(("truth", "results"), [(", pixels: edges", ""), ("", ", pixels: edges")])
def test_edges_on_one_side_of_voc_ends_the_default_on_the_other(project, truth, results):
    sources = f"truth: {{format: voc, path: a{truth}}}\n"
    sources += f"predictions: {{format: voc-results, path: b{results}}}\n"
    project.write("voc.detgate.yaml", sources + GATES)
    with pytest.raises(SpecError, match=f"yaml:{2 if truth else 1}: .* must state `pixels`"):
        project.evaluate("voc")

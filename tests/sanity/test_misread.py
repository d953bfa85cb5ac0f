import random
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from tests.sanity.exports import LENIENT, NAMES, Box, Export, relabelled, scene

TRUTHS, FOUND = scene()
CORNERS = "class score x1 y1 x2 y2"
MENDED = 0.3  # The model misses about a fifth.


@pytest.fixture
def export(project):
    return Export(project, TRUTHS)


@pytest.mark.parametrize(
    ("written", "stated", "named"),
    [
        ("class score x1 y1 x2 y2", "class score x y w h", "give two corners"),
        ("class score x1 y1 x2 y2", "class score x1 y1 w h", "give two corners"),
        ("class score cx cy w h", "class score x y w h", "give a centre and a size"),
        ("class score x y w h", "class score cx cy w h", "give a corner and a size"),
        ("class score y1 x1 y2 x2", "class score x1 y1 x2 y2", "x and y swapped"),
        ("class x y w h score", "class score x y w h", "the score in another column"),
        ("class score x1 y1 x2 y2", "class cx cy w h score", "the score in another column"),
    ],
)
def test_other_columns_are_named_with_the_line_that_mends_them(export, written, stated, named):
    message = export.table(FOUND, written, stated).refusal()
    assert named in message
    assert f"`columns: [{written.replace(' ', ', ')}]` at gate.detgate.yaml:" in message
    assert export.miss_rate_after(message) < MENDED


def test_sizes_read_as_corners_where_no_box_comes_out_reversed(project):
    boxes = [Box(n, 1, 60 + n, 50 + n, 160 + 3 * n, 130 + 4 * n) for n in range(4)]
    export = Export(project, boxes).table(boxes, "class score x y w h", CORNERS)
    assert export.miss_rate_after(export.refusal()) == 0


def test_named_headers_are_mended_as_a_map(export, project):
    rows = [f"f{box.image},{','.join(map(str, box.numbers(CORNERS)))}" for box in FOUND]
    project.write("found.csv", "\n".join(["file,label,p,a,b,c,d", *rows]))
    roles = ["image", "class", "score", "x", "y", "w", "h"]
    columns = dict(zip(roles, ["file", "label", *"pabcd"], strict=True))
    export.spec["predictions"] = {"format": "table", "path": "found.csv", "columns": columns}
    assert export.miss_rate_after(export.refusal()) < MENDED


@pytest.mark.parametrize("written", ["class score cx cy w h", "class x1 y1 x2 y2 score"])
def test_yolo_rows_in_another_order(export, written):
    message = export.yolo(FOUND, written).refusal()
    assert f"`columns: [{written.replace(' ', ', ')}]`" in message
    assert export.miss_rate_after(message) < MENDED


@pytest.mark.parametrize("min_score", [0, 0.25])
def test_one_row_with_the_score_second_never_passes(project, min_score):
    project.tables("truth", {"a": ["0 .5 .5 .2 .2"]})
    project.tables("found", {"a": ["0 .9 .5 .5 .2 .2"]})
    project.spec(
        "truth: {format: yolo, path: truth}\npredictions: {format: yolo, path: found}\n"
        f"min_score: {min_score}\ngates: [{{max_misses: 0, max_false_positives: 0}}]"
    )
    result = project.run()
    result.assert_outcomes(**{"errors" if min_score else "failed": 2})
    result.stdout.fnmatch_lines(["*column order*`columns: ?class, score, cx, cy, w, h?`*"])


def test_corners_in_a_coco_bbox_need_another_export(export):
    message = export.coco(FOUND, "x1 y1 x2 y2").refusal()
    assert "give two corners" in message
    assert "Change the export: give x y w h, in pixels" in message


def test_a_fixture_is_told_what_to_return(export, project):
    for image in range(14):
        Image.new("L", (640, 480)).save(project.write(f"pictures/f{image}.png"))

    def detector(path):
        own = [box for box in FOUND if f"f{box.image}" == path.stem]
        return np.array([box.numbers("y1 x1 y2 x2 score class") for box in own]).reshape(-1, 6)

    export.spec["predictions"] = {"fixture": "detector", "images": "pictures"}
    message = export.refusal(fixtures={"detector": detector})
    assert "x and y swapped" in message
    assert "Change the fixture 'detector': give x1 y1 x2 y2 score class" in message


@pytest.mark.parametrize("truth_states_sizes", [True, False])
def test_normalised_coordinates_read_as_pixels(export, truth_states_sizes):
    if not truth_states_sizes:
        export.table(TRUTHS, "class x1 y1 x2 y2", key="truth")
    message = export.table([box.scaled(1 / 640, 1 / 480) for box in FOUND], CORNERS).refusal()
    assert "be normalised, not in pixels" in message
    assert ("`image_size: [640, 480]`" in message) != truth_states_sizes
    assert export.miss_rate_after(message) < MENDED


def test_normalised_truths_read_as_pixels(export):
    export.table([box.scaled(1 / 640, 1 / 480) for box in TRUTHS], "class x1 y1 x2 y2", key="truth")
    message = export.table(FOUND, CORNERS).refusal()
    assert "the truths are normalised" in message
    assert export.miss_rate_after(message, "truth") < MENDED


def test_pixels_in_a_normalised_format(export):
    assert "pixels" in export.lines(FOUND, "class cx cy w h score", format="yolo").refusal()


def test_a_wrong_image_size_of_the_truth(export):
    export.yolo(TRUTHS, "class cx cy w h", key="truth", image_size=[640, 640])
    message = export.table(FOUND, CORNERS).refusal()
    assert "`image_size: [640, 480]`" in message
    assert export.miss_rate_after(message, "truth") < MENDED


def test_a_wrong_image_size_of_the_predictions(export):
    export.table(TRUTHS, "class x1 y1 x2 y2", key="truth")
    message = export.yolo(FOUND, image_size=[1280, 720]).refusal()
    assert "`image_size: [640, 480]`" in message
    assert export.miss_rate_after(message) < MENDED


def test_boxes_on_another_scale(export):
    message = export.coco([box.scaled(0.5, 0.5) for box in FOUND]).refusal()
    assert "multiply x by 2 and y by 2" in message


def test_boxes_left_in_the_letterbox(project):
    def in_letterbox(box):
        longer = 640 + 100 * box.image
        return box.scaled(416 / longer, 416 / longer, top=416 * (longer - 480) / longer / 2)

    export = Export(project, TRUTHS, sizes=lambda image: (640 + 100 * image, 480))
    assert "letterboxed 416x416 input" in export.coco(map(in_letterbox, FOUND)).refusal()


def test_inclusive_corners_on_tiny_boxes(project):
    truths, found = scene(sides=(2, 3), noise=0)
    written = [replace(box, x1=box.x1 + 1, y1=box.y1 + 1) for box in found]
    export = Export(project, truths).table(written, CORNERS)
    message = export.refusal()
    assert "`pixels: inclusive`" in message
    assert export.miss_rate_after(message) < MENDED


@pytest.mark.parametrize(("step", "named"), [(1, "too high"), (-1, "too low")])
@pytest.mark.parametrize("form", ["coco", "yolo"])
def test_shifted_class_ids_that_stay_in_range(export, form, step, named):
    message = getattr(export, form)(relabelled(FOUND, lambda label: label + step)).refusal()
    assert f"class ids shifted, each one {named}" in message
    assert f"`first_id: {step}`" in message
    assert export.miss_rate_after(message) < MENDED


def test_one_coco_result_with_a_shifted_id_is_counted_and_the_shift_named(project):
    export = Export(project, TRUTHS[:1]).coco(relabelled(TRUTHS[:1], lambda label: label + 1))
    assert "shifted" in export.advice()
    assert project.counts()["total"] == (0, 1, 1)


def test_shifted_ids_under_a_map_of_names(export):
    export.coco(relabelled(FOUND, lambda label: label + 1), names=dict(enumerate(NAMES)))
    assert export.miss_rate_after(export.refusal()) < MENDED


def test_shifted_ids_with_no_names_anywhere(export):
    export.yolo(TRUTHS, "class cx cy w h", key="truth").spec["classes"] = list("01234")
    export.yolo(relabelled(FOUND, lambda label: label + 1))
    assert export.miss_rate_after(export.refusal()) < MENDED


def test_names_in_another_order(export):
    message = export.yolo(relabelled(FOUND, {1: 2, 2: 3, 3: 1}.get)).refusal()
    assert "`names: {0: 'cat', 1: 'hen', 2: 'dog', 3: 'fox', 4: 'owl'}`" in message
    assert export.miss_rate_after(message) < MENDED


def test_two_swapped_names_are_told_only_to_the_gates_they_spoil(project):
    truths, found = scene(labels=range(5))
    export = Export(project, truths).coco(relabelled(found, [0, 3, 2, 1, 4].__getitem__))
    assert export.advice([{"class": "fox", "max_misses": 0}]) == ""
    advice = export.advice([{"class": "dog", "max_misses": 0}])
    assert "'dog' should be 'hen'" in advice
    assert export.miss_rate_after(advice) < MENDED


@pytest.mark.parametrize(("step", "named"), [(1, "too high"), (-1, "too low")])
def test_image_ids_shifted_by_one(export, step, named):
    message = export.yolo([replace(box, image=box.image + step) for box in FOUND]).refusal()
    assert f"image ids shifted by one, {named}" in message


def test_wrong_image_ids(export):
    advice = export.coco([replace(box, image=13 - box.image) for box in FOUND]).advice()
    assert "wrong image ids" in advice
    assert "`file_name`" in advice


def test_a_mix_up_in_the_baseline_points_at_the_baseline(export):
    export.coco(FOUND).coco(relabelled(FOUND, lambda label: label + 1), key="baseline")
    gate = export.evaluate([{"max_misses_increase": 0}]).gates[0]
    assert gate.outcome == "error"
    assert export.miss_rate_after(gate.message, "baseline") < MENDED


def swapped_scene(project, change, images=12, labels=(1, 2, 3, 3, 3, 3)):
    """Most truths are of a class that keeps its name, so most detections still match."""
    truths, found = scene(images=images, labels=labels)
    return Export(project, truths), found, relabelled(found, lambda own: change.get(own, own))


@pytest.mark.parametrize("roles", [["predictions"], ["baseline"], ["predictions", "baseline"]])
def test_two_swapped_names_stop_the_gates_on_those_classes(project, roles):
    export, found, swapped = swapped_scene(project, {1: 2, 2: 1})
    for key in ("predictions", "baseline"):
        export.coco(swapped if key in roles else found, key=key)
    gates = [{"class": ["dog", "hen", "all"], "max_misses_increase": 100}]
    dog, hen, pool = export.evaluate(gates).gates
    assert (dog.outcome, hen.outcome, pool.outcome) == ("error", "passed", "error")
    assert dog.message.startswith(f"misread: {roles[0]}")
    assert "'dog' should be 'fox', 'fox' should be 'dog'" in dog.message
    assert "`names: {0: 'cat', 1: 'fox', 2: 'dog', 3: 'hen', 4: 'owl'}`" in dog.message


def test_two_swapped_names_are_not_stored_and_are_noticed_if_they_were(project):
    export, found, swapped = swapped_scene(project, {1: 2, 2: 1})
    gates = [{"max_false_positives_increase": 0}]
    assert export.coco(swapped).evaluate(gates, update=True).update == "refused"
    export.spec["accept"] = {"misread": "an older release stored it"}
    assert export.evaluate(gates, update=True).update == "written"
    del export.spec["accept"]
    assert export.coco(found).evaluate(gates).gates[0].message.startswith("misread: stored")
    assert export.evaluate(gates, update=True).update == "written"


@pytest.mark.parametrize("ignored", [[], ["cat"]])
def test_a_name_that_is_swapped_with_one_that_has_no_truths(project, ignored):
    export, _, swapped = swapped_scene(project, {1: 0}, images=30)
    export.coco(swapped).coco(swapped, key="baseline")
    export.spec |= {"ignore_classes": ignored} if ignored else {}
    (gate,) = export.evaluate([{"class": "dog", "max_new_misses": 0}]).gates
    assert (gate.outcome, "'cat' should be 'dog'" in gate.message) == ("error", True)


def test_a_swap_is_noticed_where_the_two_classes_often_share_a_box(project):
    truths, _ = scene(images=40, labels=(1, 1, 3, 3, 3, 3), sides=(30, 40))
    dogs = [box for box in truths if box.label == 1]
    on_dogs = relabelled((box.scaled(1, 1, 3, 3) for box in dogs[:6]), lambda _: 2)
    truths += on_dogs + scene(1, images=3, labels=(2,))[0]
    export, swapped = Export(project, truths), relabelled(truths, [0, 2, 1, 3].__getitem__)
    assert "'dog' should be 'fox', 'fox' should be 'dog'" in export.coco(swapped).refusal()


def test_a_class_that_is_still_found_shows_that_not_every_id_is_shifted(project):
    truths, found = scene(images=60, labels=(1, 1, 3, 3, 3, 3, 3, 4, 4, 4, 4, 4))
    export = Export(project, truths).coco(relabelled(found, lambda own: own - (own > 2)))
    assert "one too low from id 2 on" in export.refusal()
    assert export.miss_rate_after(export.refusal()) < MENDED


def test_a_model_that_calls_a_rare_class_by_a_common_name_is_no_mix_up(project):
    export, _, confused = swapped_scene(project, {1: 3, 2: 3}, images=60)
    assert export.coco(confused).advice() == ""


def test_a_mix_up_in_some_classes_does_not_hide_a_weak_baseline_in_another(project):
    export, found, swapped = swapped_scene(project, {1: 2, 2: 1}, images=60)
    poor = [box for box in swapped if box.label != 3 or box.image % 5 == 0]
    result = (
        export.coco(found)
        .coco(poor + [Box(n, 4, 0, 0, 2, 2, 0.1) for n in range(61)], key="baseline")
        .evaluate([{"class": ["dog", "hen"], "max_misses_increase": 0}])
    )
    assert [gate.message.partition(":")[0] for gate in result.gates] == ["misread", "weak"]


def test_a_guess_changes_no_count(export):
    result = export.coco(FOUND, "x1 y1 x2 y2").evaluate(LENIENT)
    total = result.summary.total.candidate
    assert (total.true_positives, total.false_positives) == (0, len(FOUND))


@pytest.mark.parametrize("seed", range(6))
def test_a_bad_model_is_no_mix_up(project, seed):
    sides = [(2, 3), (12, 40), (150, 300)][seed % 3]
    truths, found = scene(seed, sides=sides)
    elsewhere = scene(seed + 100, sides=sides)[1]
    export = Export(project, truths).table(elsewhere + found[: seed // 3 * 4], CORNERS)
    assert export.advice() == ""


@pytest.mark.parametrize("offset", [3, -3])
def test_a_model_with_a_steady_offset_is_no_mix_up(project, offset):
    truths, found = scene(sides=(4, 9))
    export = Export(project, truths).coco(box.scaled(1, 1, offset, offset) for box in found)
    assert export.advice() == ""


def test_an_offset_of_half_the_one_size_is_named_but_stops_no_gate(project):
    truths, found = scene(sides=(6, 6), noise=0)
    export = Export(project, truths).coco(found, "cx cy w h")
    assert "a centre and a size" in export.advice()
    assert export.evaluate(LENIENT).passed


def test_a_mix_up_that_leaves_half_the_matches_stops_a_pass_too(project):
    truths, found = scene(images=40, sides=(2, 6), noise=0)
    written = [replace(box, x1=box.x1 + 1, y1=box.y1 + 1) for box in found]
    export = Export(project, truths).table(written, CORNERS)
    assert export.refusal().startswith("misread: predictions")
    assert export.miss_rate_after(export.advice()) < MENDED


def test_a_few_wrong_labels_are_no_new_order(project):
    truths = [replace(box, label=n) for n, box in enumerate(TRUTHS[:5])]
    assert (
        Export(project, truths).coco(relabelled(truths, [3, 4, 1, 0, 2].__getitem__)).advice() == ""
    )


def test_boxes_that_are_too_small_all_round_are_no_mix_up(project):
    truths, found = scene(sides=(3, 3), noise=0)
    shrunk = [Box(b.image, b.label, b.x1 + 0.5, b.y1 + 0.5, b.x2 - 0.5, b.y2 - 0.5) for b in found]
    assert Export(project, truths).table(shrunk, CORNERS).advice() == ""


@pytest.mark.parametrize("label", [lambda rng: 4, lambda rng: rng.randrange(5)])
def test_a_model_that_cannot_tell_classes_apart_is_no_mix_up(export, label):
    rng = random.Random(0)
    assert export.coco(relabelled(FOUND, lambda _: label(rng))).advice() == ""


@pytest.mark.parametrize("detection", ["0 0 20 20", "5 5 15 15", "0 0 5 5"])
def test_one_poor_box_is_no_proof(project, detection):
    project.scene({"x": ["a 0 0 10 10"]}, {"x": [f"a 0.9 {detection}"]}, f"gates: {LENIENT}")
    assert project.evaluate().passed


def test_rows_written_twice_are_false_positives_and_named(export):
    gate = [{"max_false_positives": 0}]
    assert export.yolo(FOUND).advice(gate) == ""
    advice = export.yolo(FOUND + FOUND).advice(gate)
    assert f"{len(FOUND)} of {2 * len(FOUND)} detections repeat" in advice
    assert "a second run appends" in advice
    assert export.evaluate(gate).gates[0].value > len(FOUND)


def test_a_class_typed_with_a_decomposed_accent_hides_no_mix_up(project):
    def rows(boxes, order):
        lines = {}
        for box in boxes:
            numbers = " ".join(map(str, box.numbers(order)))
            lines.setdefault(f"f{box.image}", []).append(f"v\u00e9lo {numbers}")
        return lines

    spec = f"classes: [ve\u0301lo]\ngates: {LENIENT}"
    project.scene(rows(TRUTHS, "x1 y1 x2 y2"), rows(FOUND, "score y1 x1 y2 x2"), spec)
    assert "x and y swapped" in project.error()


def test_a_passing_run_loads_only_the_first_look_at_the_export(export, project):
    export.coco(FOUND).evaluate(LENIENT)
    script = """
        import sys, pytest_detgate
        assert pytest_detgate.evaluate("gate.detgate.yaml").passed
        late = ("pytest_detgate.sanity.misread.", "pytest_detgate.diagnose.scenes", "jinja2")
        print(*sorted(name.rpartition(".")[2] for name in sys.modules if name.startswith(late)))
    """
    result = project.pytester.runpython(project.write("loaded.py", script))
    assert result.outlines == [""]


@pytest.mark.parametrize(("step", "way"), [(-1, "low"), (1, "high")])
def test_class_ids_that_are_shifted_from_some_class_onwards(project, step, way):
    names, rng = list("abcdefg"), random.Random(0)
    kinds = [0] * 8 + [1] * 8 + ([3, 4, 5, 6] if step < 0 else [2, 3, 4, 5])
    truths = {
        f"f{n}": [(rng.choice(kinds), rng.randrange(500)) for _ in range(3)] for n in range(100)
    }

    def rows(row):
        return {
            image: [
                row(kind, f"{x} {50 * n} {x + 20} {50 * n + 20}")
                for n, (kind, x) in enumerate(boxes)
            ]
            for image, boxes in truths.items()
        }

    spec = project.scene(
        rows(lambda kind, box: f"{names[kind]} {box}"),
        rows(lambda kind, box: f"{kind + step * (kind > 1)} 0.9 {box}"),
        f"classes: {names}\ngates: {LENIENT}",
    )
    spec.write_text(
        spec.read_text().replace("path: predictions", f"path: predictions, names: {names}")
    )
    assert f"class ids one too {way} from id" in project.error()

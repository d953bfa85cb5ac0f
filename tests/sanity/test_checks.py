"""Each sanity check at the edges of its rule, and the effect that they all share."""

import json
from pathlib import Path

import pytest

from pytest_detgate import SpecError
from tests.baseline.scenes import BOX, HIT, STORED, STRAY, TRUTH, frames, one_truth_each, release

LENIENT = "gates: [{max_miss_rate: 100%, max_false_positives: 1000}]"
COMPARING = "gates: [{max_miss_rate: 100%, max_false_positives_increase: 1000}]"


def found(images):
    """A hit in each of these images, and no file for any other."""
    return {image: [HIT] for image in images}


def scored(scores):
    return {
        image: [f"UAV {score} {BOX}"]
        for image, score in zip(frames(len(scores)), scores, strict=True)
    }


def spread(lowest, highest, count=100):
    return [round(lowest + (highest - lowest) * n / (count - 1), 4) for n in range(count)]


def raised(project, **options):
    return [(one.check, one.model) for one in project.evaluate(**options).sanity]


def outcomes(project, **options):
    return [gate.outcome for gate in project.evaluate(**options).gates]


def all_but(images, lost):
    return found(image for number, image in enumerate(images) if number not in lost)


@pytest.mark.parametrize(
    ("images", "lost", "finding"),
    [
        (
            20,
            range(3, 20),
            "17 of the 20 images with truths have no detection at any score: 'f003'",
        ),
        (20, [0, 3, 7, 12, 18], "5 of the 20 images"),
        (25, [0, 3, 7, 12, 18], None),
        (10, range(4), None),
        (100, range(92, 100), "Of the 100 images with truths, 8 in a row"),
        (200, range(50, 56), "6 in a row"),
        (200, range(50, 55), None),
        (100, range(3, 100, 8), "One image in every 8 seems lost"),
    ],
)
def test_gaps_are_too_many_blank_images_or_too_regular_ones(project, images, lost, finding):
    images = frames(images)
    project.scene(one_truth_each(images), all_but(images, lost), LENIENT)
    if finding:
        assert project.error().startswith("gaps: predictions (predictions) seems to lack images.")
        assert finding in project.error()
    else:
        assert project.evaluate().passed


@pytest.mark.parametrize("proof", [[], ["UAV 0.01 300 300 340 340"], "a list"])
def test_an_empty_file_a_low_score_or_a_list_shows_that_an_image_was_seen(project, proof):
    images = frames(20)
    rest = {} if proof == "a list" else dict.fromkeys(images[3:], proof)
    spec = project.scene(one_truth_each(images), found(images[:3]) | rest, LENIENT)
    if proof == "a list":
        project.write("seen.txt", "\n".join(images))
        spec.write_text(
            spec.read_text().replace("path: predictions", "path: predictions, list: seen.txt")
        )
    assert project.evaluate().passed


def test_a_blank_slice_is_a_gap_only_if_a_gate_judges_the_model_there(project):
    scene = one_truth_each(["day", "night"]), found(["day"])
    slices = "slices: {night: {images: night}}\n"
    project.scene(*scene, slices + "gates: [{slice: night, min_truths: 1}, {max_misses: 1}]")
    assert outcomes(project) == ["passed", "passed"]
    project.scene(*scene, slices + "gates: [{slice: night, min_truths: 1, max_misses: 1}]")
    assert outcomes(project) == ["passed", "error"]


def test_an_update_with_an_export_that_lacks_the_new_images_is_refused(project):
    images = frames(100)
    stored = release(project, one_truth_each(images), found(images), COMPARING)
    before = stored.read_bytes()
    project.tables("truth", one_truth_each(["f010a", "f050a"]))
    result = project.evaluate(update=True)
    assert (result.update, stored.read_bytes()) == ("refused", before)
    assert "new since the stored baseline" in result.gates[0].message


def test_low_scores_that_the_stored_file_leaves_out_are_no_gap(project):
    images = frames(30)
    faint = dict.fromkeys(images[10:20], (f"UAV 0.1 {BOX}",))
    stored = release(project, one_truth_each(images), found(images[1:]) | faint, COMPARING)
    assert json.loads(stored.read_text())["blank_images"] == ["f000"]
    assert project.evaluate().passed


def test_an_older_stored_file_with_a_run_of_blank_images_has_gaps(project):
    images = frames(30)
    stored = release(project, one_truth_each(images), found(images), COMPARING)
    document = json.loads(stored.read_text()) | {"saw_every_image": False}
    for image in document["images"][-8:]:
        image["detections"] = []
    project.write(STORED, document)
    assert raised(project) == [("gaps", "stored baseline")]


@pytest.mark.parametrize(
    ("scores", "min_score", "finding"),
    [
        (spread(0.5, 0.95), 0.25, "cut at a score of 0.50, above its `min_score` of 0.25"),
        (spread(0.5, 0.95), 0.5, None),
        (spread(0.5, 0.95), 0, None),
        (spread(0.5, 0.95, 10), 0.25, None),
        ([0.8, 0.9] * 50, 0.25, None),
        ([0.1, *spread(0.5, 0.95)], 0.25, None),
        (spread(26, 91, 5), 0.5, "They run from 26 to 91, and `min_score` is 0.50"),
        (spread(0.1, 99), 0.5, "percentages"),
        (spread(26, 91), 26, None),
        (spread(-3, 12), 0.5, None),
    ],
)
def test_cut_scores_start_too_high_or_are_percentages(project, scores, min_score, finding):
    rest = f"min_score: {min_score}\n{LENIENT}"
    project.scene(one_truth_each(frames(len(scores))), scored(scores), rest)
    if finding:
        assert project.error().startswith("cut: predictions")
        assert finding in project.error()
    else:
        assert project.evaluate().passed


def test_a_curve_is_not_compared_with_a_baseline_that_was_cut_higher(project):
    gates = "gates: [{max_ap_decrease: 1%, max_misses_increase: 100}]"
    new, old = scored(spread(0.001, 0.95)), scored(spread(0.25, 0.95))
    project.scene(one_truth_each(frames(100)), new, gates, baseline=old)
    curve, count = project.evaluate().gates
    assert (curve.outcome, count.outcome) == ("error", "passed")
    assert "cut at a higher score than the candidate" in curve.message


@pytest.mark.parametrize(
    ("copies", "row", "is_leak"),
    [
        (20, f"UAV 1 {BOX}", True),
        (10, f"UAV 1 {BOX}", True),
        (9, f"UAV 1 {BOX}", False),
        (20, f"UAV 0.99 {BOX}", False),
        (20, "UAV 1 100 100 106.5 106", False),
    ],
)
@pytest.mark.parametrize("model", ["predictions", "baseline"])
def test_a_leak_is_ten_or_more_exact_copies_at_score_1(project, copies, row, is_leak, model):
    images = frames(20)
    leaked = found(images) | {image: [row, HIT] for image in images[:copies]}
    new, old = (leaked, found(images)) if model == "predictions" else (found(images), leaked)
    project.scene(one_truth_each(images), new, COMPARING, baseline=old)
    assert raised(project) == [("leak", model)] * is_leak


def test_the_label_folder_less_one_file_is_a_leak_and_is_not_stored(project):
    project.tables("truth", one_truth_each(frames(12)))
    project.tables("out", one_truth_each(frames(11)))
    source = "{format: table, path: %s, columns: [class, x1, y1, x2, y2]}"
    project.spec(f"truth: {source % 'truth'}\npredictions: {source % 'out'}\n{COMPARING}")
    result = project.evaluate(update=True)
    assert (result.update, (project.path / STORED).exists()) == ("refused", False)
    assert "11 of its 11 detections with no score" in result.gates[0].message


@pytest.mark.parametrize(("old", "new", "is_weak"), [(4, 10, True), (5, 10, False), (1, 9, False)])
def test_a_weak_baseline_finds_under_half_of_ten_or_more(project, old, new, is_weak):
    images = frames(20)
    new, old = (dict.fromkeys(images, ()) | found(images[:count]) for count in (new, old))
    project.scene(one_truth_each(images), new, COMPARING, baseline=old)
    assert outcomes(project) == ["passed", "error" if is_weak else "passed"]


def test_a_baseline_that_ends_after_its_first_class_is_weak_in_a_gate_on_all(project):
    images = frames(5)
    truths = dict.fromkeys(images, (TRUTH, "bird 0 0 9 9"))
    new = dict.fromkeys(images, (HIT, "bird 0.9 0 0 9 9"))
    project.scene(truths, new, COMPARING, baseline=found(images))
    assert (
        "It has no detection of 'bird', and the candidate has 5"
        in project.evaluate().gates[1].message
    )


def test_a_weak_stored_baseline_does_not_refuse_the_update_that_replaces_it(project):
    images = frames(20)
    release(
        project, one_truth_each(images), dict.fromkeys(images, ()) | found(images[:2]), COMPARING
    )
    project.tables("predictions", found(images))
    assert raised(project) == [("weak", "stored baseline")]
    assert project.evaluate(update=True).update == "written"
    assert project.evaluate().passed


@pytest.mark.parametrize(
    ("keys", "predicted", "is_shrunk"),
    [("", 20, True), ("", 3, False), (", list: val.txt", 20, False)],
)
def test_a_set_shrinks_when_image_files_of_predicted_images_are_missing(
    project, keys, predicted, is_shrunk
):
    images = frames(20)
    spec = project.scene(one_truth_each(images), found(images[:predicted]), LENIENT)
    spec.write_text(spec.read_text().replace("path: truth", f"path: truth, images: pictures{keys}"))
    project.write("val.txt", "\n".join(images[:3]))
    for image in images[:3]:
        project.write(f"pictures/{image}.png")
    assert raised(project) == [("shrunk", "predictions")] * is_shrunk
    assert project.evaluate().passed != is_shrunk


@pytest.mark.parametrize(("kept", "outcome"), [(9, "error"), (10, "passed")])
def test_a_set_shrinks_when_most_stored_images_have_left_it(project, kept, outcome):
    images = frames(20)
    release(project, one_truth_each(images), found(images), COMPARING)
    for folder in ("truth", "predictions"):
        for image in images[kept:]:
            (project.path / folder / f"{image}.txt").unlink()
    assert outcomes(project) == [outcome] * 2
    assert project.evaluate(update=True).passed
    assert project.evaluate().passed


@pytest.fixture
def partial(project):
    def write(rest):
        images = frames(20)
        project.scene(one_truth_each(images), found(images[:3]) | {"f000": [HIT, STRAY]}, rest)

    return write


def test_a_check_stops_a_pass_and_an_expected_breach_and_never_hides_a_failure(project, partial):
    partial("gates: [{max_false_positives: 1, max_misses: 0}, {min_recall: 1, xfail: known}]")
    passing, failing, expected = project.evaluate().gates
    assert (passing.outcome, failing.outcome, expected.outcome) == ("error", "failed", "error")
    assert failing.advice[0] == passing.message


def test_accept_overrules_one_check_and_keeps_its_reason(project, partial):
    partial(f"accept: {{cut: not this one}}\n{COMPARING}")
    assert project.evaluate(update=True).update == "refused"
    partial(f"accept: {{gaps: the model finds nothing in fog}}\n{COMPARING}")
    assert project.evaluate(update=True).update == "written"
    result = project.evaluate()
    assert result.passed
    assert result.accept == {"gaps": "the model finds nothing in fog"}
    assert {(one.check, one.is_accepted) for one in result.sanity} == {("gaps", True)}


@pytest.mark.parametrize(
    ("accept", "complaint"),
    [
        ("{gap: fog}", "Did you mean 'gaps'"),
        ("{gaps: true}", "needs a reason in words"),
        ("{gaps: YOUR REASON}", "needs a reason in words"),
        ("{gaps: }", "is empty"),
        ("[gaps]", "must be a map"),
    ],
)
def test_accept_needs_a_known_check_and_a_reason(project, partial, accept, complaint):
    partial(f"accept: {accept}\n{LENIENT}")
    with pytest.raises(SpecError, match=complaint):
        project.evaluate()


def test_the_manual_shows_the_real_message(project):
    images = frames(100)
    project.scene(one_truth_each(images), found(images[:60]), "gates: [{max_false_positives: 5}]")
    page = Path(__file__).parents[2] / "docs/sanity.md"
    assert f"```text\n{project.error()}\n```" in page.read_text(encoding="utf-8")


def test_a_weak_class_is_named_once_and_not_again_as_its_pool(project):
    images = frames(40)
    old = dict.fromkeys(images, ()) | found(images[:8])
    project.scene(
        one_truth_each(images), found(images), "gates: [{max_new_misses: 0}]", baseline=old
    )
    assert "8 of the 40 truths of 'UAV'" in project.error()
    assert "other class" not in project.error()

"""`detgate init` takes from the files only what they prove, and asks for the rest at once."""

import pytest

from tests.cli.conftest import NAMES

TODAY = (35, 1, 1)
SIZE = "--image-size", "640x480"
EDGES = "--truth-pixels", "edges"


def test_all_questions_come_at_once(folder):
    folder.voc()
    folder.yolo_found()
    run = folder.init(score=())
    assert run.asked == ["--truth-pixels", "--predictions-names", "--min-score"]
    assert "--predictions-names drone,bird,plane\n" in run.err
    assert folder.counts(folder.init(*EDGES, "--predictions-names", "drone,bird,plane")) == TODAY


@pytest.mark.parametrize("scale", [1, 100])
def test_the_question_on_the_score_shows_what_each_would_give(folder, scale):
    folder.detections = [(*box[:3], round(box[3] * scale, 2)) for box in folder.detections]
    folder.coco_truth()
    folder.coco_found()
    run = folder.init(score=())
    assert run.asked == ["--min-score"]
    rows = [line.split() for line in run.err.partition("F1\n")[2].splitlines() if "%" in line]
    assert len(rows) >= 8
    assert rows[0][1:5] == ["1", "13", "72.9%", "97.2%"]
    assert [row[1:3] for row in rows if row[-1] == "F1"] == [["1", "1"]]
    for nth, (score, misses, false, *_) in enumerate(rows):
        run = folder.init("-o", f"{nth}.detgate.yaml", score=("--min-score", score))
        assert folder.counts(run, str(nth))[1:] == (int(misses), int(false))


def test_predictions_without_scores_need_no_score(folder):
    folder.yolo_truth()
    folder.yolo_found("{id} {cx} {cy} {nw} {nh}")
    assert "the detections carry no scores" in folder.init().err
    run = folder.init(score=())
    assert folder.counts(run) == (35, 1, 13)
    assert "No file names the classes" in run.out


@pytest.mark.parametrize(
    ("left", "asked"),
    [(0, ["--predictions-names"]), (1, ["--truth-pixels", "--predictions-names"])],
)
def test_boxes_from_0_to_the_full_width_prove_edges(folder, left, asked):
    folder.truths += [(image, 2, (left, 5, 640, 30), None) for image in folder.images]
    folder.voc()
    folder.yolo_found()
    assert folder.init().asked == asked


def test_the_devkit_is_not_assumed_against_the_labels(folder):
    folder.truths += [(image, 2, (0, 5, 640, 30), None) for image in folder.images]
    folder.voc()
    folder.voc_results()
    assert folder.init().asked == ["--predictions-pixels"]


def test_the_image_size_is_never_taken_from_the_boxes(folder):
    folder.yolo_truth()
    folder.coco_found(first_id=0)
    assert folder.init().asked == ["--image-size"]
    assert folder.counts(folder.init(*SIZE)) == TODAY


def test_boxes_at_the_border_do_not_show_that_all_images_have_that_size(folder):
    corner = (600, 440, 640, 480)
    folder.truths += [(image, 0, corner, None) for image in folder.images[1:]]
    folder.detections += [(image, 0, corner, 0.9) for image in folder.images[1:]]
    folder.yolo_truth()
    folder.coco_found(first_id=0)
    run = folder.init()
    assert run.asked == ["--image-size"]
    assert "reach 640x480" in " ".join(run.err.split())


def test_size_bins_need_the_image_size(folder):
    folder.yolo_truth()
    folder.yolo_found()
    assert folder.init("--sizes", "coco").asked == ["--image-size"]


@pytest.mark.parametrize("first_id", [0, 1])
def test_ids_that_fit_one_start_settle_it(folder, first_id):
    folder.yolo_truth()
    folder.write("data.yaml", f"names: {NAMES}")
    folder.coco_found(first_id)
    assert folder.counts(folder.init(*SIZE)) == TODAY
    assert folder.spec()["predictions"]["first_id"] == first_id


def test_ids_that_fit_both_starts_are_a_question(folder):
    folder.yolo_truth()
    folder.write("data.yaml", f"names: {[*NAMES, 'kite']}")
    folder.coco_found(first_id=1)
    assert folder.init(*SIZE).asked == ["--predictions-first-id"]
    assert "shifted" in folder.init(*SIZE, "--predictions-first-id", "0").err
    assert folder.counts(folder.init(*SIZE, "--predictions-first-id", "1")) == TODAY


def test_results_that_count_from_0_on_coco_truth(folder):
    folder.coco_truth()
    folder.coco_found(first_id=0)
    assert folder.counts(folder.init()) == TODAY


def test_results_that_name_their_classes_need_no_names(folder):
    folder.voc()
    rows = folder.coco_rows(folder.detections, 7)
    named = [row | {"category_name": NAMES[row["category_id"] - 7]} for row in rows]
    folder.write("found/results.json", named)
    assert folder.counts(folder.init(*EDGES)) == TODAY


def test_files_of_names_that_disagree_are_a_question(folder):
    folder.yolo_truth()
    folder.yolo_found()
    folder.write("data.yaml", f"names: {NAMES}")
    folder.write("truth/classes.txt", "\n".join(reversed(NAMES)))
    assert folder.init().asked == ["--truth-names"]
    assert folder.counts(folder.init("--truth-names", "data.yaml")) == TODAY


def test_names_nearby_are_not_taken_for_the_models(folder):
    folder.voc()
    folder.yolo_found()
    folder.write("classes.txt", "drone\nplane\nbird")
    assert folder.init(*EDGES).asked == ["--predictions-names"]
    assert "another order" in folder.init(*EDGES, "--predictions-names", "classes.txt").err


def test_a_class_that_the_truth_lacks_is_a_question(folder):
    folder.voc()
    folder.voc_results()
    folder.write("found/comp4_det_test_kite.txt", "000001 0.9 1 1 9 9")
    assert folder.init().asked == ["--other-classes"]
    assert folder.counts(folder.init("--other-classes", "ignore")) == TODAY
    run = folder.init("--other-classes", "count", "-o", "counted.detgate.yaml")
    assert folder.counts(run, "counted") == (35, 1, 2)


def test_merged_labels(folder):
    folder.voc()
    folder.voc_results()
    assert "no file has 'Bird'" in folder.init("--merge", "other=Bird,plane").err
    assert folder.counts(folder.init("--merge", "other=bird,plane")) == TODAY
    assert folder.spec()["classes"] == {"other": ["bird", "plane"], "drone": []}


@pytest.fixture
def devkit(folder):
    """Labels of twelve images, and a model that ran on the first six."""
    folder.detections = [box for box in folder.detections if box[0] in folder.images[:6]]
    folder.voc("set/Annotations")
    folder.voc_results()
    return folder


def test_the_list_and_image_files_of_a_devkit_are_found(devkit):
    devkit.write("set/ImageSets/Main/val.txt", "\n".join(devkit.images[:6]))
    devkit.write("set/ImageSets/Main/test.txt", "\n".join(devkit.images[6:]))
    devkit.image_files("set/JPEGImages")
    assert devkit.counts(devkit.init(truth="set/Annotations")) == (17, 1, 0)
    assert devkit.spec()["truth"]["list"] == "set/ImageSets/Main/val.txt"
    assert devkit.spec()["truth"]["images"] == "set/JPEGImages"


def test_two_lists_that_fit_are_a_question(devkit):
    devkit.write("set/val.txt", "\n".join(devkit.images[:6]))
    devkit.write("set/test.txt", "\n".join(devkit.images[:7]))
    assert set(devkit.init(truth="set/Annotations").asked) == {"--list"}


def test_images_that_the_model_may_not_have_seen_are_a_question(devkit):
    message = devkit.init(truth="set/Annotations").err
    assert all(part in message for part in ("gaps: ", "6 of the 12", "--list", "--whole-set"))
    assert "`" not in message
    run = devkit.init("--whole-set", truth="set/Annotations")
    assert devkit.counts(run) == (17, 19, 0)
    assert list(devkit.spec()["accept"]) == ["gaps"]


def test_a_whole_export_needs_no_accept(folder):
    folder.voc()
    folder.voc_results()
    assert folder.counts(folder.init("--whole-set")) == TODAY
    assert "accept" not in folder.spec()


def test_some_of_the_image_files_never_shrink_the_set(folder):
    folder.voc()
    folder.voc_results()
    folder.image_files("images", folder.images[:5])
    assert folder.counts(folder.init()) == TODAY


def test_unlabelled_image_files_join_the_set_only_for_yolo(folder):
    folder.voc()
    folder.yolo_truth("labels")
    folder.yolo_found()
    folder.write("classes.txt", "\n".join(NAMES))
    folder.image_files("images", [*folder.images, "sky"])
    assert "\n12 images" in folder.init(*EDGES, "--predictions-names", "classes.txt").out
    assert "\n13 images" in folder.init("-o", "yolo.detgate.yaml", truth="labels").out

"""Names that a tool has changed are joined or refused. They never turn labels into background."""

import re

import pytest

from pytest_detgate.core.errors import SpecError
from tests.dataset.test_near_misses import DATA_YAML, image_files, labels
from tests.formats.samples import (
    COCO,
    COCO_OUT,
    VOC,
    YOLO,
    YOLO_OUT,
    F,
    T,
    coco_file,
    coco_row,
    plus,
    voc_file,
    voc_object,
)

ROBOFLOW = r"rename: {'_jpg\.rf\.\w+$': ''}"
ROWS = "{format: table, path: out.csv, columns: [image, x1, y1, x2, y2], class: '0'}"
MOT, MOT_OUT = "{format: mot, path: truth}", "{format: mot, path: out}"
GATES = ["gate_1", "gate_2", "gate_13"]


def roboflow(names, kind="jpg", seed=7):
    return [f"{name}_{kind}.rf.{(seed + n) ** 23:032x}" for n, name in enumerate(names)]


def label_studio(names):
    return [f"{0x9A2B3C4D + 0x11111111 * n:08x}-{name}" for n, name in enumerate(names)]


def found(*names):
    return {f"out/{name}.txt": T for name in names}


def refusal(data, *sources):
    """The message as it is written, with the backslashes of its patterns."""
    data.spec(*sources)
    return data.project.error()


def as_offered(message, **sources):
    """The sources, with each `rename` that the message offers."""
    offers = re.findall(r"`(rename: \{.+?'\})` on `(\w+)`", message)
    assert offers, message
    for key, role in offers:
        sources[role] = plus(sources[role], key)
    return sources.values()


def test_rename_on_the_truth(data):
    data.write({**labels(*roboflow(GATES)), **found(*GATES)})
    assert data.read(plus(YOLO, ROBOFLOW), YOLO_OUT).set.images.ids == sorted(GATES)
    assert data.counts(plus(YOLO, ROBOFLOW), YOLO_OUT) == (3, 0, 0)


def test_rename_sees_no_extension_and_applies_its_rules_in_order(data):
    data.write({**labels("a", "b"), "out.csv": "v2-a.jpg,40,40,60,60\nb.png,40,40,60,60"})
    rules = r"rename: {'^v\d-(.)$': 'x\1', '^x': ''}"
    assert data.counts(YOLO, plus(ROWS, rules)) == (2, 0, 0)


def test_rename_on_coco_files_and_results(data):
    truth = coco_file(coco_row(1), coco_row(2), images=[f"{n}.jpg" for n in roboflow("ab")])
    data.write({"truth.json": truth, "out.json": [coco_row("a_out"), coco_row("b_out")]})
    sources = plus(COCO, ROBOFLOW), plus(COCO_OUT, "rename: {_out$: ''}")
    assert data.counts(*sources) == (2, 0, 0)
    data.write({"out.json": [coco_row(1), coco_row(2)]})
    assert data.counts(*sources) == (2, 0, 0)


@pytest.mark.parametrize("are_renamed", [True, False])
def test_image_files_lists_and_metadata_may_have_either_name(data, are_renamed):
    names = label_studio(["a", "b", "sky"])
    shown = names if are_renamed else ["a", "b", "sky"]
    data.write({**labels(*names[:2]), **image_files(*(f"images/{name}" for name in shown))})
    data.write({"val.txt": "".join(f"data/images/{name}.jpg\n" for name in shown)})
    data.write({"meta.csv": f"image,light\n{shown[0]},low\n{shown[1]},day\n{shown[2]},low"})
    rest = "metadata: meta.csv\nslices: {low: {where: {light: low}}}"
    for keys in ("images: images", "list: val.txt", "images: images, list: val.txt"):
        truth = plus(YOLO, f"{keys}, absent: background, rename: {{'^[0-9a-f]{{8}}-': ''}}")
        dataset = data.videos(truth, rest=rest)
        assert (dataset.images.ids, len(dataset.truths)) == (["a", "b", "sky"], 2)
        assert dataset.slices["low"].tolist() == [True, False, True]


def test_rename_on_a_data_yaml(data):
    names = roboflow(["a", "sky"])
    data.write({**image_files(*(f"images/{name}" for name in names)), f"labels/{names[0]}.txt": T})
    data.write({"data.yaml": "val: images", **found("a", "sky")})
    assert data.counts(plus(DATA_YAML, ROBOFLOW), YOLO_OUT) == (1, 0, 1)


def test_an_image_file_that_already_has_the_new_name_keeps_it(data):
    data.write({**labels("1"), **image_files("images/cam_1"), **found("cam_1")})
    assert data.counts(plus(YOLO, "images: images, rename: {^: cam_}"), YOLO_OUT) == (1, 0, 0)


def test_a_models_list_is_renamed_too(data):
    data.write({**labels("a", "b"), **found("a_out"), "seen.txt": "a_out.jpg\nb_out.jpg"})
    assert data.counts(YOLO, plus(YOLO_OUT, "list: seen.txt, rename: {_out$: ''}")) == (1, 1, 0)


def test_a_models_own_image_files_are_renamed(data):
    data.write({**labels("a"), **image_files("dark/a_dark")})
    data.spec(YOLO, "{fixture: m, images: dark, rename: {_dark$: ''}}", "min_score: 0")
    result = data.project.evaluate(fixtures={"m": lambda path: [[40, 40, 60, 60, 0.9, 0]]})
    assert result.summary.total.candidate.true_positives == 1


@pytest.mark.parametrize("rule", ["{'^\\d_': ''}", "{'^\\d_(.*)/': '\\1/'}"])
def test_rename_on_videos(data, rule):
    data.write({"truth/1_sea.txt": "2,1,1,1,9,9,1,1,1", "truth/2_air.txt": "1,1,5,5,9,9,1,1,1"})
    data.write({"out/sea_trk.txt": "2,1,1,1,9,9,.9", "out/air_trk.txt": "1,1,5,5,9,9,.9"})
    sources = plus(MOT, f"rename: {rule}"), plus(MOT_OUT, "rename: {_trk$: ''}")
    assert data.read(*sources).set.images.ids == ["air/000001", "sea/000001", "sea/000002"]
    assert data.counts(*sources) == (2, 0, 0)


@pytest.mark.parametrize(
    ("files", "truth", "predictions", "expected"),
    [
        (labels(*roboflow("aa")), plus(YOLO, ROBOFLOW), YOLO_OUT, "gives the images 'a_jpg.rf."),
        (labels("a", *roboflow("a")), plus(YOLO, ROBOFLOW), YOLO_OUT, "the same name, 'a'."),
        (found(*roboflow("bb")), YOLO, plus(YOLO_OUT, ROBOFLOW), "yaml:2: `rename` gives the"),
        ({"out.csv": "b1,0,0,1,1\nb2,0,0,1,1"}, YOLO, plus(ROWS, r"rename: {'\d': ''}"), "'b2'"),
        (
            image_files("images/b", *(f"images/{name}" for name in roboflow("ss"))),
            plus(YOLO, f"images: images, {ROBOFLOW}"),
            YOLO_OUT,
            "gives the image files 's_jpg.rf.",
        ),
        (
            {"val.txt": "\n".join(["b", *roboflow("ss")])},
            plus(YOLO, f"list: val.txt, absent: background, {ROBOFLOW}"),
            YOLO_OUT,
            "are both the image 's'",
        ),
        ({}, plus(YOLO, "rename: {b: ''}"), YOLO_OUT, "removes the whole name of the image 'b'"),
    ],
)
def test_a_rename_that_merges_two_images(data, files, truth, predictions, expected):
    assert expected in data.write({**labels("b"), "out/": None, **files}).error(truth, predictions)


def test_a_rename_that_merges_two_videos(data):
    data.write(dict.fromkeys(("truth/a1.txt", "truth/a2.txt"), "1,1,1,1,9,9,1,1,1"))
    assert "the videos 'a1' and 'a2' the same name" in data.error(plus(MOT, r"rename: {'\d': ''}"))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (plus(YOLO_OUT, "rename: {'(': ''}"), "wrong regular expression in '('"),
        (plus(YOLO_OUT, r"rename: {a: '\2'}"), "invalid group reference"),
        (plus(YOLO_OUT, "rename: {a: }"), "`a` is empty"),
        (plus(YOLO_OUT, "rename: _jpg"), "rename"),
        ("{fixture: m, rename: {a: b}}", "`rename` does nothing"),
    ],
)
def test_a_rename_that_cannot_work(data, source, expected):
    with pytest.raises(SpecError, match=r"yaml:2: ") as caught:
        data.read(YOLO, source)
    assert expected in str(caught.value)


CHANGES = {
    "roboflow": roboflow(GATES),
    "roboflow, mixed": [*roboflow(GATES[:1], "png"), *roboflow(GATES[1:], "JPG")],
    "label studio": label_studio(GATES),
    "both": roboflow(label_studio(GATES)),
    "prefix": [f"pred_{name}" for name in GATES],
    "prefix within a word": [f"x{name}" for name in GATES],
    "suffix": [f"{name} (it's new).v2" for name in GATES],
    "prefix and suffix": [f"res-{name}_leftImg8bit" for name in GATES],
    "zeros": ["gate_001", "gate_002", "gate_013"],
    "spaces": [name.replace("_", " ") for name in GATES],
}


@pytest.mark.parametrize("side", ["truth", "predictions"])
@pytest.mark.parametrize("folder", ["", "day/"])
@pytest.mark.parametrize("changed", CHANGES.values(), ids=CHANGES)
def test_when_no_name_joins_the_offered_rename_does(data, changed, folder, side):
    ours, theirs = (changed, GATES) if side == "truth" else (GATES, changed)
    data.write(labels(*(folder + name for name in ours)))
    data.write(found(*(folder + name for name in theirs[:2])))
    message = refusal(data, YOLO, YOLO_OUT)
    assert repr(folder + min(ours)) in message
    assert repr(folder + theirs[0]) in message
    assert "background" not in message
    assert data.counts(*as_offered(message, truth=YOLO, predictions=YOLO_OUT)) == (2, 1, 0)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(roboflow(GATES), roboflow(GATES, seed=99)), (["a_gt", "b_gt"], ["a_pred", "b_pred"])],
)
def test_both_sides_may_need_a_rename(data, ours, theirs):
    message = refusal(data.write({**labels(*ours), **found(*theirs)}), YOLO, YOLO_OUT)
    sources = as_offered(message, truth=YOLO, predictions=YOLO_OUT)
    assert data.counts(*sources) == (len(ours), 0, 0)


def test_roboflows_suffix_is_offered_in_its_usual_words(data):
    message = refusal(data.write({**labels(*roboflow(GATES)), **found(*GATES)}), YOLO, YOLO_OUT)
    assert f"set `{ROBOFLOW}` on `truth`." in message


def test_an_offer_keeps_the_rules_that_are_stated(data):
    data.write({**labels("a", "b"), **found("x_a_y", "x_b_y")})
    message = refusal(data, YOLO, plus(YOLO_OUT, "rename: {^x_: ''}"))
    assert "`rename: {'^x_': '', '_y$': ''}` on `predictions`" in message


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (["cat", "dog"], ["sea", "sky"]),
        (["val_1", "val_2"], ["train_1", "train_2"]),
        (["clip1_1", "clip1_2"], ["clip2_1", "clip2_2"]),
        (["f1", "f2"], ["f11", "f12"]),
        (roboflow("aab"), ["a", "b"]),
    ],
    ids=["other images", "another split", "another video", "later frames", "it would merge two"],
)
def test_no_rename_is_offered_where_none_would_be_right(data, ours, theirs):
    message = refusal(data.write({**labels(*ours), **found(*theirs)}), YOLO, YOLO_OUT)
    assert "No name matches." in message
    assert "`rename: " not in message
    assert "background" not in message


def test_nor_for_a_coco_id_that_the_truth_lacks(data):
    data.write({"truth.json": coco_file(images=["img_3.jpg", "img_1.jpg"])})
    assert "rename" not in refusal(
        data.write({"out.json": [coco_row(1), coco_row(3)]}), COCO, COCO_OUT
    )


def test_names_that_only_some_files_have_changed(data):
    data.write({**labels("a", *label_studio("bc")), **found(*"abc")})
    message = refusal(data, YOLO, YOLO_OUT)
    assert "background" not in message
    assert data.counts(*as_offered(message, truth=YOLO, predictions=YOLO_OUT)) == (3, 0, 0)


@pytest.mark.parametrize("absent", ["", ", absent: background"])
@pytest.mark.parametrize("key", ["images: images", "list: val.txt"])
@pytest.mark.parametrize("others", [[], ["z"]], ids=["all", "some"])
@pytest.mark.parametrize("change", ["roboflow", "label studio", "prefix", "suffix"])
def test_renamed_labels_do_not_become_background(data, change, others, key, absent):
    names = [*GATES, *others]
    data.write({**labels(*CHANGES[change], *others), **found(*others), "out/": None})
    data.write({**image_files(*(f"images/{name}" for name in names)), "val.txt": "\n".join(names)})
    sources = {"truth": plus(YOLO, key + absent), "predictions": YOLO_OUT}
    message = refusal(data, *sources.values())
    assert "background" not in message
    assert data.counts(*as_offered(message, **sources)) == (len(others), 3, 0)


def test_renamed_image_files_do_not_become_background(data):
    data.write({f"truth/{name}.xml": voc_file(voc_object()) for name in GATES})
    data.write(image_files(*(f"images/{name}" for name in roboflow(GATES))))
    truth = plus(VOC, "images: images, absent: background")
    assert len(data.read(*as_offered(refusal(data, truth), truth=truth)).truths) == 3


def test_an_empty_rename_says_that_lookalikes_are_other_images(data):
    data.write({**labels("a", "1"), **image_files("images/a", "images/sky_1"), "out/sky_1.txt": F})
    truth = plus(YOLO, "images: images, absent: background")
    assert "add `rename: {}`" in data.error(truth, YOLO_OUT)
    assert data.counts(plus(truth, "rename: {}"), YOLO_OUT) == (0, 1, 1)


@pytest.mark.parametrize("absent", ["", ", absent: background"])
def test_labels_without_an_image_file_never_leave_one_as_background(data, absent):
    data.write({**labels("a", "zebra"), **image_files("images/a", "images/7"), **found("a")})
    truth = plus(YOLO, f"images: images{absent}")
    message = data.error(truth, YOLO_OUT)
    assert "The labels of 'zebra' have no image" in message
    assert message.endswith("`rename: {}`.")
    truth = plus(YOLO, "images: images, absent: background")
    assert data.counts(plus(truth, "rename: {}"), YOLO_OUT) == (1, 0, 0)
    data.write({"val.txt": "a\n7"})
    assert "'zebra' have no image" in data.error(plus(truth, "list: val.txt"), YOLO_OUT)
    assert "add a `list`" in data.error(plus(truth, "rename: {x: y}"), YOLO_OUT)
    assert data.counts(plus(truth, "rename: {x: y}, list: val.txt"), YOLO_OUT) == (1, 0, 0)


def test_a_chance_likeness_among_another_splits_labels_is_no_error(data):
    data.write({**labels("a", "1", "2", "3"), **image_files("images/a", "images/sky_1")})
    loaded = data.read(plus(YOLO, "images: images, absent: background"))
    assert loaded.set.images.ids == ["a", "sky_1"]


@pytest.mark.parametrize("absent", ["", ", absent: background"])
@pytest.mark.parametrize("split", ["images", "val.txt"])
def test_url_encoded_label_files_find_their_image_files(data, split, absent):
    images = image_files("images/a", "images/gate two", "images/écran", "images/50%")
    data.write({**images, "data.yaml": f"val: {split}", "val.txt": "\n".join(images)})
    data.write({f"labels/{name}.txt": T for name in ("a", "gate%20two", "%C3%A9cran", "50%25")})
    sources = f"{DATA_YAML[:-1]}{absent}}}", YOLO_OUT
    loaded = data.write(found("a", "gate two")).read(*sources)
    assert loaded.set.images.ids == ["50%", "a", "gate two", "écran"]
    assert data.counts(*sources) == (2, 2, 0)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("a b", "a%20b"), ("a%20b", "a b"), ("a%2520b", "a b"), ("x/a", "x%2Fa"), ("é", "e%cc%81")],
)
def test_either_side_may_be_url_encoded(data, ours, theirs):
    loaded = data.write({**labels(ours, "z"), **found(theirs)}).read(YOLO, YOLO_OUT)
    assert loaded.detections == [f"{ours} 0 40 40 60 60"]


def test_a_name_as_written_wins_over_its_decoded_form(data):
    data.write({**labels("a b", "a%20b"), **found("a%20b")})
    assert data.read(YOLO, YOLO_OUT).detections == ["a%20b 0 40 40 60 60"]


def test_url_encoded_videos(data):
    data.write({"truth/my%20clip.txt": "1,1,1,1,9,9,1,1,1", "out/my clip.txt": "1,1,1,1,9,9,.9"})
    assert data.counts(MOT, MOT_OUT) == (1, 0, 0)


@pytest.mark.parametrize("changed", ["b (1)", "Copy of b", "b.final"])
@pytest.mark.parametrize("is_the_image_file", [False, True])
def test_one_changed_name_among_labels_that_have_lost_their_image_files(
    data, changed, is_the_image_file
):
    label, image = ("b", changed) if is_the_image_file else (changed, "b")
    data.write(labels(*"uvw", "lost", "gone", label))
    data.write(image_files(*(f"images/{name}" for name in (*"uvw", image))))
    message = data.error(plus(YOLO, "images: images, absent: background"))
    assert f"{image!r} has no labels in `truth`, but {label!r} has labels" in message

"""Files and names that almost fit must be read, or refused: never passed over."""

import io
import unicodedata

import pytest
from PIL import Image

from pytest_detgate.dataset import Loader
from pytest_detgate.spec import load_spec
from tests.formats.samples import (
    COCO,
    COCO_OUT,
    TABLE,
    TABLE_OUT,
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

DATA_YAML = "{format: yolo, path: data.yaml}"
LISTED = plus(YOLO, "list: val.txt")
RESULTS = "{format: voc-results, path: out, pixels: edges}"
MOT, MOT_OUT = "{format: mot, path: truth}", "{format: mot, path: out}"
WALKER, TRACKED = "1,1,1,1,9,9,1,1,1\n", "1,1,1,1,9,9,0.9,-1,-1,-1\n"


def image_files(*names):
    file = io.BytesIO()
    Image.new("RGB", (100, 100)).save(file, "JPEG")
    return {f"{name}.jpg": file.getvalue() for name in names}


def labels(*names):
    return {f"truth/{name}.txt": T for name in names}


@pytest.mark.parametrize("split", ["images/val", "val.txt", "lists/val.txt"])
def test_a_data_yaml_finds_labels_as_a_folder_does(data, split):
    images = image_files("images/val/B", "images/val/é", "images/val/day/1", "images/val/sky/1")
    data.write({**images, "data.yaml": f"val: {split}"})
    data.write(dict.fromkeys(("val.txt", "lists/val.txt"), "\n".join(images)))
    names = ("B.TXT", unicodedata.normalize("NFD", "é.txt"), "day/1.txt")
    found = data.write({f"labels/val/{name}": T for name in names}).read(DATA_YAML)
    assert [row.split()[0] for row in found.truths] == ["B", "day/1", "é"]
    assert found.set.images.ids == ["B", "day/1", "sky/1", "é"]


def test_labels_without_an_image_file_in_a_data_yaml(data):
    data.write({**image_files("images/a"), "labels/a.txt": T, "labels/train/b.txt": T})
    found = data.write({"data.yaml": "val: images"}).read(DATA_YAML).set
    assert found.not_counted == {"on an image without an image file": 1}
    data.write({"data.yaml": "val: val.txt", "val.txt": "./images/a.jpg", "labels/c.txt": "broken"})
    assert data.read(DATA_YAML).set.not_counted == {}
    data.write({**image_files("images/c", "images/sky"), "val.txt": "images/a.jpg\nimages/sky.jpg"})
    assert data.read(DATA_YAML).set.images.ids == ["a", "sky"]
    data.write(
        {**image_files("images/7"), "labels/07.txt": T, "val.txt": "images/a.jpg\nimages/7.jpg"}
    )
    assert "The labels of '07' have no image" in data.error(DATA_YAML)


@pytest.mark.parametrize("split", ["[A/images, B/images]", "val.txt", "."])
def test_image_files_with_no_folder_of_labels(data, split):
    data.write({**image_files("A/images/1", "B/images/1"), "A/labels/1.txt": T})
    data.write({"data.yaml": f"val: {split}", "B/annotations/1.txt": T, "README.txt": "A set"})
    if split == "val.txt":
        data.write({split: "A/images/1.jpg\nB/images/1.jpg"})
    assert "data.yaml:1: B/labels does not exist" in data.error(DATA_YAML)
    found = data.read(plus(DATA_YAML, "absent: background"))
    assert (len(found.set.images.ids), found.truths) == (2, ["A/images/1 0 40 40 60 60"])


def test_a_listed_image_file_at_the_root_of_the_disk(data):
    data.write({"data.yaml": "val: val.txt", "val.txt": "a.jpg\n/lost.jpg", "a.txt": T})
    data.write({"a.jpg": "no picture"})
    assert "a.jpg: cannot be read as an image" in data.error(DATA_YAML)


def test_subfolders_joined_with_an_underscore(data):
    data.write({**labels("day/1", "night/1"), "out/night_1.txt": T})
    assert data.read(YOLO, YOLO_OUT).detections == ["night/1 0 40 40 60 60"]


def test_predictions_have_the_keypoints_of_the_data_yaml(data):
    pose = f"{T} .5 .5 1 .6 .6 1 .4 .4 1"
    data.write({**image_files("images/a"), "labels/a.txt": pose, "out/a.txt": f"{pose} .1"})
    data.write({"data.yaml": "val: images\nkpt_shape: [3, 3]"})
    assert data.read(DATA_YAML, YOLO_OUT).detections == ["a 0 40 40 60 60 0.1"]


@pytest.mark.parametrize(
    "key", ["list: val.txt", "images: images", "list: val.txt, images: images"]
)
@pytest.mark.parametrize(
    ("image", "slip"), [("IMG_1", "img_1"), ("a_01", "a-1"), ("Day/1", "day/01"), ("a+b", "a b")]
)
def test_a_slip_does_not_swap_an_image_for_a_background(data, key, image, slip):
    data.write({**labels(image, "b2"), **image_files(f"images/{slip}", "images/b2")})
    data.write({"val.txt": f"{slip}\nb2", f"out/{slip}.txt": T})
    assert f"The labels of {image!r} have no image" in data.error(plus(YOLO, key), YOLO_OUT)
    assert f"but {image!r} has labels" in data.error(plus(YOLO, f"{key}, absent: background"))


@pytest.mark.parametrize(("image", "listed"), [("0999", "999"), ("day/01", "1")])
def test_a_listed_number_that_lost_its_zeros(data, image, listed):
    data.write({**labels(image, "b2", "c"), "val.txt": f"{listed}\nb2"})
    assert set(data.read(LISTED).set.images.ids) == {image, "b2"}


def test_a_lookalike_is_a_background_once_the_labelled_image_is_in_the_set(data):
    data.write({**labels("01"), "val.txt": "01\n1"})
    assert data.read(plus(LISTED, "absent: background")).set.images.ids == ["01", "1"]


@pytest.mark.parametrize(
    ("text", "line"),
    [("图片\na", 1), ("picture\nb1", 1), ("a.jpg\nTotal", 2), ("a\n1.7E+12\nb1", 2)],
)
def test_a_remark_in_a_list_is_no_image(data, text, line):
    assert f"val.txt:{line}: " in data.write({**labels("a", "b1"), "val.txt": text}).error(LISTED)


@pytest.mark.parametrize(
    ("before", "after", "line"),
    [(["Bildname"], [], 1), ([], ["END"], 6), ([], ["5"], 6), (["Kuva"], ["Loppu"], 7)],
)
def test_a_word_of_any_language_round_numbered_names_is_no_image(data, before, after, line):
    images = [f"img_{number}" for number in range(5)]
    data.write({**labels(*images[:4]), "val.txt": "\n".join([*before, *images, *after])})
    assert f"val.txt:{line}: " in data.error(LISTED)
    rows = [f"{name},,,,," for name in before] + [f"{name},uav,0,0,1,1" for name in images]
    data.write({"all.csv": "\n".join(rows + [f"{name},,,,," for name in after])})
    table = "{format: table, path: all.csv, columns: [image, class, x1, y1, x2, y2]}"
    assert f"all.csv:{line}: " in data.error(table)


@pytest.mark.parametrize(
    ("text", "images"),
    [
        ("image_file,split\na1.jpg,val", ["a1"]),
        ("a1.jpg\nsky,1.jpg\nsky,2.jpg", ["a1", "sky,1", "sky,2"]),
        ("labels/a1.TXT\nlabels/b1.xml", ["a1", "b1"]),
        ("a1\nsea\nsky", ["a1", "sea", "sky"]),
        ("a1\na2\na3\na4\na5\nsky.jpg", ["a1", "a2", "a3", "a4", "a5", "sky"]),
        ("a1\na2\na3\na4\na5\nsky_1", ["a1", "a2", "a3", "a4", "a5", "sky_1"]),
        ("a1\nचित्र1", ["a1", "चित्र1"]),
    ],
)
def test_what_a_list_may_hold(data, text, images):
    data.write({**labels("a1"), "val.txt": text})
    assert data.read(plus(LISTED, "absent: background")).set.images.ids == images


def test_a_list_of_another_split(data):
    data.write({**labels("val/1", "val/2"), "val.txt": "images/valid/1.jpg"})
    assert data.read(LISTED).set.images.ids == ["val/1"]
    assert "has no labels" in data.write({"val.txt": "images/train/1.jpg"}).error(LISTED)


def test_a_list_in_another_encoding(data):
    data.write({**labels("a"), "val.txt": "a".encode("utf-16")})
    assert data.error(LISTED).endswith("val.txt:1: is not UTF-8 text. Save this file as UTF-8.")


def test_a_prediction_that_lost_its_zeros(data):
    data.write({"truth/0123.xml": voc_file(voc_object()), "out/uav.txt": "123 1 0 0 9 9"})
    assert (
        "uav.txt:1: the image '123' is not in `truth`. The labelled images are '0123'"
        in data.error(VOC, RESULTS)
    )


def test_extensions_match_in_any_case(data):
    data.write({**labels("a", "b"), "truth/Classes.txt": "uav", "out/a.txt": T, "out/b.TXT": F})
    assert data.counts(YOLO, YOLO_OUT.replace("out", "'out/*.txt'")) == (1, 1, 1)


def test_a_file_of_another_kind_for_an_image(data):
    data.write({**labels("a", "b"), "out/a.txt": T})
    data.write(dict.fromkeys(("out/a.json", "out/b.jpg", "out/args.yaml"), ""))
    assert data.counts(YOLO, YOLO_OUT) == (1, 1, 0)
    assert "b.csv: is named like a yolo file" in data.write({"out/b.csv": F}).error(YOLO, YOLO_OUT)


def test_predictions_saved_among_the_truths_files(data):
    data.write({"truth/a.xml": voc_file(voc_object()), "truth/b.xml": voc_file(), "truth/b.txt": T})
    assert data.counts(VOC, "{format: yolo, path: truth, names: [uav]}") == (0, 1, 1)


@pytest.mark.parametrize(
    ("name", "is_read"),
    [("No.1", True), ("St.Bernard", True), ("uav.csv", False), ("pot.plant", False)],
)
def test_class_files_with_a_dot(data, name, is_read):
    objects = map(voc_object, ("car", name.removesuffix(".csv")))
    data.write({"truth/a.xml": voc_file(*objects), "out/car.pkl": b"\x80"})
    data.write(dict.fromkeys(("out/car", f"out/{name}"), "a 1 0 0 10 10"))
    if is_read:
        assert data.counts(VOC, RESULTS) == (2, 0, 0)
    else:
        assert data.error(VOC, RESULTS).startswith(f"out/{name}: is named like")


@pytest.mark.parametrize(
    ("file", "path"),
    [
        ("A/gt/gt.txt", "A/gt/gt.txt"),
        ("A/gt/gt.txt", "A"),
        ("truth/A/gt/gt.txt", "truth"),
        ("A/gt/gt_val_half.txt", "A/gt/gt_val_half.txt"),
    ],
)
def test_a_sequence_takes_only_its_own_predictions(data, file, path):
    data.write({file: WALKER, "out/A.txt": TRACKED, "out/B.txt": TRACKED})
    truth = MOT.replace("truth", path)
    assert data.counts(truth, MOT_OUT.replace("out", "out/A.txt")) == (1, 0, 0)
    for out in ("out", "out/B.txt"):
        assert "B.txt: the video 'B' is not" in data.error(truth, MOT_OUT.replace("out", out))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("MOT17-02", "MOT17-04"),
        ("TUD-Campus", "TUD-Stadtmitte"),
        ("ETH-Bahnhof", "PETS09-S2L1"),
        ("day_gt", "night_results"),
    ],
)
def test_lone_files_of_two_sequences(data, ours, theirs):
    data.write({f"truth/{ours}.txt": WALKER, f"out/{theirs}.txt": TRACKED})
    assert f"the video {theirs!r} is not in `truth`" in (message := data.error(MOT, MOT_OUT))
    assert "rename" not in message


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("ground_truth", "yolov8"), ("TUD-Campus", "tracker_output"), ("cam1_gt", "cam1-pred")],
)
def test_lone_files_pair_where_the_spec_names_both(data, ours, theirs):
    data.write({f"truth/{ours}.txt": WALKER, f"out/{theirs}.txt": TRACKED})
    assert "name the two files directly" in data.error(MOT, MOT_OUT)
    paired = MOT.replace("truth", f"truth/{ours}.txt"), MOT_OUT.replace("out", f"out/{theirs}.txt")
    assert data.counts(*paired) == (1, 0, 0)


def test_mot_classes_from_zero(data):
    data.write({"truth/A.txt": WALKER, "out/A.txt": "1,1,1,1,9,9,.9,0,-1"})
    assert data.counts(MOT, MOT_OUT) == (1, 0, 0)
    data.write({"out/A.txt": "1,1,1,1,9,9,.9,0,-1\n1,2,1,1,9,9,.9,2,-1"})
    assert "A.txt:2: the class is 2" in data.error(MOT, MOT_OUT)
    assert "`first_id: 0`" in data.write({"truth/B.txt": "1,1,1,1,9,9,1,0,1"}).error(MOT)


@pytest.mark.parametrize("place", ["-1,-1,-1", "3.5,2,0"])
def test_each_mot_sequence_keeps_the_rules_of_its_year(data, place):
    others = "1,2,1,1,9,9,0,3,1\n1,3,1,1,9,9,0,6,1"
    data.write({f"truth/{name}/gt/gt.txt": others for name in ("MOT17-01", "MOT20-01")})
    data.write({"truth/old/gt/gt.txt": f"1,1,1,1,9,9,1,{place}"})
    assert data.read(MOT).truths == [
        "MOT20-01/000001 pedestrian 0 0 9 9 ignored",
        "old/000001 pedestrian 0 0 9 9",
    ]


def test_mot_halves_long_frame_names_and_unused_scores(data):
    data.write(dict.fromkeys(("truth/S/gt/gt.txt", "truth/S/gt/gt_val_half.txt"), WALKER))
    data.write({"truth/S/det/det_val_half.txt": TRACKED, "out/S.txt": TRACKED.replace("0.9", "-1")})
    found = data.write(image_files("truth/S/img1/00000001")).read(
        plus(MOT, "images: truth"), MOT_OUT
    )
    assert found.truths == found.detections == ["S/000001 pedestrian 0 0 9 9"]


def test_first_id_closes_the_gaps_in_coco_ids(data):
    truth = coco_file(categories="xyz")
    truth["categories"][1]["id"], truth["categories"][2]["id"] = 3, 4
    data.write({"truth.json": truth, "out.json": [coco_row(1, 2), coco_row(1, 3)]})
    assert "with no gaps, add `first_id`" in data.error(COCO, COCO_OUT)
    found = data.read(COCO, plus(COCO_OUT, "first_id: 1"))
    assert [row.split()[1] for row in found.detections] == ["y", "z"]


def test_first_id_is_not_advised_for_keeping_coco_ids_with_gaps(data):
    truth = coco_file(categories="wxyz")
    for category, number in zip(truth["categories"], (1, 3, 4, 5), strict=True):
        category["id"] = number
    data.write({"truth.json": truth, "out/a.txt": "1 1 0 0 1 1\n3 1 0 0 1 1"})
    message = data.error(COCO, TABLE_OUT)
    assert "`names: {1: 'w', ...}`" in message
    assert "first_id: 1" not in message
    found = data.read(COCO, plus(TABLE_OUT, "names: {1: w, 3: x}"))
    assert [row.split()[1] for row in found.detections] == ["w", "x"]


def test_each_shard_of_results_has_its_own_rule(data):
    data.write({"truth.json": coco_file(images=("2.jpg", "1.jpg", "4.jpg", "3.jpg"))})
    data.write({"out/1.json": [coco_row(2, file_name="2.jpg")], "out/2.json": [coco_row(2)]})
    data.write({"out/3.json": [coco_row(4, file_name="4.jpg"), coco_row(3)]})
    found = data.read(COCO, "{format: coco, path: out, image_ids: coco}")
    assert [row.split()[0] for row in found.detections] == ["2", "1", "3", "4"]


@pytest.mark.parametrize(
    ("images", "key", "image"),
    [("21", "coco", "001"), ("21", "stems", "002"), ("12", None, "002"), ("ab", None, "00b")],
)
def test_ids_that_are_also_stems(data, images, key, image):
    truth = coco_file(images=[f"00{stem}.jpg" for stem in images])
    data.write({"truth.json": truth, "out.json": [coco_row(2)]})
    if key:
        assert "add `image_ids: coco`" in data.error(COCO, COCO_OUT)
    found = data.read(COCO, plus(COCO_OUT, f"image_ids: {key}") if key else COCO_OUT)
    assert found.detections == [f"{image} uav 0 0 10 10"]


def test_ids_that_kept_their_zeros(data):
    data.write({**labels("12", "012"), "out.json": [coco_row("12", 0), coco_row("012", 0)]})
    found = data.read(YOLO, plus(COCO_OUT, "first_id: 0"))
    assert [row.split()[0] for row in found.detections] == ["12", "012"]


def test_coco_images_that_are_arrays_or_share_a_stem(data):
    data.write({"truth.json": coco_file(images=["a.npy"]), "out/a.txt": T})
    assert data.read(COCO, YOLO_OUT).detections == ["a uav 40 40 60 60"]
    (message,) = (
        data.write({"truth.json": coco_file(images=["a.jpg", "a.png"])}).error(COCO).splitlines()
    )
    assert "A different extension is not enough" in message


@pytest.mark.parametrize(("declared", "actual"), [("utf-16", "utf-8"), ("utf-8", "gbk")])
def test_a_false_xml_declaration(data, declared, actual):
    text = f'<?xml version="1.0" encoding="{declared}"?>{voc_file(voc_object("汽车"))}'
    message = data.write({"truth/a.xml": text.encode(actual)}).error(VOC)
    assert f"declares the encoding {declared!r}, but is not written in it" in message


def test_difficult_with_a_capital(data):
    data.write({"truth/a.xml": voc_file(voc_object(more="<Difficult>1</Difficult>"))})
    assert data.read(VOC).truths == ["a uav 0 0 10 10 ignored"]


def test_a_rectangle_of_one_point(data):
    shape = {"label": "uav", "points": [[4, 4]], "shape_type": "rectangle"}
    data.write({"truth/a.json": {"shapes": [shape]}})
    assert "this shape needs" in data.error("{format: labelme, path: truth}")


def test_a_yolo_truth_written_twice(data):
    data.write({"truth/a.txt": f"{T}\n1{T[1:]}\n{F}\n{T}", "truth/b.txt": T})
    (note,) = data.read(YOLO).set.notes
    assert note.startswith("1 truth written twice")
    assert note.endswith("a.txt:4.")


def test_cvat_skeletons_and_projects(data):
    joints = '<points points="1,2"/><points points="5,9"/><points points="0,0" outside="1"/>'
    unseen = '<skeleton label="s"><points points="3,3" outside="1"/></skeleton>'
    image = f'<image name="a"><skeleton label="s">{joints}</skeleton>{unseen}</image>'
    cvat = "{format: cvat, path: truth.xml}"
    data.write({"truth.xml": f"<annotations>{image}</annotations>"})
    assert data.read(cvat).truths == ["a s 1 2 5 9"]
    data.write({"truth.xml": f"<annotations>{image * 2}</annotations>"})
    assert "truth.xml: has two images named 'a'" in data.error(cvat)


def test_naming_the_classes_does_not_read_the_labels_again(data, project):
    loader = Loader()
    loader.dataset(load_spec(data.write(labels("a")).spec(YOLO)))
    (project.path / "truth/a.txt").unlink()
    named = loader.dataset(load_spec(data.spec(plus(YOLO, "names: [uav]"))))
    assert (named.classes, len(named.truths)) == (["uav"], 1)


def test_labels_that_differ_only_in_letter_case(data):
    data.write({"truth/a.txt": "drone 0 0 9 9\nDRONE 20 0 29 9\nA 0 0 5 5\na 0 0 5 5"})
    assert "a.txt:2: the labels 'DRONE' and 'drone' differ only" in data.error(TABLE)
    assert len(data.read(TABLE, rest="classes: [drone, DRONE, A, a]").set.classes) == 4
    assert data.read(TABLE, rest="ignore_classes: [DRONE]").set.classes == ["A", "a", "drone"]


def test_videos_that_differ_only_in_letter_case(data):
    data.write({"t.csv": "East,1,uav,0,0,9,9\neast,2,uav,0,0,9,9"})
    truth = "{format: table, path: t.csv, columns: [video, frame, class, x1, y1, x2, y2]}"
    assert "the videos 'East' and 'east' differ only" in data.error(truth)
    assert data.videos(plus(truth, "rename: {}")).images.video_names == ["East", "east"]

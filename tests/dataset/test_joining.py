import io
import os
import unicodedata

import pytest

from pytest_detgate.core import progress
from pytest_detgate.core.errors import SpecError
from pytest_detgate.dataset import Loader
from pytest_detgate.spec import load_spec
from tests.formats.samples import (
    COCO,
    TABLE,
    TABLE_OUT,
    VOC,
    YOLO,
    YOLO_OUT,
    T,
    coco_file,
    plus,
    voc_file,
    voc_object,
)

ROWS = "{format: table, path: out.csv, columns: [image, class, x1, y1, x2, y2]}"
BOX, FOUND = "uav 0 0 10 10", "uav 0.9 0 0 10 10"


def labels(*images):
    return {f"truth/{image}.txt": BOX for image in images}


@pytest.mark.parametrize(
    "text",
    [
        "a\nframe.b\n",
        "\ufeffa \r\n\r\nframe.b\r\na\r\n",
        "./images/a.JPG\nC:\\set\\images\\frame.b.png",
        "a  1\nframe.b -1",
        "images/a.jpg labels/a.xml\nimages/frame.b.jpg labels/frame.b.xml",
        'Night flights\nimage;light\n"a";low\n;\nframe.b;none',
    ],
)
def test_a_list_as_people_save_it(data, text):
    data.write({**labels("a", "frame.b", "frame"), "val.txt": text})
    assert data.read(plus(TABLE, "list: val.txt")).set.images.ids == ["a", "frame.b"]


@pytest.mark.parametrize("text", ["img 1\nimg 2", "img 1 1\nimg 2 -1", "x/img 1.jpg\nx/img 2.jpg"])
def test_listed_names_with_spaces_and_backgrounds(data, text):
    data.write({"truth/img 1.txt": T, "val.txt": text})
    listed = plus(YOLO, "list: val.txt")
    assert "val.txt:2: 'img 2' has no labels, no image file and no detection" in data.error(listed)
    assert data.read(plus(listed, "absent: background")).set.images.ids == ["img 1", "img 2"]
    data.write({"out/img 2.txt": ""})
    assert data.read(listed, YOLO_OUT).set.images.ids == ["img 1", "img 2"]


def test_a_listed_image_with_no_label_file(data):
    data.write({"truth/a.xml": voc_file(), "truth/a.txt": T, "val.txt": "a\nb"})
    listed = plus(VOC, "list: val.txt")
    assert "val.txt:2: the image 'b' has no labels" in data.error(listed)
    assert data.read(plus(listed, "absent: background")).set.images.ids == ["a", "b"]
    assert "val.txt:2" in data.error(plus(YOLO, "list: val.txt, absent: error"))
    assert "val.txt:1" in data.write({"val.txt": "x\ny"}).error(plus(YOLO, "list: val.txt"))
    title = data.write({"val.txt": "Night flights\na"})
    assert "val.txt:1: 'Night flights' has no labels" in title.error(plus(YOLO, "list: val.txt"))
    assert "lists no image" in data.write({"val.txt": "\n"}).error(listed)


def test_image_files_give_the_set(data):
    data.write({**labels("a", "b"), "images/a.jpg": "", "images/sky.png": "", "out/b.txt": FOUND})
    loaded = data.read(plus(TABLE, "images: images, absent: background, rename: {}"), TABLE_OUT)
    assert (loaded.set.images.ids, loaded.detections) == (["a", "sky"], [])
    assert loaded.set.not_counted == {"on an image without an image file": 1}
    assert "sky.png: the image 'sky' has no labels" in data.error(plus(TABLE, "images: images"))


@pytest.mark.parametrize(
    ("written", "image"),
    [
        ("day/1", "day/1"),
        ("night\\1.jpg", "night/1"),
        ("/data/images/night/1.jpg", "night/1"),
        ("2", "day/2"),
        ("frame.b", "frame.b"),
        (unicodedata.normalize("NFD", "é.png"), "é"),
    ],
)
def test_names_join(data, written, image):
    data.write(labels("day/1", "day/2", "night/1", "frame", "frame.b", "é"))
    loaded = data.write({"out.csv": f"{written},uav,0,0,1,1"}).read(TABLE, ROWS)
    assert loaded.detections == [f"{image} uav 0 0 1 1"]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (["1"], "out.csv:1: '1' could be 'day/1', 'night/1'"),
        (["night/2"], "out.csv:1: the image 'night/2' is not in `truth`"),
        (["x/2", "y/2"], "out.csv:2: 'y/2' and 'x/2' (out.csv:1) are both the image 'day/2'"),
        (["3"], "The labelled images are 'day/1', 'day/2', 'night/1'"),
        (["2", "3"], "`list` or `images`"),
    ],
)
def test_names_that_do_not_join(data, written, expected):
    data.write({"out.csv": "".join(f"{name},uav,0,0,1,1\n" for name in written)})
    assert expected in data.write(labels("day/1", "day/2", "night/1")).error(TABLE, ROWS)


@pytest.mark.parametrize("key", ["list: val.txt", "images: images, rename: {}"])
@pytest.mark.parametrize("sky", ["sky/1", "sky/2"])
def test_a_video_of_backgrounds_takes_no_labels_from_another(data, key, sky):
    images = [sky, "v1/1", "v2/1"]
    data.write({**labels("v1/1", "v1/2", "v2/1"), f"out/{sky}.txt": FOUND})
    data.write({f"images/{image}.jpg": "" for image in images})
    data.write({"val.txt": "".join(f"images/{image}.jpg\n" for image in images)})
    truth = plus(TABLE, f"{key}, absent: background")
    assert data.read(truth, TABLE_OUT).set.images.ids == images
    assert data.counts(truth, TABLE_OUT) == (0, 2, 1)


def test_two_files_for_one_image(data):
    data.write({**labels("a"), "out/a.txt": FOUND, "out/old/a.txt": FOUND})
    assert "are both the image 'a'" in data.error(TABLE, TABLE_OUT)
    assert "gives the image id 'a', and so does" in data.write({"truth/a.csv": BOX}).error(TABLE)


def test_a_list_drops_predictions_that_it_leaves_out(data):
    data.write(
        {**labels("a", "b"), "val.txt": "a", "out/a.txt": FOUND, "out/b.txt": "cat 1 0 0 1 1"}
    )
    assert data.counts(plus(TABLE, "list: val.txt"), TABLE_OUT) == (1, 0, 0)


def test_a_list_on_predictions_must_cover_the_set(data):
    data.write({**labels("a", "b"), "out/": None, "seen.txt": "a.jpg\nc.jpg"})
    listed = plus(TABLE_OUT, "list: seen.txt")
    assert "never saw 1 image of the validation set: 'b'" in data.error(TABLE, listed)
    assert data.write({"seen.txt": "a\nb\nc"}).read(TABLE, listed).found.seen.all()
    assert not data.read(TABLE, TABLE_OUT).found.seen.all()


def test_a_list_on_predictions_may_name_whole_videos(data):
    data.write(dict.fromkeys(("truth/a.txt", "truth/b.txt"), "3,1,1,1,9,9,1,1,1"))
    sources = "{format: mot, path: truth}", plus(TABLE_OUT, "list: seen.txt")
    assert "never saw 2 images" in data.write({"out/": None, "seen.txt": "a.mp4\nb/2"}).error(
        *sources
    )
    assert data.write({"seen.txt": "a.mp4\nb"}).read(*sources).found.seen.all()


def test_missing_and_empty_paths(data):
    assert "yaml:1: truth: has no labels for any image" in data.write({"truth/": None}).error(TABLE)
    assert "yaml:2: out: does not exist" in data.write(labels("a")).error(TABLE, TABLE_OUT)
    assert "matches no file" in data.error(TABLE, TABLE_OUT.replace("out", "'out*/*.txt'"))
    assert data.write({"out/.keep": ""}).read(TABLE, TABLE_OUT).detections == []
    assert "only 'a.json'" in data.write({"out/a.json": []}).error(TABLE, TABLE_OUT)


@pytest.mark.parametrize(
    "path", ["truth", "truth/../truth", "'truth/*.txt'", "truth/a.txt", "link"]
)
def test_predictions_that_are_the_truths_own_files(data, project, path):
    data.write({"truth/a.txt": T})
    os.symlink(project.path / "truth", project.path / "link")
    assert "is read both as the truth and" in data.error(YOLO, YOLO_OUT.replace("out", path))


def test_files_that_only_stand_for_others(data, project):
    data.write({"truth/a.txt": "version https://git-lfs.github.com/spec/v1\n"})
    os.symlink("lost", project.path / "truth/b.txt")
    message = data.error(TABLE)
    assert "a.txt: is a Git LFS pointer" in message
    assert "b.txt: cannot be read" in message


def test_folders_with_brackets_and_loops(data, project):
    data.write({"set [1]/a.txt": BOX})
    os.symlink(project.path / "set [1]", project.path / "set [1]/again")
    for path in ("'set [1]'", "'set [1]/*.txt'"):
        assert data.read(TABLE.replace("truth", path)).set.images.ids == ["a"]


def test_classes_merge_and_drop(data):
    data.write(
        {"truth/a.txt": "S 0 0 1 1\nbird 0 0 1 1", "out/a.txt": "L 1 0 0 1 1\nbird 1 0 0 1 1"}
    )
    loaded = data.read(TABLE, TABLE_OUT, rest="classes: {UAV: [S, L]}\nignore_classes: bird")
    assert loaded.truths + loaded.detections == ["a UAV 0 0 1 1", "a UAV 0 0 1 1 1"]
    assert [loaded.found.labels[code] for code in loaded.found.labelled.class_id] == ["L", "bird"]


def test_an_unknown_class_shows_both_sides(data):
    message = data.write({**labels("a"), "out/a.txt": "\nUAV 1 0 0 1 1"}).error(TABLE, TABLE_OUT)
    assert message.startswith("out/a.txt:2: the class 'UAV' is unknown. The classes are 'uav'.")
    assert "truth/a.txt:1: the class 'uav' is unknown" in data.error(TABLE, rest="classes: [bird]")


def test_rest_drops_only_declared_labels(data):
    data.write({"truth/a.txt": f"{T}\n1 .5 .5 .2 .2", "out/a.txt": "bird 1 0 0 1 1"})
    sources = plus(YOLO, "names: [uav, bird]"), TABLE_OUT
    rest = "classes: [uav]\nignore_classes: rest"
    loaded = data.read(*sources, rest=rest)
    assert (loaded.truths, loaded.detections) == (["a uav 40 40 60 60"], [])
    error = data.write({"out/a.txt": "uva 1 0 0 1 1"}).error(*sources, rest=rest)
    assert "'uva' is unknown" in error
    assert "`ignore_classes: rest` drops only labels that are declared" in error


@pytest.mark.parametrize("names", ["[z, b]", "{1: b, 0: z}", "classes.txt", "data.yaml"])
def test_default_classes_are_the_declared_ones_in_order(data, names):
    data.write(
        {"truth/a.txt": T, "classes.txt": "\ufeffz\r\nb \r\n\r\n", "data.yaml": "names: [z, b]"}
    )
    assert data.read(plus(YOLO, f"names: {names}")).set.classes == ["z", "b"]


def test_a_gap_in_a_names_file(data):
    data.write({"truth/a.txt": T, "classes.txt": "a\nb\n\nd"})
    assert "classes.txt:3: is empty" in data.error(plus(YOLO, "names: classes.txt"))


def test_without_names_the_id_is_the_name(data):
    data.write({"truth/a.txt": "10 .5 .5 .2 .2\n2 .5 .5 .2 .2", "out/a.txt": "3 .5 .5 .2 .2"})
    loaded = data.read(YOLO, plus(YOLO_OUT, "first_id: 1"))
    assert (loaded.set.classes, loaded.detections) == (["2", "10"], ["a 2 40 40 60 60"])


@pytest.mark.parametrize(("ids", "expected"), [("01", "xy"), ("13", "xz"), ("12", None)])
def test_class_ids_in_a_table_against_coco_categories(data, ids, expected):
    rows = "".join(f"{number} 1 0 0 1 1\n" for number in ids)
    data.write({"truth.json": coco_file(categories="xyz"), "out/a.txt": rows})
    if expected:
        assert "".join(row[2] for row in data.read(COCO, TABLE_OUT).detections) == expected
    else:
        assert "Add `first_id: 0` or `first_id: 1`" in data.error(COCO, TABLE_OUT)


def test_all_problems_are_told_at_once(data):
    reversed_box = voc_file(voc_object(box=(9, 9, 1, 1)), voc_object())
    data.write({f"truth/{n}.xml": reversed_box for n in range(8)})
    data.write({"truth/cut.xml": "<annotation>", "out/0.txt": "uav nan 0 0 1 1\ncat 1 0 0 1 1"})
    message = data.write({"out/lost.txt": FOUND}).error(VOC, TABLE_OUT)
    kinds = [line.split(": ")[0] for line in message.splitlines() if not line.startswith(" ")]
    assert kinds == [
        "truth/cut.xml:1",
        "truth/0.xml:3",
        "out/0.txt:1",
        "out/lost.txt:1",
        "out/0.txt:2",
    ]
    assert "truth/4.xml:3" in message
    assert "... and 3 more like these." in message


def test_an_unreadable_truth_brings_no_false_problems(data):
    data.write({"truth/a.txt": b"\xff", "truth.json": "{", "out/a.txt": FOUND})
    for truth in (TABLE, COCO):
        assert len(data.error(truth, TABLE_OUT).splitlines()) == 1


def test_a_second_evaluation_sees_a_changed_label(data):
    assert data.write({**labels("a"), "out/a.txt": FOUND}).counts(TABLE, TABLE_OUT) == (1, 0, 0)
    assert data.write({"truth/a.txt": "uav 9 9 19 19"}).counts(TABLE, TABLE_OUT) == (0, 1, 1)


def test_specs_share_files_and_not_their_rules(data, project):
    data.write({"truth/a.txt": f"{BOX}\nbird 0 0 1 1"})
    loader = Loader()
    assert len(loader.dataset(load_spec(data.spec(TABLE))).truths) == 2
    (project.path / "truth/a.txt").unlink()
    assert len(loader.dataset(load_spec(data.spec(TABLE, rest="ignore_classes: bird"))).truths) == 1


@pytest.mark.parametrize(("delay", "is_drawn"), [(0, True), (60, False)])
def test_a_progress_bar_appears_only_for_slow_reading(data, monkeypatch, delay, is_drawn):
    monkeypatch.setattr(progress, "DELAY_SECONDS", delay)
    terminal = io.StringIO()
    Loader(terminal).dataset(load_spec(data.write(labels("a")).spec(TABLE)))
    assert ("reading table" in terminal.getvalue()) == is_drawn


@pytest.mark.parametrize(
    ("truth", "expected"),
    [
        ("{format: voc-results, path: x, pixels: edges}", "is a format for detections"),
        (plus(YOLO, "split: test"), "`split` does nothing"),
        (plus(YOLO, "absent: error"), "`absent` does nothing"),
        (plus(YOLO, "names: {0: a}, first_id: 1"), "`first_id` does nothing"),
        (plus(YOLO, "count_if: {attributes: {a: 1}}"), "yolo truths have no attributes"),
        (plus(COCO, "names: [a]"), "`names` does nothing"),
        (plus(COCO, "count_if: {}"), "needs a bound"),
        (plus(COCO, "count_if: {min_side: 9, max_side: 1}"), "no truth would count"),
        (plus(COCO, "count_if: {within: [9, 9, 1, 1]}"), "x1 < x2"),
        (plus(TABLE, "class: uav"), "`class` does nothing"),
        (plus(TABLE, "normalized: true, pixels: inclusive"), "`pixels` does nothing"),
        (TABLE.replace("class, ", ""), "has no `class`"),
        (TABLE.replace("y2", "h"), "needs one box"),
        (TABLE.replace("y2", "y2, y2"), "has `y2` twice"),
        (TABLE_OUT, "has `score`"),
    ],
)
def test_keys_that_would_do_nothing_or_cannot_work(data, truth, expected):
    with pytest.raises(SpecError, match=r"yaml:1: ") as caught:
        data.read(truth)
    assert expected in str(caught.value)


@pytest.mark.parametrize(
    ("shards", "is_one_run"),
    [
        pytest.param(["a cat, a dog", "b cat, b dog"], True, id="by image"),
        pytest.param(["a cat, b cat", "a dog, b dog"], True, id="by label"),
        pytest.param(["a cat", "a dog", "b cat", "b dog", ""], True, id="by both"),
        pytest.param(["a cat, b cat", "b cat, c cat"], True, id="by rows"),
        pytest.param(["b cat, c cat", "a cat, b cat"], True, id="by rows, named out of order"),
        pytest.param(["a cat, b cat", "a.jpg cat, b.jpg cat"], False, id="two runs"),
        pytest.param(["a cat", "a cat"], False, id="two runs on one image"),
        pytest.param(["a cat, b cat", "c cat", "c cat"], False, id="one shard run again"),
    ],
)
def test_two_runs_are_not_merged_as_shards(data, shards, is_one_run):
    data.write({f"truth/{image}.txt": "cat 0 0 9 9\ndog 0 0 9 9" for image in "abc"})
    rows = [[f"{row} 1 0 0 9 9\n" for row in shard.split(", ") if row] for shard in shards]
    data.write({f"out/{number}.txt": "".join(some) for number, some in enumerate(rows)})
    out = "{format: table, path: out, columns: [image, class, score, x1, y1, x2, y2]}"
    if is_one_run:
        assert len(data.read(TABLE, out).detections) == sum(map(len, rows))
    else:
        assert "look like two runs" in data.error(TABLE, out)


def test_two_image_sizes_that_differ_are_a_mistake_in_the_spec(data):
    sources = YOLO, plus(YOLO_OUT, "image_size: [320, 256]")
    with pytest.raises(SpecError, match=r":2: `image_size` differs from the one on line 1"):
        load_spec(data.spec(*sources))

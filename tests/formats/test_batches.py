"""A source that takes many batches reads as a small one does."""

import json
import multiprocessing
import os
import threading

import loky
import pytest
from loky import BrokenProcessPool

from benchmarks.scenes import Shape, make_scene
from benchmarks.writers import write
from pytest_detgate.formats.coco import entries
from pytest_detgate.formats.parsing import context
from pytest_detgate.formats.parsing import json as json_lists
from pytest_detgate.formats.parsing import rows as table_rows
from tests.formats.samples import TABLE, VOC, YOLO, YOLO_OUT, T, voc_file, voc_object

IMAGES = 6_000
SCENE = make_scene(Shape(images=60, classes=20, truths=300, detections=900))
NAMES = [f"frame{number:03}" for number in range(60)]
ONE_TABLE = "{format: table, path: t.csv, columns: {image: a, class: b, x: c, y: d, w: e, h: f}}"


@pytest.fixture
def shrink(monkeypatch):
    """Gives a function that makes every batch small, so that a source takes many."""

    def make_batches_small():
        monkeypatch.setattr(json_lists, "_PIECE_BYTES", 20_000)
        monkeypatch.setattr(context, "BATCH_BYTES", 500)
        monkeypatch.setattr(table_rows, "_ROWS_IN_BATCH", 100)

    return make_batches_small


@pytest.mark.parametrize(
    "formats",
    [("voc", "voc-results"), ("yolo", "yolo"), ("labelme", "table"), ("kitti", "kitti")],
    ids=str,
)
def test_every_box_arrives_with_its_image_class_and_line(data, project, shrink, formats):
    def read():
        found = data.read(*sources)
        places = found.set.places, found.found.places
        lines = [str(place.of(row)) for place in places for row in range(len(place.file))]
        return found.truths, found.detections, lines, found.set.images.ids

    sources = [
        json.dumps(write(name, SCENE, boxes, project.path / side))
        for name, boxes, side in zip(formats, (SCENE.truths, SCENE.detections), "tp", strict=True)
    ]
    alone = read()
    assert (len(alone[0]), len(alone[1])) == (300, 900)
    shrink()
    assert read() == alone


@pytest.mark.parametrize(
    ("source", "good", "bad"),
    [
        (TABLE, "uav 0 0 9 9", "uav 0 0 9 x"),
        (TABLE, "uav 0 0 9 9", "uav 9 9 0 0"),
        (YOLO, T, f"{T} 0.9"),
        (VOC, voc_file(voc_object()), voc_file(voc_object(name=""))),
        (VOC, voc_file(voc_object()), "<annotation>"),
    ],
)
@pytest.mark.parametrize("at", [0, 30, 32, 34, 59])
def test_a_fault_in_any_file_is_told_as_in_one_batch(data, shrink, source, good, bad, at):
    suffix = "xml" if source == VOC else "txt"
    data.write({f"truth/{name}.{suffix}": bad if name == NAMES[at] else good for name in NAMES})
    alone = data.error(source)
    shrink()
    assert NAMES[at] in alone
    assert data.error(source) == alone


def test_scored_and_unscored_files_of_different_batches_do_not_mix(data, shrink):
    data.write({f"truth/{name}.txt": T for name in NAMES})
    data.write({f"out/{name}.txt": T + " .9" * (name < NAMES[30]) for name in NAMES})
    shrink()
    assert "frame030.txt:1: this box has no score" in data.error(YOLO, YOLO_OUT)


def test_one_long_table_keeps_its_header_backgrounds_and_lines(data, shrink):
    rows = [f"{n}.png,uav,{n},0,1,1" if n % 7 else f"{n}.png" for n in range(3_000)]
    data.write({"t.csv": "\n".join(["a,b,c,d,e,f", *rows])})
    shrink()
    found = data.read(ONE_TABLE)
    assert len(found.set.images.ids) == 3_000
    assert found.truths == [f"{n} uav {n} 0 {n + 1} 1" for n in range(3_000) if n % 7]
    for at in (1_500, 1_600, 1_700):
        data.write({"t.csv": "\n".join(["a,b,c,d,e,f", *rows[:at], "x.png,uav,0,0,1,?", *rows])})
        assert f"t.csv:{at + 2}: h is '?'" in data.error(ONE_TABLE)


@pytest.fixture
def pools(monkeypatch):
    """Makes every file of results worth workers, and gives the pools that are started."""
    started = []

    class Pool(loky.ProcessPoolExecutor):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            started.append(self)

    monkeypatch.setattr(json_lists, "_BYTES_WORTH_WORKERS", 0)
    monkeypatch.setattr(loky, "cpu_count", lambda: 2)
    monkeypatch.setattr(loky, "ProcessPoolExecutor", Pool)
    return started


@pytest.fixture
def long_list(project, shrink):
    """Every third result counts, and fits its own image's truth alone."""
    shrink()

    def write(last=None, **more):
        rows = [
            {"image_id": n, "category_id": 1, "bbox": [n, 0, 1, 1], "note": "x" * 200, **more}
            for n in range(IMAGES)
        ]
        images = [{"id": n, "file_name": f"{n}.png"} for n in range(IMAGES)]
        categories = [{"id": 1, "name": "uav"}]
        project.write("t.json", {"images": images, "categories": categories, "annotations": rows})
        results = [row | {"score": 0.1 if n % 3 else 0.9} for n, row in enumerate(rows)]
        results[-1].update(last or {})
        project.write("p.json", "[" + ",\n".join(map(json.dumps, results)) + "]")
        project.spec(
            "truth: {format: coco, path: t.json}\npredictions: {format: coco, path: p.json}\n"
            "min_score: 0.5\ngates: [{min_truths: 0}]"
        )
        return project

    return write


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"note": '}, {"a": 1' * 20},
        {"parts": [{}] * 60},
        {"parts": [{}] * 2},
        {"last": {"category_id": "1"}},
    ],
    ids=["plain", "cut in a string", "cut in an entry", "some true cuts", "unusual at the end"],
)
def test_every_row_arrives_in_its_place(long_list, options):
    assert long_list(**options).counts()["total"] == (IMAGES // 3, IMAGES * 2 // 3, 0)


@pytest.mark.parametrize("last", [{"bbox": [0, 0, 5e9, 1]}, {"bbox": [0, 0, 1]}, {"image_id": -7}])
def test_a_fault_in_the_last_part_has_its_line(long_list, last):
    assert f"p.json:{IMAGES}: " in long_list(last).error()


@pytest.mark.parametrize("at", [30, 32, 34])
def test_the_first_long_row_tells_polygons_from_poses_in_any_batch(data, shrink, at):
    rows = {NAMES[at]: "0 .1 .1 .9 .1 .5 .9"}
    rows |= dict.fromkeys(NAMES[at + 2 : at + 8], "0 .5 .5 .4 .4 .4 .4 2 .6 .6 2")
    data.write({f"truth/{name}.txt": rows.get(name, T) for name in NAMES})
    shrink()
    assert len(data.read(YOLO).truths) == len(NAMES)


@pytest.mark.parametrize("options", [{}, {"note": '}, {"a": 1' * 20}, {"parts": [{}] * 2}], ids=str)
def test_workers_give_every_row_without_a_fork_and_then_stop(
    long_list, pools, monkeypatch, options
):
    monkeypatch.setattr(os, "fork", lambda: pytest.fail("forked"), raising=False)
    threads, method = set(threading.enumerate()), multiprocessing.get_start_method(allow_none=True)
    children = set(multiprocessing.active_children())
    assert long_list(**options).counts()["total"] == (IMAGES // 3, IMAGES * 2 // 3, 0)
    assert pools
    assert set(multiprocessing.active_children()) <= children
    assert multiprocessing.get_start_method(allow_none=True) == method
    for thread in set(threading.enumerate()) - threads:
        thread.join(30)
        assert not thread.is_alive()


def test_workers_do_the_decoding(long_list, pools, monkeypatch):
    project, real, in_this_process = long_list(), entries.plain_columns, []

    def plain_columns(data, is_truth):
        in_this_process.append(is_truth)
        return real(data, is_truth)

    monkeypatch.setattr(entries, "plain_columns", plain_columns)
    assert project.counts()["total"] == (IMAGES // 3, IMAGES * 2 // 3, 0)
    assert set(in_this_process) == {True}


@pytest.mark.parametrize(
    "wrong", ["[500, 0, 1]", "[500, 0, 5e9, 1]", "[500, 0, 1, 1", "[1e308, 0, 1e308, 1]"]
)
def test_workers_change_no_error(long_list, request, capfd, wrong):
    project = long_list()
    project.write("p.json", (project.path / "p.json").read_text().replace("[500, 0, 1, 1]", wrong))
    alone = project.error()
    assert "p.json:501: " in alone
    pools = request.getfixturevalue("pools")
    assert project.error() == alone
    assert pools
    assert not capfd.readouterr().err


@pytest.mark.parametrize("failure", [OSError, BrokenProcessPool])
def test_no_row_is_lost_if_the_workers_fail(long_list, pools, monkeypatch, failure):
    def failing_map(pool, function, tasks, chunksize):
        yield from map(function, tasks[:3])
        raise failure

    monkeypatch.setattr(loky.ProcessPoolExecutor, "map", failing_map)
    assert long_list().counts()["total"] == (IMAGES // 3, IMAGES * 2 // 3, 0)
    assert pools

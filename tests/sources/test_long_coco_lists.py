"""A list long enough to be shared among processes reads as a short one does."""

import json
import os

import pytest

from pytest_detgate.sources.formats import json as json_lists

IMAGES = 6_000


@pytest.fixture
def long_list(project, monkeypatch):
    """Every third result counts, and fits its own image's truth alone."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(3), raising=False)
    monkeypatch.setattr(json_lists, "_PIECE_BYTES", 20_000)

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
    [{}, {"note": '}, {"a": 1' * 20}, {"parts": [{}] * 60}, {"last": {"category_id": "1"}}],
    ids=["plain", "cut in a string", "cut in an entry", "unusual at the end"],
)
def test_every_row_arrives_in_its_place(long_list, options):
    assert long_list(**options).counts()["total"] == (IMAGES // 3, IMAGES * 2 // 3, 0)


@pytest.mark.parametrize("last", [{"bbox": [0, 0, -5, 1]}, {"bbox": [0, 0, 1]}, {"image_id": -7}])
def test_a_fault_in_the_last_part_has_its_line(long_list, last):
    assert f"p.json:{IMAGES}: " in long_list(last).error()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("fate", ["is refused", "dies"])
def test_no_row_is_lost_with_a_child_process(long_list, monkeypatch, fate):
    real_fork = os.fork

    def fork():
        if fate == "is refused":
            raise BlockingIOError
        return real_fork() or os._exit(1)

    monkeypatch.setattr(os, "fork", fork)
    assert long_list().counts()["total"] == (IMAGES // 3, IMAGES * 2 // 3, 0)

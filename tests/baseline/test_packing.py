"""Numbers and image ids come back from their short forms exactly."""

import random

import numpy as np
import pytest

from pytest_detgate.baseline.id_ranges import IdRange, ids_in, ranges_by_video
from pytest_detgate.baseline.packing import Table, from_text, pack, to_text, unpack
from pytest_detgate.core.dataset import Images
from pytest_detgate.core.frames import FrameIds, Video
from pytest_detgate.core.image_ids import positions_in

EXTREMES = [0.0, -0.0, 5e-324, -1.7976931348623157e308, 1e6, 1e6 + 0.5, 2.0**63, 0.1 + 0.2]
NUMBERS = {
    "whole": lambda walk, rng: walk.round(),
    "decimals": lambda walk, rng: walk.round(2),
    "sums": lambda walk, rng: walk.round(2) + rng.uniform(5, 50, walk.shape).round(2),
    "float32": lambda walk, rng: walk.astype(np.float32).astype(float),
    "float64": lambda walk, rng: walk,
    "extremes": lambda walk, rng: rng.choice(EXTREMES, walk.shape),
    "any bits": lambda walk, rng: np.frombuffer(rng.bytes(walk.nbytes)).reshape(walk.shape) * 1,
}


def table_of(kind, rows, rng):
    with np.errstate(invalid="ignore"):
        numbers = np.nan_to_num(NUMBERS[kind](300 + rng.normal(size=(rows, 5)).cumsum(0), rng))
    return Table(np.arange(rows), numbers[:, :4], numbers[:, 4], np.zeros((rows, 3), int))


@pytest.mark.parametrize("rows", [1, 2, 500])
@pytest.mark.parametrize("kind", NUMBERS)
def test_every_bit_comes_back(kind, rows):
    rng = np.random.default_rng(rows)
    tags, image = rng.integers(3, size=(rows, 3)), rng.integers(10**7, size=rows)
    table = table_of(kind, rows, rng)._replace(image=image, tags=tags)
    for before, after in zip(table, unpack(pack(table)), strict=True):
        assert before.tobytes() == after.tobytes()
    assert unpack(pack(table._replace(score=None))).score is None


@pytest.mark.parametrize(
    ("kind", "most"), [("whole", 7), ("decimals", 12), ("sums", 19), ("float32", 22)]
)
def test_a_detection_takes_a_few_characters(kind, most):
    assert len(pack(table_of(kind, 1000, np.random.default_rng(0)))) < 1000 * most


def test_whole_numbers_have_one_spelling():
    numbers = [0, -1, 1, 15, -16, 16, 2**63 - 1, -(2**63)]
    assert to_text(np.array(numbers)) == "ABCefgB+///////////P////////////P"
    assert from_text(to_text(np.array(numbers))).tolist() == numbers


def images_of(ids, video):
    names = [str(number) for number in range(max(video) + 1)]
    return Images(ids, np.zeros((len(ids), 2)), [], np.array(video), names)


@pytest.mark.parametrize("seed", range(20))
def test_any_ids_come_back_in_their_videos(seed):
    pick = random.Random(seed)
    forms = pick.sample(["a/%06d", "b/%06d", "a/%d", "%03d", "c2_%d_ir", "x\n%019d", "%d٣"], 2)
    numbers = [
        *range(0, 30, pick.choice([1, 5])),
        99,
        100,
        999_999,
        10**6,
        pick.choice([7, 10**15]),
    ]
    ids = {form % number for form in forms for number in numbers if pick.random() < 0.8}
    ids = sorted(ids | set(pick.sample(["still", "a/", "0"], seed % 3)))
    video = [int(pick.random() < 0.1) for _ in ids]
    ranges, order = ranges_by_video(images_of(ids, video))
    assert sorted(order.tolist()) == list(range(len(ids)))
    back = [(number, image) for number, own in enumerate(ranges) for image in ids_in(own)]
    assert back == [(video[at], ids[at]) for at in order]


def test_frames_in_the_order_of_their_names_are_one_range():
    ids = sorted(f"clip_{frame}" for frame in range(5, 2000, 5))
    assert ranges_by_video(images_of(ids, [0] * len(ids)))[0] == [[IdRange("clip_5", 399, 5)]]


def test_videos_that_sequence_cuts_and_merges_keep_their_frames():
    ids = FrameIds([Video("a", "a/", range(1, 5)), Video("b", "b/", range(0, 30, 10))])
    ranges, order = ranges_by_video(images_of(ids, [1, 1, 0, 0, 1, 1, 1]))
    assert ranges == [
        [IdRange("a/000003", 2)],
        [IdRange("a/000001", 2), IdRange("b/000000", 3, 10)],
    ]
    assert order.tolist() == [2, 3, 0, 1, 4, 5, 6]


@pytest.mark.parametrize("seed", range(10))
def test_frames_are_found_as_their_ids_would_be(seed):
    pick = random.Random(seed).choice

    def videos(names):
        frames = (range(pick([0, 1]), pick([8, 9]), pick([1, 1, 2])) for _ in names)
        return FrameIds([Video(name, f"{name}/", next(frames)) for name in names])

    ours, theirs = videos("abcd"), videos("edcb")
    expected = [ours.index(image) if image in ours else -1 for image in theirs]
    assert positions_in(ours, theirs).tolist() == expected
    assert positions_in(ours, list(theirs)).tolist() == expected

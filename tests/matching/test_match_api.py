import subprocess
import sys

import numpy as np
import pytest

from pytest_detgate import Boxes, match

SQUARE = [0, 0, 10, 10]
ONE = Boxes([SQUARE])
pytestmark = pytest.mark.filterwarnings("error")


def counts(matches):
    return matches.true_positives, matches.misses, matches.false_positives


@pytest.mark.parametrize(
    "arguments",
    [
        {"iou": 0},
        {"iou": 50},
        {"iou": float("nan")},
        {"iou": "0.5"},
        {"iou": True},
        {"center_distance": -1},
        {"center_distance": float("inf")},
        {"nwd": 0},
        {"nwd_scale": 0, "nwd": 0.5},
        {"protocol": "COCO"},
        {"max_detections": 0, "protocol": "coco"},
        {"max_detections": 1.5, "protocol": "coco"},
        {"max_detections": 5},
    ],
    ids=str,
)
def test_a_wrong_argument_is_named(arguments):
    with pytest.raises(ValueError, match=f"^{next(iter(arguments))} "):
        match(ONE, ONE, **arguments)


@pytest.mark.parametrize(
    ("truths", "detections", "message"),
    [
        ([SQUARE], ONE, "must be Boxes"),
        (ONE, Boxes([SQUARE], crowd=True), "truths are the first argument"),
        (ONE, Boxes([SQUARE], class_id=-1), "only a crowd"),
        (Boxes([SQUARE], class_id=-1), ONE, "only a crowd"),
    ],
)
def test_wrong_boxes_are_refused(truths, detections, message):
    with pytest.raises(ValueError, match=message):
        match(truths, detections)


@pytest.mark.parametrize("protocol", ["size-split", "voc", "coco", "caltech"])
def test_either_side_may_be_empty(protocol):
    assert counts(match(Boxes([]), ONE, protocol=protocol)) == (0, 0, 1)
    assert counts(match(ONE, Boxes([]), protocol=protocol)) == (0, 1, 0)
    assert counts(match(Boxes([]), Boxes([]), protocol=protocol)) == (0, 0, 0)


def test_unscored_detections_go_in_the_order_given():
    assert match(ONE, Boxes([[0, 0, 10, 6], SQUARE])).truth_of.tolist() == [0, -1]


@pytest.mark.parametrize("column", ["image", "class_id"])
def test_ids_may_be_huge_and_sparse(column):
    ids = [2**62 + 1, 0, 2**40, 2**62]
    truths = Boxes([SQUARE] * 3, **{column: ids[:3]})
    detections = Boxes([SQUARE] * 8, **{column: np.repeat(ids[::-1], 2)})
    matches = match(truths, detections, protocol="coco", max_detections=1)
    assert matches.truth_of.tolist() == [-1, -1, 2, -1, 1, -1, 0, -1]
    assert counts(matches) == (3, 0, 1)


def test_ids_of_two_integer_types_meet():
    truths = Boxes([SQUARE] * 2, image=[5, 2**32 + 7], class_id=[2**32 + 1, 1])
    detections = Boxes([SQUARE] * 2, image=np.int32([5, 7]), class_id=np.int32([1, 1]))
    assert counts(match(truths, detections)) == (0, 2, 2)


def test_extreme_boxes_hide_no_ordinary_match():
    extremes = [[-1e308, -1e308, 1e308, 1e308], [1e308, 1e308, 1e308, 1e308], [0, 0, 5e-324, 0]]
    boxes = Boxes([SQUARE, *extremes])
    for criteria in ({"iou": 1e-300}, {"iou": 1}, {"center_distance": 0}, {"nwd": 1}):
        assert match(boxes, boxes, **criteria).truth_of[0] == 0


def test_columns_of_a_wider_table_are_read_in_place():
    table = np.array([[*SQUARE, 0.5], [20, 0, 30, 10, 0.9]])
    boxes = Boxes(table[:, :4], score=table[:, 4])
    assert match(boxes, boxes).truth_of.tolist() == [0, 1]


def test_the_result_is_read_only():
    with pytest.raises(ValueError, match="read-only"):
        match(ONE, ONE).is_hit[0] = False


def test_match_imports_neither_the_spec_nor_pytest():
    code = "from pytest_detgate import match; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"yaml", "pytest"} & set(loaded)

"""What `detgate init` tells its user to do is a flag, and pasting that flag works."""

import argparse
import re
import shlex

import pytest

from pytest_detgate.cli.flags import add_init_flags
from pytest_detgate.cli.init.remedies import in_flags, place_of
from pytest_detgate.spec.sources import TruthSource
from tests.cli.conftest import NAMES

TODAY = (35, 1, 1)
TRUTH, PREDICTIONS = place_of("truth"), place_of("predictions")


@pytest.mark.parametrize(
    ("message", "reworded"),
    [
        ("Check `names` and `first_id`.", "Check --predictions-names and --predictions-first-id."),
        ("State `absent: background` on `truth`.", "State --absent background."),
        ("Give `truth` a `list`.", "Give TRUTH a --list."),
        ("Narrow `path`.", "Narrow PREDICTIONS."),
        (f"{TRUTH}: `pixels` does nothing.", "--truth-pixels does nothing."),
        (
            f"Set `pixels: edges` at {TRUTH}, or `pixels: inclusive` at {PREDICTIONS}.",
            "Set --truth-pixels edges, or --predictions-pixels inclusive.",
        ),
        ("About `image_size: [640, 512]`.", "About --image-size 640,512."),
        ("Set `names: {1: 'a b', 3: c}`.", "Set --predictions-names '1=a b,3=c'."),
        ("State `video: {fps: 25}`.", "State --fps 25."),
        ("Add `accept: {cut: a, leak: b}`.", "Add --accept cut=a --accept leak=b."),
        (r"State `rename: {'-\d+$': ''}`.", r"State --predictions-rename='-\d+$='."),
        ("State `rename: {}` on `truth`.", "State --truth-rename ''."),
        ("State `class: a` on `truth` and `class: b` on this source.",
         "State --truth-class a and --predictions-class b."),
        ("State its `fps` in `metadata`.", "State its `fps` in --metadata."),
        ("`class` does nothing beside a `class` column.",
         "--predictions-class does nothing beside a `class` column."),
        ("Run `git lfs pull`, or add `bbox`.", "Run `git lfs pull`, or add `bbox`."),
        ("It has `names: [a`.", "It has `names: [a`."),
    ],
)  # fmt: skip
def test_a_key_becomes_its_flag(message, reworded):
    assert in_flags(message, "predictions") == reworded


def test_a_value_is_spelt_so_that_its_flag_reads_it_back():
    parser = argparse.ArgumentParser()
    add_init_flags(parser)
    keys = "`names: {1: a b, 3: c}` `image_size: [6, 5]` `first_id: -1` `columns: [class, x]`"
    flags = vars(parser.parse_args(["a", "b", *shlex.split(in_flags(keys, "truth"))]))
    assert flags["truth.names"] == {1: "a b", 3: "c"}
    assert (flags["truth.image_size"], flags["truth.first_id"]) == ([6, 5], -1)
    assert flags["truth.columns"] == ["class", "x"]


def remedy(run, flag):
    """The flag with the value that the message gives it."""
    assert run.code == 1
    assert "<flags>" not in run.err
    return shlex.split(re.search(rf"{flag} ('[^']*'|[^\s]*\w)", run.err)[0])


def test_an_error_in_the_truth_names_the_truths_flag(folder):
    folder.rows(folder.truths, "truth/{image}.txt", "{id} {cx} {cy} {nw} {nh} {id1}")
    folder.yolo_found()
    assert remedy(folder.init(), "--truth-track-ids") == ["--truth-track-ids", "true"]


def test_the_remedy_for_a_mix_up_can_be_pasted_and_is_said_once(folder):
    folder.coco_truth()
    folder.detections = [(image, 2 - kind, *rest) for image, kind, *rest in folder.detections]
    folder.yolo_found()
    run = folder.init()
    assert run.err.count("another order") == run.err.count("--accept misread") == 1
    assert folder.counts(folder.init(*remedy(run, "--predictions-names"))) == TODAY


def test_names_that_a_tool_has_changed(folder):
    file = "truth/{image}_jpg.rf.0123456789abcdef0123456789abcdef.txt"
    folder.rows(folder.truths, file, "{id} {cx} {cy} {nw} {nh}")
    folder.yolo_found()
    assert folder.counts(folder.init(*remedy(folder.init(), "--truth-rename"))) == TODAY


def test_every_key_of_a_source_of_files_has_a_flag():
    flags = {dest.rpartition(".")[2] for dest in add_init_flags(argparse.ArgumentParser())}
    # `videos` is for running a model, which init does not do.
    assert set(TruthSource.valid_keys()) - flags == {"count_if", "fingerprint", "videos"}


def test_a_split_that_is_not_there(folder):
    folder.yolo_truth("set/labels/test")
    folder.image_files("set/images/test")
    folder.write("set/data.yaml", f"test: images/test\nnames: {NAMES}")
    folder.yolo_found()
    flags = remedy(folder.init(truth="set/data.yaml"), "--split")
    assert folder.counts(folder.init(*flags, truth="set/data.yaml")) == TODAY


def test_a_check_that_is_not_raised_is_not_overruled_for_later_models(folder):
    folder.coco_truth()
    folder.coco_found()
    assert folder.counts(folder.init("--accept", "leak=to be safe")) == TODAY
    assert "accept" not in folder.spec()

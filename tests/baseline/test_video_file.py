"""The stored baseline of a set of videos, as a file."""

import base64
import hashlib
import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from pytest_detgate.baseline.packing import to_text
from pytest_detgate.baseline.read import read_stored
from pytest_detgate.baseline.video_lines import with_checksum
from pytest_detgate.core.errors import DataError
from pytest_detgate.core.frames import Video
from tests.baseline.scenes import STORED
from tests.baseline.test_stored_file import RESAVED, conflicted
from tests.baseline.video_sets import MOT_RESULTS, SETS

SAMPLES = Path(__file__).with_name("samples")
# The first release gave these for each set: its fingerprint, its three counts, and the AP.
RELEASED = {
    "mot": ("f92aeeb9f9ffdc03", 4, 4, 2, 0.6625),
    "lone-mot": ("fbf3ca4b9224e8b9", 2, 2, 1, 0.6875),
    "cvat": ("7f19a9ae8ef6ca25", 2, 2, 1, 0.5625),
    "sequence": ("811e1336c31980d6", 6, 2, 1, 19 / 28),
}
TABLES = """
truth: {format: table, path: truth.csv, columns: [video, frame, class, x, y, w, h]%s}
predictions: {format: mot, path: results, class: UAV}
min_score: 0.25
gates: [{max_new_misses: 0}]
"""


def lay_out(project, name, version=2):
    for path, text in SETS[name].items():
        project.write(path, text)
    return Path(shutil.copy(SAMPLES / f"{name}-{version}.json", project.path / STORED))


@pytest.fixture
def stored(project):
    return lay_out(project, "mot")


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", SETS)
def test_every_release_opens_the_samples_whole(project, name, version):
    lay_out(project, name, version)
    result = project.evaluate()
    total = result.summary.total.baseline
    counts = total.true_positives, total.misses, total.false_positives
    assert (result.fingerprint, *counts) == RELEASED[name][:4]
    assert result.gates[2].baseline == pytest.approx(RELEASED[name][4])
    assert [(gate.outcome, gate.value) for gate in result.gates] == [("passed", 0)] * 3


@pytest.mark.parametrize("name", SETS)
def test_an_update_writes_the_same_bytes_everywhere(project, name):
    stored = lay_out(project, name, version=1)
    assert project.evaluate(update=True).update == "written"
    assert stored.read_bytes() == (SAMPLES / f"{name}-2.json").read_bytes().replace(b"\r\n", b"\n")
    assert project.evaluate(update=True).update == "unchanged"


def test_the_diff_shows_counts_and_then_only_the_video_that_changed(project, stored):
    before = stored.read_text().splitlines()
    project.write("results/sky-2.txt", MOT_RESULTS + "3,-1,13,20,8,6,0.512345,-1,-1,-1\n")
    project.evaluate(update=True)
    after = stored.read_text().splitlines()
    counts, totals, checksum, video = (
        new for old, new in zip(before, after, strict=True) if old != new
    )
    assert '{"video": "sky-2", "frames": 4, "true_positives": 3, "misses": 1,' in counts
    assert '"true_positives": 5, "misses": 3,' in totals
    assert '"checksum"' in checksum
    assert '{"video": "sky-2", "images"' in video


@pytest.mark.parametrize("resave", RESAVED.values(), ids=RESAVED)
def test_a_resaved_file_says_the_same(project, resave):
    stored = lay_out(project, "sequence")
    expected = project.evaluate()
    stored.write_bytes(resave(stored.read_text()).encode())
    assert expected.passed
    assert replace(project.evaluate(), record=None) == replace(expected, record=None)


EDITS = {
    "a count": ('"misses": 2', '"misses": 0'),
    "min_score": ("0.25", "0.85"),
    "a length": ('"count": 6', '"count": 7'),
    "a label": ('["pedestrian"]', '["walker"]'),
    "a box": ("slC8", "slD8"),
}


@pytest.mark.parametrize(("old", "new"), EDITS.values(), ids=EDITS)
def test_an_edit_is_an_error(project, stored, old, new):
    stored.write_text(stored.read_text().replace(old, new, 1))
    assert project.error().startswith(f"{STORED}: the baseline does not fit its checksum")


def test_a_merge_conflict_is_named(project, stored):
    stored.write_text(conflicted(stored.read_text()))
    assert project.error().startswith(f"{STORED}:4: the baseline has merge conflict marks")


def test_a_change_of_any_one_character_is_an_error(stored):
    data = stored.read_bytes().rstrip()
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            stored.write_bytes(damaged)
            with pytest.raises(DataError, match=STORED):
                read_stored(stored, [], list)


def rewrite(stored, **keys):
    """Changes the last video and corrects the checksum, as a faulty script might."""
    lines = stored.read_text().splitlines(keepends=True)
    lines[-3] = f"    {json.dumps(json.loads(lines[-3]) | keys)}\n"
    checksum = json.loads("".join(lines))["checksum"]
    stored.write_bytes(with_checksum("".join(lines).replace(checksum, "").encode()))


def packed(*numbers):
    return {"boxes": [to_text(np.array(numbers))]}


FAULTY = {
    "no text": {"boxes": [""]},
    "other characters": {"boxes": ["a b"]},
    "more rows than text": packed(10**15, 1, 1, 0, 0),
    "no scale": packed(1, 0, 1, 0, 1, 1, 1, 1, 1),
    "frame after the last": packed(1, 1, 1, 6, 1, 1, 1, 1, 1),
    "reversed": packed(1, 1, 1, 0, 1, 1, -1, 1, 1),
    "no score": packed(1, 1, 0, 0, 1, 1, 1, 1),
    "correction for no row": packed(1, 1, 1, 0, 1, 1, 1, 1, 1, 8, 1),
    "infinity": packed(1, 1, 1, 0, 1, 1, 1, 1, 0, 7, 0x7FF << 52),
    "no label": {"labels": []},
    "unproven after the last": {"unproven": to_text(np.array([10**15]))},
}


@pytest.mark.parametrize("keys", FAULTY.values(), ids=FAULTY)
def test_a_fault_behind_a_right_checksum_names_its_line(project, stored, keys):
    rewrite(stored, **keys)
    assert project.error().startswith(f"{STORED}:17: the video 'sky' is damaged: ")


def test_a_few_bytes_cannot_ask_for_endless_frames(project, stored):
    rewrite(stored, images=[{"first": "sky/000001", "count": 10**15}])
    assert "over the limit of 25,000,000 video frames" in project.error()


def test_a_label_that_no_class_has_names_its_line(project, stored):
    rewrite(stored, labels=["kite"])
    assert f"{STORED}:17" in project.error()


def flight(project, frames, truth_keys=""):
    project.write("truth.csv", "".join(f"a,{frame},UAV,{frame}0,5,8,8\n" for frame in frames))
    project.spec(TABLES % truth_keys)


def test_a_corrected_first_frame_asks_for_an_update(project):
    """The stored boxes would be one frame early, and a worse candidate would look no worse."""
    flight(project, range(1, 9), ", first_frame: 0")
    project.write("results/a.txt", "".join(f"{n},-1,{n}1,6,8,9,0.9\n" for n in range(1, 9)))
    assert project.evaluate(update=True).update == "written"
    flight(project, range(1, 9))
    assert "counted frames from 0 when this was stored, and now" in project.error()


def test_the_order_of_an_exports_frames_does_not_change_the_file(project):
    rows = [f"{n},-1,{n}1,6,8,9,0.9\n" for n in range(1, 9)]
    flight(project, range(1, 9))
    project.write("results/a.txt", "".join(rows))
    project.evaluate(update=True)
    project.write("results/a.txt", "".join(random.Random(0).sample(rows, 8)))
    assert project.evaluate(update=True).update == "unchanged"


def test_a_long_video_is_a_short_line_and_makes_no_id_for_each_frame(project, monkeypatch):
    frames = [*range(1, 20_000), 500_000]
    flight(project, frames)
    project.write("results/a.txt", "".join(f"{n},-1,{n}1,6,8,9,0.9\n" for n in frames[:-1]))
    made, frame_id = [], Video.frame_id
    monkeypatch.setattr(Video, "frame_id", lambda *own: made.append(own) or frame_id(*own))
    project.evaluate(update=True)
    total = project.evaluate().summary.total
    assert (total.baseline.true_positives, total.baseline.misses) == (19_999, 1)
    assert (project.path / STORED).stat().st_size < 10 * len(frames)
    assert len(made) < 100


def test_fractions_follow_an_image_size_that_is_corrected(project):
    lay_out(project, "sequence")
    project.spec(SETS["sequence"]["gate.detgate.yaml"].replace("512", "1024"))
    total = project.evaluate().summary.total
    assert total.baseline == total.candidate
    assert total.baseline.true_positives == 6


@pytest.mark.parametrize(("video", "alarms"), [("{}", {}), ("{fps: 25}", {"false_alarms": 1})])
def test_a_spec_with_video_metrics_stores_those_that_the_set_allows(project, stored, video, alarms):
    spec = SETS["mot"]["gate.detgate.yaml"].replace("max_new_misses", "max_new_missed_targets")
    project.spec(f"{spec}video: {video}")
    project.evaluate(update=True)
    counts = {"frames": 6, "true_positives": 2, "misses": 2, "false_positives": 1}
    targets = {"missed_targets": 0, "dropout_frames": 2}
    assert (
        json.loads(stored.read_bytes())["videos"][1] == {"video": "sky"} | counts | targets | alarms
    )


def test_the_manual_says_enough_to_unpack_a_file(project, stored):
    """This follows docs/baselines.md, and does not use the package to read it."""
    project.write("results/sky-2.txt", MOT_RESULTS + "3,-1,1.1,20,2.2,6,0.5,-1,-1,-1\n")
    project.evaluate(update=True)
    document = json.loads(stored.read_bytes(), parse_int=float)
    content = json.dumps(document | {"checksum": ""}, sort_keys=True)
    assert hashlib.sha256(content.encode()).hexdigest().startswith(document["checksum"])
    numbers, folded, shift = [], 0, 0
    for char in document["detections"][0]["boxes"][0]:
        digit = base64.b64decode(f"AAA{char}")[2]
        folded, shift = folded + (digit % 32 << shift), shift + 5
        if digit < 32:
            numbers.append(~(folded // 2) if folded % 2 else folded // 2)
            folded = shift = 0
    (rows, edge_scale, score_scale), rest = numbers[:3], numbers[3 + 6 * numbers[0] :]
    image, x, y, w, h, score = np.reshape(numbers[3 : 3 + 6 * rows], (6, rows)).cumsum(axis=1)
    rare = np.zeros(8 * rows, np.int64)
    rare[np.cumsum(rest[: len(rest) // 2])] = rest[len(rest) // 2 :]
    values = np.vstack([np.array([x, y, x + w, y + h]) / edge_scale, score / score_scale])
    values = (values.view(np.int64) + rare.reshape(8, rows)[3:]).view(np.float64)
    assert image.tolist() == [1, 0, 0, 3, 2]
    assert values[:, -1].tolist() == [1.1 - 1, 19, 1.1 + 2.2 - 1, 25, 0.5]

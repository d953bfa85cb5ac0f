"""Results that number a video's frames, against a truth whose videos come from `sequence`."""

import pytest

from tests.dataset.test_frames import BY_FILE, BY_ROW, UAVS_OUT, images_of, results
from tests.formats.samples import plus
from tests.formats.test_video_formats import table

STILLS = table("[x, y, w, h]", "truth")
SEQUENCE = "sequence: '(.*)[_/]'"


def write(data, truths, found=()):
    data.write({f"truth/{name}.txt": "0 0 9 9" for name in truths})
    return data.write({f"out/{name}.txt": "0 0 9 9" for name in found})


@pytest.mark.parametrize(
    ("truths", "found", "keys", "joined"),
    [
        ("a_000 a_001 b_000", "a_1 a_2 b_1", "", "a_000 a_001 b_000"),
        ("a/001 a/002", "a_1 a_2", "", "a/001 a/002"),
        ("a/frame_000000 a/frame_000001", "a_2", "", "a/frame_000001"),
        ("frame_000000 frame_000001", "any_2", "", "frame_000001"),
        ("a_000 a_001", "a_001", "", "a_001"),
        ("a_0 a_1 a_2", "a_1 a_2", "", "a_1 a_2"),
        ("a_0 a_1 a_2", "a_1 a_2", "first_frame: 1", "a_0 a_1"),
        ("a_001 a_002", "a_000", "first_frame: 0", "a_001"),
        ("a_007 a_008", "a_7", "first_frame: 1", "a_007"),
    ],
)
def test_a_clips_frames_count_from_1(data, truths, found, keys, joined):
    loaded = write(data, truths.split(), found.split()).read(
        STILLS, plus(BY_FILE, keys), rest=SEQUENCE
    )
    assert images_of(loaded) == joined.split()
    assert loaded.found.seen.sum() == len(joined.split())


@pytest.mark.parametrize(
    ("truths", "found", "message"),
    [
        ("a_007 a_008", "a_7", "it is unclear where they start"),
        ("a_000 a_001", "a_3", "a_3.txt:1: `truth` has no image for the frame 'a_3'"),
        ("a_000 a_001 a_004", "a_3", "`truth` has no image for the frame 'a_3'"),
        ("a_000 a_010", "a_005", "`truth` has no image for the frame 'a_005'"),
        ("a_000 a_001", "b_1", "'b_1' is not in `truth`"),
        ("a_0 a_2 a_4", "a_1 a_2", "'a_1' is not in `truth`"),
    ],
)
def test_frames_that_cannot_be_joined(data, truths, found, message):
    write(data, truths.split(), found.split())
    assert message in data.error(STILLS, BY_FILE, rest=SEQUENCE)


def test_first_frame_needs_numbered_frames(data):
    write(data, ["a_x", "a_y"], ["a_x"])
    message = data.error(STILLS, plus(BY_FILE, "first_frame: 0"), rest=SEQUENCE)
    assert "`first_frame` needs names that end in a frame number" in message


@pytest.mark.parametrize("source", [BY_FILE, BY_ROW, UAVS_OUT])
def test_frames_between_evenly_spaced_images_are_dropped(data, source):
    write(data, ["a_000", "a_005", "a_010"], [f"a_{n}" for n in range(1, 13)] * (source == BY_FILE))
    data.write({"out.csv": "".join(f"a,{n},0,0,9,9\n" for n in range(12))})
    if source == UAVS_OUT:
        data.write({"out/a.txt": results(*range(1, 13))})
    loaded = data.read(STILLS, source, rest=SEQUENCE)
    assert sorted(images_of(loaded)) == ["a_000", "a_005", "a_010"]
    assert loaded.found.dropped == {"on a frame between the labelled ones": 9}


def test_each_video_still_needs_its_file(data):
    write(data, ["a_000", "a_001", "b_000"]).write({"out/a.txt": results(1)})
    assert "has no file for the video 'b'" in data.error(STILLS, UAVS_OUT, rest=SEQUENCE)
    loaded = data.write({"out/b.txt": ""}).read(STILLS, UAVS_OUT, rest=SEQUENCE)
    assert images_of(loaded) == ["a_000"]


def test_frames_that_a_list_leaves_out_are_outside_the_set(data):
    write(data, ["a_000", "a_001"], ["a_1", "a_2"]).write({"val.txt": "a_001"})
    loaded = data.read(plus(STILLS, "list: val.txt"), BY_FILE, rest=SEQUENCE)
    assert (images_of(loaded), loaded.found.dropped) == (
        ["a_001"],
        {"on an image outside the set": 1},
    )


@pytest.mark.parametrize(
    ("names", "is_one_video"),
    [("ir/a rgb/a", False), ("a/ir a/rgb", False), ("a ir/a rgb/a", False), ("a data/a.mp4", True)],
)
@pytest.mark.parametrize("rest", ["", SEQUENCE])
def test_two_videos_of_a_table_are_not_one_of_the_truths(data, names, is_one_video, rest):
    rows = "".join(f"{name},{frame},0,0,9,9\n" for frame, name in enumerate(names.split(), 1))
    write(data, ["a_1", "a_2", "a_3"]).write({"truth.csv": "a,3,0,0,9,9", "found.csv": rows})
    columns = "[video, frame, x, y, w, h]"
    sources = STILLS if rest else table(columns), table(columns, "found.csv")
    if is_one_video:
        assert len(data.read(*sources, rest=rest).detections) == 2
    else:
        assert "are both the video 'a'" in data.error(*sources, rest=rest)


@pytest.mark.parametrize(
    ("truths", "keys", "joined"),
    [
        ("a_000 a_001 a_002", "", "a_001"),
        ("a_001 a_002 a_003", "", None),
        ("a_001 a_002 a_003", "first_frame: 0", "a_002"),
        ("a_001 a_002 a_003", "first_frame: 1", "a_001"),
    ],
)
def test_results_that_count_from_0(data, truths, keys, joined):
    write(data, truths.split()).write({"out/a.txt": "1 1 0 0 9 9 uav"})
    source = plus("{format: drone-vs-bird, path: out}", keys)
    if joined:
        assert images_of(data.read(STILLS, source, rest=SEQUENCE)) == [joined]
    else:
        assert "the labels start at frame 1" in data.error(STILLS, source, rest=SEQUENCE)

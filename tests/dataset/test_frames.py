"""How predictions, slices and `metadata` find the frames of a truth's videos."""

import fnmatch
import random
import re
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest

from pytest_detgate.core.boxes import Boxes
from pytest_detgate.core.dataset import Places
from pytest_detgate.core.errors import DataError
from pytest_detgate.core.frames import FrameIds, Video
from pytest_detgate.core.image_ids import ImageIndex
from pytest_detgate.dataset import Loader
from pytest_detgate.dataset.fingerprint import fingerprint
from pytest_detgate.dataset.slices import _fitting_images, with_slices_and_videos
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.spec import load_spec
from tests.formats.samples import plus
from tests.formats.test_other_formats import CORNERS, CVAT, MOT, predictions
from tests.formats.test_video_formats import DRONE_VS_BIRD, VIDEO_TABLE, table
from tests.formats.test_yolo import image_file

MOT_OUT = predictions(MOT)
BY_FILE = table("[x, y, w, h]", "out")
BY_ROW = table("[video, frame, x, y, w, h]", "out.csv")
UAVS, UAVS_OUT = plus(MOT, "class: uav"), plus(MOT_OUT, "class: uav")
METADATA = "metadata: videos.csv"


def labels(*frames, track=1):
    return "".join(f"{frame},{track},1,1,9,9,1,1,1\n" for frame in frames)


def results(*frames):
    return "".join(f"{frame},-1,1,1,9,9,0.5,-1,-1,-1\n" for frame in frames)


def cvat_video(size, start=0, step=1, frames=()):
    task = f"<size>{size}</size><start_frame>{start}</start_frame>"
    task += f"<frame_filter>step={step}</frame_filter>"
    boxes = "".join(f'<box frame="{frame}" {CORNERS}/>' for frame in frames or [start])
    track = f'<track id="0" label="uav">{boxes}</track>'
    return f"<annotations><meta><task>{task}</task></meta>{track}</annotations>"


def images_of(loaded):
    return [row.split()[0] for row in loaded.detections]


@pytest.mark.parametrize(
    "name", ["b/000002", "b/img1/000002", "b/0000002", "b_2", "b_000002", "run/b_2", "b/IR_2"]
)
def test_names_of_a_frame(data, name):
    data.write({"truth/a.txt": labels(3), "truth/b.txt": labels(3), f"out/{name}.txt": "0 0 9 9"})
    assert images_of(data.read(UAVS, BY_FILE)) == ["b/000002"]


@pytest.mark.parametrize(
    ("name", "keys", "frame"),
    [("v_1", "", 0), ("v_000001", "", 1), ("v/000001", "", 1), ("v/000001", "first_frame: 1", 0),
     ("v_1", "first_frame: 0", 1)],
)  # fmt: skip
def test_only_a_clips_frames_count_from_1_against_a_truth_from_0(data, name, keys, frame):
    data.write({"truth/v.txt": "0 1 0 0 9 9 uav\n1 0", f"out/{name}.txt": "0 0 9 9"})
    assert images_of(data.read(DRONE_VS_BIRD, plus(BY_FILE, keys))) == [f"v/{frame:06d}"]


def test_a_video_with_no_name_takes_one_clip(data):
    data.write({"truth.xml": cvat_video(3), "out/clip_3.txt": "0 0 9 9"})
    assert images_of(data.read(CVAT, BY_FILE)) == ["frame_000002"]
    assert "is not in `truth`" in data.write({"out/other_1.txt": "0 0 9 9"}).error(CVAT, BY_FILE)


def test_two_cameras_are_not_one_video(data):
    data.write(
        {"truth/v.txt": labels(3), "out/v/IR_1.txt": "0 0 9 9", "out/v/RGB_1.txt": "0 0 9 9"}
    )
    assert "are both the image 'v/000001'" in data.error(UAVS, BY_FILE)


def test_each_source_counts_frames_in_its_own_way(data):
    data.write({"truth.xml": cvat_video(3), "out/any.txt": results(1), "out.csv": "v,1,0,0,9,9"})
    assert images_of(data.read(CVAT, UAVS_OUT)) == ["frame_000000"]
    assert images_of(data.read(CVAT, plus(UAVS_OUT, "first_frame: 0"))) == ["frame_000001"]
    assert images_of(data.read(CVAT, BY_ROW)) == ["frame_000001"]


@pytest.mark.parametrize("frame", [0, 4])
@pytest.mark.parametrize("source", [UAVS_OUT, BY_FILE])
def test_a_frame_outside_its_video(data, source, frame):
    file, row = ("v", results(frame)) if source == UAVS_OUT else (f"v_{frame}", "0 0 9 9")
    message = data.write({"truth/v.txt": labels(3), f"out/{file}.txt": row}).error(UAVS, source)
    assert f"{file}.txt:1: the frame is {frame}, but the video 'v' runs from 1 to 3" in message
    assert "`first_frame: 0`" in message


def test_frames_between_the_labelled_ones_are_dropped_and_counted(data):
    data.write({"truth/v.txt": labels(5, 15), "out/v.txt": results(*range(5, 16))})
    loaded = data.read(plus(MOT, "frame_step: 5"), MOT_OUT)
    assert images_of(loaded) == loaded.set.images.ids == ["v/000005", "v/000010", "v/000015"]
    assert loaded.found.dropped == {"on a frame between the labelled ones": 8}
    assert not loaded.found.outside
    assert "v.txt:2: the frame is 15" in data.error(plus(MOT, "frame_step: 4"))


def test_a_video_with_one_labelled_frame_keeps_its_step(data):
    data.write({"truth/v.txt": labels(5), "truth.xml": cvat_video(1, step=3)})
    assert data.videos(plus(MOT, "frame_step: 5")).images.step == [5]
    assert data.videos(CVAT).images.step == [3]


def test_a_model_that_saw_every_frame_of_a_video_labelled_at_a_step(data):
    data.write({"truth/v.txt": labels(5, 10), "out/v.txt": results(*range(1, 15))})
    assert images_of(data.read(plus(MOT, "frame_step: 5"), MOT_OUT)) == ["v/000005", "v/000010"]


def test_files_for_frames_between_the_labelled_ones(data):
    data.write({f"out/frame_{n:06d}.txt": "0 0 9 9" for n in range(7)})
    loaded = data.write({"truth.xml": cvat_video(2, step=5)}).read(CVAT, BY_FILE)
    assert images_of(loaded) == ["frame_000000", "frame_000005"]
    assert loaded.found.dropped == {"on a frame between the labelled ones": 5}


def test_a_video_needs_its_file_and_an_empty_one_will_do(data):
    data.write({"truth/a.csv": "1,0,0,9,9", "truth/b.csv": "2", "out/a.csv": "1,0,0,9,9"})
    sources = [table("[frame, x, y, w, h]", path) for path in ("truth", "out")]
    assert "out: has no file for the video 'b'" in data.error(*sources)
    assert data.write({"out/b.csv": ""}).read(*sources).found.seen.all()


def test_rows_that_name_their_video(data):
    data.write({"truth/a.txt": labels(1), "truth/b.txt": labels(1), "out.csv": "x/b.avi,1,0,0,9,9"})
    loaded = data.read(UAVS, BY_ROW)
    assert (images_of(loaded), loaded.found.seen.any()) == (["b/000001"], False)
    assert loaded.found.notes == (
        "The export has no row for 1 video: 'a'. This is read as no detections.",
    )
    data.write({"out.csv": "a,1,0,0,9,9\nc,1,0,0,9,9"})
    assert "out.csv:2: the video 'c' is not in `truth`" in data.error(UAVS, BY_ROW)


def test_videos_that_differ_only_in_name_are_offered_a_rename(data):
    data.write({f"truth/{name}.txt": labels(1) for name in ("north", "south")})
    data.write({f"out/{name}_pred.txt": results(1) for name in ("north", "south")})
    message = data.error(MOT, MOT_OUT)
    assert "background" not in message
    rename = re.search("`(rename: .*?)`", message)[1]
    assert len(data.read(MOT, plus(MOT_OUT, rename)).detections) == 2


def test_video_results_against_a_truth_of_named_images(data):
    data.write({f"truth/{name}.txt": "0 0 9 9" for name in ("a_01", "a_02", "b_01")})
    truth = table("[x, y, w, h]", "truth")
    assert "has no file for the video 'b'" in data.write({"out/a.txt": results(2)}).error(
        truth, UAVS_OUT
    )
    assert images_of(data.write({"out/b.txt": ""}).read(truth, UAVS_OUT)) == ["a_02"]


def test_image_files_choose_and_add_frames(data):
    data.write({f"pictures/v/{n:07d}.jpg": image_file((8, 8)) for n in (2, 3)})
    data.write({"truth.csv": "v,1,1,0,0,9,9\nv,2,1,0,0,9,9", "out/v.txt": results(1, 2, 3)})
    truth = plus(VIDEO_TABLE, "images: pictures, absent: background")
    # Frames that are numbered one too high would look just like this.
    assert "add `rename: {}`" in data.error(truth, UAVS_OUT)
    loaded = data.read(plus(truth, "rename: {}"), UAVS_OUT)
    assert sorted(loaded.set.images.frame.tolist()) == [2, 3]
    assert all(loaded.set.images.path)
    assert (len(loaded.detections), loaded.set.left_out) == (2, ["v/000001"])


def test_a_second_half_does_not_take_the_first_halfs_image_files(data):
    data.write({f"truth/{name}/gt/gt_val_half.txt": labels(2) for name in "ab"})
    data.write({f"all/{v}/img1/00000{n}.jpg": image_file((8, 8)) for v in "ab" for n in (1, 2)})
    found = plus(BY_FILE.replace("out", "nothing"), "images: all")
    assert [path.parts[-3] for path in data.read(UAVS, found).found.images.path] == [*"aabb"]
    data.write({"all/b/img1/000003.jpg": image_file((8, 8))})
    assert "b/gt/gt_val_half.txt: numbers the second half" in data.error(UAVS, found)


def test_metadata_gives_rates_lengths_and_fields(data):
    data.write({"truth/a.txt": labels(1), "truth/b.txt": labels(2)})
    data.write(
        {"videos.csv": "Sky;Video;FPS;frames\nfog;b.mp4;1,25E+01;3\nclear;a;;\nfog;other;1;1"}
    )
    rest = f"{METADATA}\nvideo: {{fps: 25}}\nslices: {{fog: {{where: {{sky: fog}}}}}}"
    found = data.videos(MOT, rest=rest)
    assert found.images.fps == [25, Fraction(25, 2)]
    assert found.slices["fog"].tolist() == [False, True, True, True]
    assert found.truths.image.tolist() == [0, 2]
    assert "length of 1 video" in found.notes[0]


def test_a_video_column_beside_images_is_only_a_field(data):
    data.write({"truth/a.txt": labels(2), "videos.csv": "file,video,frames\n1,a,x\n2,a,y"})
    rest = f"{METADATA}\nslices: {{y: {{where: {{frames: y}}}}}}"
    assert data.videos(MOT, rest=rest).slices["y"].tolist() == [False, True]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("b,25,9", "has no row for 1 video of the set: 'a'"),
        ("a,25,2", "videos.csv:2: the video 'a' has 2 frames here"),
        ("a,25,1.500", "videos.csv:2: frames is '1.500'"),
        ("a,fast,9", "videos.csv:2: fps is 'fast'"),
        ("a,25,9\na,30,9", "videos.csv:3: the video 'a' has a row on line 2 too"),
        ("a,25,99999999999", "limit of 25,000,000"),
    ],
)
def test_broken_metadata(data, rows, message):
    data.write({"truth/a.txt": labels(3), "videos.csv": f"video,fps,frames\n{rows}"})
    with pytest.raises(DataError, match=message):
        data.videos(MOT, rest=METADATA)


def test_metadata_must_agree_with_a_stated_length(data):
    data.write({"truth.xml": cvat_video(3), "videos.csv": "video,frames\ntruth,4"})
    assert "has 4 frames here" in data.error(CVAT, rest=METADATA)


@pytest.mark.parametrize("truth", ["{absent: background}", plus(MOT, "absent: background")])
def test_in_footage_with_no_labels_every_detection_is_false(data, truth):
    data.write({"truth/": None, "videos.csv": "video,frames\nsky,100\nsea,50"})
    data.write({"out/sky.txt": results(1, 100)})
    rest = f"{METADATA}\nclasses: [pedestrian]"
    assert "has no file for the video 'sea'" in data.error(truth, MOT_OUT, rest=rest)
    assert data.write({"out/sea.txt": ""}).counts(truth, MOT_OUT, rest=rest) == (0, 0, 2)
    assert len(data.videos(truth, rest=rest).images) == 150


def test_image_files_with_no_labels_are_all_background(data):
    data.write({"pictures/sky/1.jpg": image_file((8, 8)), "out/sky/1.txt": "0 0 9 9"})
    truth = "{absent: background, images: pictures}"
    assert data.counts(truth, BY_FILE, rest="classes: [uav]") == (0, 0, 1)


def test_sequence_keeps_the_tracks_of_merged_videos_apart(data):
    data.write(
        {"truth/day/a.txt": labels(1, 2), "truth/day/b.txt": labels(1) + labels(1, track=-1)}
    )
    found = data.videos(MOT, rest="sequence: '(day)'")
    one, again, other, none = found.track.tolist()
    assert (one == again != other, none) == (True, -1)
    assert data.videos(MOT, rest="sequence: folder").track.tolist() == [1, 1, 1, -1]


def test_a_stored_baseline_may_be_videos_and_frame_numbers(data):
    data.write({"truth/a.txt": labels(2), "truth/b.txt": labels(3)})
    spec = load_spec(data.spec(MOT))

    def join(*lengths):
        videos = [Video(n, f"{n}/", range(1, 1 + m)) for n, m in zip("bac", lengths, strict=True)]
        ids = FrameIds(videos)
        boxes = Boxes([[0, 0, 9, 9]], ids.positions(np.array([0]), np.array([3])))
        places = Places(["stored"], np.zeros(1, int))
        return Loader().join(
            spec, None, ParsedSource(boxes, ids, ["pedestrian"], places, complete=True)
        )

    found = join(3, 2, 1)
    assert (found.boxes.image.tolist(), found.outside) == ([4], ["c/000001"])
    with pytest.raises(DataError, match=r"never saw 1 image of the validation set: 'a/000002'"):
        join(3, 1, 1)


def random_frames(rng):
    prefixes = ["", "frame_", "a/", "a/1/", "a1/", "b/a/", "a/frame_", "1_2/"]
    steps = (range(rng.randrange(3), rng.randrange(14), rng.choice([1, 1, 3])) for _ in range(3))
    return FrameIds(
        [Video(p, p, own) for p, own in zip(rng.sample(prefixes, 3), steps, strict=True)]
    )


@pytest.mark.parametrize("seed", range(20))
def test_frames_are_found_and_globbed_as_a_list_of_their_ids_is(seed):
    rng = random.Random(seed)
    ids = random_frames(rng)
    plain = list(ids)
    assert plain == [ids[at] for at in range(len(ids))]
    names = [f"{rng.choice(['', 'x/', 'b/'])}{name}.jpg" for name in [*plain, *random_frames(rng)]]
    assert ImageIndex(ids).find_all(names).tolist() == ImageIndex(plain).find_all(names).tolist()
    parts = ["*", "*", "?", "a", "/", "1", "0", "00000", "_", "frame_", "[01]", "[a/]", "2"]
    for _ in range(300):
        glob = "".join(rng.choices(parts, k=rng.randrange(1, 6)))
        expected = [fnmatch.fnmatchcase(name, glob) for name in plain]
        assert _fitting_images(glob, ids).tolist() == expected, glob


@pytest.mark.parametrize("names", [("a", "a-1", "b"), ("a", "a/000001x", "é")])
def test_the_fingerprint_is_that_of_the_same_frames_in_a_list(data, names):
    data.write({f"truth/{name}.txt": labels(2, 3 + n) for n, name in enumerate(names)})
    found = data.videos(MOT)
    data.write({"val.txt": "\n".join(found.images.ids)})
    assert fingerprint(found) == fingerprint(data.videos(plus(MOT, "list: val.txt")))


def test_long_footage_takes_a_few_bytes_a_frame(data):
    frames = 1_200_000
    data.write({"truth/a.txt": labels(frames), "out/a_1.txt": "0 0.5 0.5 0.1 0.1"})
    found = "{format: yolo, path: out, names: [pedestrian], image_size: [9, 9]}"
    spec = load_spec(data.spec(MOT, found, rest="slices: {a: {images: 'a/*'}}"))
    loader = Loader()
    tracemalloc.start()
    try:
        fingerprint(with_slices_and_videos(spec, loader.dataset(spec)))
        assert len(loader.detections(spec, spec.predictions).boxes) == 1
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 25 * frames

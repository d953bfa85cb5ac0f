"""The truth's `videos`: lengths, rates, sizes and pixels, and the files that are refused."""

import sys
from fractions import Fraction

import av
import numpy as np
import pytest

from pytest_detgate.core.errors import SpecError
from pytest_detgate.formats.video_files import probe, read_frames, read_some_frames
from tests.inference.footage import (
    B_FRAMES,
    box_of,
    bright_box,
    find_square,
    numbered,
    write_video,
)

TABLE = "format: table, path: labels.csv, columns: [video, frame, class, x1, y1, x2, y2]"
GATES = "gates: [{max_misses: 0, max_false_positives: 0, max_false_alarms_per_hour: 0}]"
FAST_START = {"movflags": "faststart"}
KINDS = {
    "h264.mp4": {"muxing": FAST_START},
    "fragments.mp4": {"muxing": {"movflags": "frag_keyframe+empty_moov"}},
    "open-gop.mp4": {"options": B_FRAMES | {"x264-params": "b-adapt=0:open-gop=1"}},
    "h264.mkv": {},
    "streamed.mkv": {"muxing": {"live": "1"}},
    "h264.avi": {},
    "h264.ts": {},
    "h264.flv": {},
    "mpeg4.avi": {"codec": "mpeg4", "options": {"bf": "2", "qmax": "2"}},
    "wmv2.wmv": {"codec": "wmv2", "options": {"qmax": "2"}},
    "mpeg2.mpg": {"codec": "mpeg2video", "options": {"bf": "2", "qmax": "2"}},
    "hevc.mov": {"codec": "libx265", "options": {"x265-params": "log-level=none:keyint=30"}},
}


def label(project, frames_by_video, first=1):
    rows = [
        f"{video},{index + first},drone,{','.join(map(str, box_of(index)))}\n"
        for video, indexes in frames_by_video.items()
        for index in indexes
    ]
    project.write("labels.csv", "".join(rows))


def spec(project, truth=TABLE, rest=GATES, videos="videos"):
    project.spec(
        f"truth: {{{truth}, videos: {videos}}}\npredictions: {{fixture: model}}\n"
        f"min_score: 0.5\nmatch: {{iou: 0.9}}\n{rest}\n"
    )


@pytest.mark.parametrize("name", KINDS)
def test_every_frame_has_its_exact_number(tmp_path, name):
    file = probe(write_video(tmp_path / name, 300, rate="30000/1001", **KINDS[name]))
    assert (file.length, file.fps, file.size) == (300, Fraction(30000, 1001), (96, 64))
    assert list(map(bright_box, read_frames(file))) == list(map(box_of, range(300)))
    for some in ([0, 1, 143, 144, 299], [101], [119, 262]):
        assert list(map(bright_box, read_some_frames(file, some))) == list(map(box_of, some))


def test_the_test_videos_do_store_their_frames_out_of_order(tmp_path):
    with av.open(str(write_video(tmp_path / "a.mp4", 12))) as container:
        stamps = [packet.pts for packet in container.demux() if packet.size]
    assert stamps != sorted(stamps)


def test_a_trimmed_clip_starts_at_the_first_frame_that_a_player_shows(tmp_path):
    file = probe(write_video(tmp_path / "a.mp4", 40, stamps=range(-7, 33)))
    assert file.length == 33
    assert list(map(bright_box, read_frames(file))) == list(map(box_of, range(7, 40)))


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_frames_are_upright(tmp_path, turns, mirrored):
    file = probe(write_video(tmp_path / "a.mp4", 3, display=(90 * turns, mirrored)))
    shown = np.rot90(numbered(2), turns)[:, :: -1 if mirrored else 1]
    assert file.size == shown.shape[1::-1]
    assert bright_box(list(read_frames(file))[2]) == bright_box(shown)


def test_frames_are_rgb_and_16_bit_grey_keeps_its_depth(tmp_path):
    orange = np.full((64, 96, 3), (250, 120, 10), np.uint8)
    [pixels] = read_frames(probe(write_video(tmp_path / "a.mp4", [orange])))
    np.testing.assert_allclose(pixels.astype(int), orange, atol=4)
    heat = np.arange(64 * 96, dtype=np.uint16).reshape(64, 96) + 7000
    path = write_video(tmp_path / "b.mkv", [heat], "ffv1", options={}, pixel_format="gray16le")
    [pixels] = read_frames(probe(path))
    assert pixels.dtype == np.uint16
    np.testing.assert_array_equal(pixels, np.dstack([heat] * 3))


@pytest.mark.parametrize("first", [0, 1])
def test_a_model_is_gated_on_labelled_videos(lab, first):
    write_video(lab.path / "videos/a.mp4", 30)
    write_video(lab.path / "videos/night/b.mkv", 50)
    label(lab.project, {"a": range(30), "night/b": range(45)}, first)
    spec(lab.project, f"{TABLE}, first_frame: {first}")
    assert lab.counts(model=find_square) == (75, 0, 5)
    mistakes = lab.project.evaluate(fixtures={"model": find_square}).mistakes
    assert [row["image"] for row in mistakes] == [f"night/b/{n + first:06}" for n in range(45, 50)]


def test_empty_sky_needs_no_labels_and_no_stated_rate(lab):
    sky = [numbered(0) * 0] * 90
    write_video(lab.path / "videos/a.mp4", sky, rate=5)
    write_video(lab.path / "videos/b.mp4", [*sky, numbered(3), *sky[1:]], rate=10)
    spec(lab.project, "absent: background", "gates: [{max_false_alarms_per_hour: 2}]")
    [gate] = lab.project.evaluate(fixtures={"model": find_square}).gates
    assert (gate.outcome, gate.value) == ("failed", 100)  # One alarm in 36 s.


def test_saved_results_take_their_lengths_and_rates_from_the_files(project):
    write_video(project.path / "videos/a.mp4", 36, rate=1)
    project.write("results/a.txt", "36,-1,5,5,8,8,0.9\n")
    project.spec("""
        truth: {absent: background, videos: videos}
        predictions: {format: mot, path: results, class: drone}
        min_score: 0.5
        gates: [{max_false_alarms_per_hour: 2}]
    """)
    assert project.evaluate().gates[0].value == 100
    project.write("results/a.txt", "37,-1,5,5,8,8,0.9\n")
    assert "37" in project.error()


def test_normalised_labels_are_scaled_by_the_upright_frame(lab):
    write_video(lab.path / "videos/a.mp4", 1, display=(-90, False))
    lab.project.write("labels.csv", f"a,1,drone,{54 / 64},{2 / 96},{62 / 64},{10 / 96}\n")
    spec(lab.project, f"{TABLE}, normalized: true")
    assert lab.counts(model=find_square) == (1, 0, 0)


def test_the_model_sees_every_frame_and_only_those_of_the_set_count(lab):
    write_video(lab.path / "videos/a.mp4", 20)
    label(lab.project, {"a": range(0, 20, 5)})
    spec(lab.project, f"{TABLE}, frame_step: 5")
    result = lab.project.evaluate(fixtures={"model": find_square})
    assert result.record.models[0].detections == 4
    assert result.record.models[0].dropped == {"on a frame that is not in the set": 16}
    assert {gate.outcome for gate in result.gates} == {"passed"}


def test_a_list_chooses_frames_and_videos(lab):
    for name in "abc":
        write_video(lab.path / f"videos/{name}.mp4", 12)
    label(lab.project, {"a": range(12), "b": range(10)})
    lab.project.write("set.txt", "b/000011\nb/000009\nb/000010\n")
    spec(lab.project, f"{TABLE}, list: set.txt")
    assert lab.counts(model=find_square) == (2, 0, 1)
    lab.project.write("set.txt", "b/000012\nb/000013\n")
    spec(lab.project, f"{TABLE}, list: set.txt, absent: background")
    assert "have no frame for 1 image of the set: 'b/000013'" in lab.error(model=find_square)


def anti_uav(lab, frames):
    rects = [[*box_of(index)[:2], 8, 8] for index in range(frames)]
    lab.project.write("val/a/IR_label.json", {"exist": [1] * frames, "gt_rect": rects})
    write_video(lab.path / "val/a/IR.mp4", 10)
    spec(lab.project, "format: anti-uav, path: val, class: drone", videos="val")


def test_a_file_may_have_the_name_of_its_folder(lab):
    anti_uav(lab, 10)
    assert lab.counts(model=find_square) == (10, 0, 0)
    write_video(lab.path / "val/a/RGB.mp4", 10)
    assert "is the video 'a', and so is" in lab.error(model=find_square)
    spec(lab.project, "format: anti-uav, path: val, class: drone", videos="'val/*/IR.mp4'")
    assert lab.counts(model=find_square) == (10, 0, 0)


@pytest.mark.parametrize("frames", [9, 11])
def test_a_length_that_differs_from_the_labels_is_an_error(lab, frames):
    anti_uav(lab, frames)
    message = (
        f"has 10 frames, counted from 1, but the labels or `metadata` give frames 1 to {frames}"
    )
    assert message in lab.error(model=find_square)


def test_a_label_after_the_end_or_another_length_in_metadata_is_an_error(lab):
    write_video(lab.path / "videos/a.mp4", 10)
    label(lab.project, {"a": range(11)})
    spec(lab.project)
    assert "the labels or `metadata` give frames 1 to 11" in lab.error(model=find_square)
    label(lab.project, {"a": range(5)})
    lab.project.write("videos.csv", "video,frames\na,12\n")
    spec(lab.project, rest=f"metadata: videos.csv\n{GATES}")
    assert "the labels or `metadata` give frames 1 to 12" in lab.error(model=find_square)


def test_a_video_in_metadata_that_has_lost_its_file_is_an_error(lab):
    write_video(lab.path / "videos/a.mp4", 10)
    lab.project.write("videos.csv", "video,frames\na,10\nb,10\n")
    spec(lab.project, "absent: background", f"metadata: videos.csv\n{GATES}")
    assert "no file for the video 'b'" in lab.error(model=find_square)


@pytest.mark.parametrize(
    ("info", "message"),
    [
        ("frameRate=30\nimWidth=96\nimHeight=64", "has 25 fps, but its labels say 30"),
        ("frameRate=25\nimWidth=192\nimHeight=128", "is 96x64 when upright, but its labels are"),
    ],
)
def test_another_rate_or_size_than_the_labels_state_is_an_error(lab, info, message):
    write_video(lab.path / "videos/a.mp4", 10)
    lab.project.write("mot/a/gt/gt.txt", "1,1,3,3,8,8,1,1,1\n")
    lab.project.write("mot/a/seqinfo.ini", f"[Sequence]\nseqLength=10\n{info}\n")
    spec(lab.project, "format: mot, path: mot")
    assert message in lab.error(model=find_square)


def test_files_and_labels_must_pair(lab):
    write_video(lab.path / "videos/a.mp4", 5)
    write_video(lab.path / "videos/b_final.mp4", 5)
    label(lab.project, {"a": range(5)})
    spec(lab.project)
    assert "b_final.mp4: has no labels in `truth`" in lab.error(model=find_square)
    label(lab.project, {"a": range(5), "b": range(5)})
    spec(lab.project, f"{TABLE}, absent: background")
    assert "no file for the video 'b'" in lab.error(model=find_square)
    spec(lab.project, f"{TABLE}, rename: {{_final: ''}}")
    assert lab.counts(model=find_square) == (10, 0, 0)


def test_one_file_of_labels_pairs_with_one_video_file(lab):
    write_video(lab.path / "videos/a.mp4", 1)
    lab.project.write("labels.csv", "1,drone,2,2,10,10\n")
    spec(lab.project, TABLE.replace("video, ", ""))
    assert "no file for the video 'labels'" in lab.error(model=find_square)
    spec(lab.project, TABLE.replace("video, ", ""), videos="videos/a.mp4")
    assert lab.counts(model=find_square) == (1, 0, 0)


def test_footage_of_another_kind_is_not_left_out(lab):
    write_video(lab.path / "videos/a.mp4", 5)
    write_video(lab.path / "videos/b.h264", 5)
    lab.project.write("videos/c.mp4", "ffconcat version 1.0\nfile a.mp4\n")
    spec(lab.project, "absent: background")
    message = lab.error(model=find_square)
    assert "b.h264: cannot be read as a video" in message
    assert "c.mp4: cannot be read as a video" in message


@pytest.mark.parametrize("name", ["b.seq", "b.VOB", "more/b", "b.mp4.part", "more.zip"])
def test_a_large_file_of_an_unknown_kind_may_be_footage(lab, name):
    write_video(lab.path / "videos/a.mp4", 5)
    for other in ("a.lrv", "poster.png", "labels.json", name):
        lab.project.write(f"videos/{other}", bytes(1_000_000))
    lab.project.write("videos/notes.md", "small")
    spec(lab.project, "absent: background")
    message = lab.error(model=find_square)
    assert f"{name}: may be a video" in message.replace("\\", "/")
    assert message.count("may be a video") == 1
    spec(lab.project, "absent: background", videos="videos/*.mp4")
    assert lab.counts(model=find_square) == (0, 0, 5)


def test_a_baseline_is_stored_from_video_files(lab):
    write_video(lab.path / "videos/a.mp4", 20)
    write_video(lab.path / "videos/sky.mp4", 3)
    label(lab.project, {"a": range(20)})
    gates = "gates: [{video: each, max_false_positives_increase: 0}]"
    spec(lab.project, f"{TABLE}, absent: background", gates)
    lab.project.evaluate(fixtures={"model": find_square}, update=True)
    worse = {"model": lambda pixels: [*find_square(pixels), [60, 50, 70, 60, 0.6, "drone"]]}
    assert [gate.value for gate in lab.project.evaluate(fixtures=worse).gates] == [20, 3]


def test_labels_for_single_images_or_none_at_the_path_are_errors(lab):
    write_video(lab.path / "videos/a.mp4", 5)
    lab.project.tables("truth", {"a_1": ["drone 1 1 5 5"]})
    spec(lab.project, "format: table, path: truth, columns: [class, x1, y1, x2, y2]")
    assert "these labels are for single images: 'a_1'" in lab.error(model=find_square)
    (lab.path / "truth/a_1.txt").unlink()
    spec(lab.project, "format: yolo, path: truth, names: [drone], absent: background")
    assert "holds no labels" in lab.error(model=find_square)


@pytest.mark.parametrize("share", [0, 0.02, 0.6, 0.8, 0.97])
@pytest.mark.parametrize("name", ["h264.mp4", "open-gop.mp4", "h264.mkv", "h264.avi", "hevc.mov"])
def test_a_file_that_is_cut_off_is_an_error(lab, name, share):
    noise = np.random.default_rng(0).integers(0, 256, (30, 64, 96, 3), np.uint8)
    path = write_video(lab.path / "videos" / name, list(noise), **KINDS[name])
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    spec(lab.project, "absent: background")
    message = lab.error(model=lambda pixels: [])
    assert name in message
    assert "complete copy" in message


@pytest.mark.parametrize("name", ["h264.mp4", "h264.mkv", "h264.avi", "wmv2.wmv"])
def test_a_cut_between_two_frames_is_an_error_too(lab, name):
    path = write_video(lab.path / "videos" / name, 60, **KINDS[name])
    with av.open(str(path)) as container:
        packet = list(container.demux())[48]
    path.write_bytes(path.read_bytes()[: packet.pos])
    spec(lab.project, "absent: background")
    assert "is cut off" in lab.error(model=find_square)


def cut_unseen(path, kind):
    """Writes 100 frames, and cuts the file just before the key frame at index 48."""
    options = B_FRAMES | {"x264-params": "b-adapt=0:scenecut=0"}
    content = write_video(path, 100, options=options, **KINDS[kind]).read_bytes()
    with av.open(str(path)) as container:
        cut = list(container.demux())[48].pos
    if kind == "fragments.mp4":
        cut = content.rindex(b"moof", 0, cut) - 4
    path.write_bytes(content[:cut])


NO_STATED_LENGTH = ["h264.ts", "fragments.mp4", "streamed.mkv"]


@pytest.mark.parametrize("name", NO_STATED_LENGTH)
def test_a_cut_that_the_file_hides_is_an_error_beside_a_stated_length(lab, name):
    anti_uav(lab, 100)
    (lab.path / "val/a/IR.mp4").unlink()
    cut_unseen(lab.path / "val/a" / name, name)
    message = "has 48 frames, counted from 1, but the labels or `metadata` give frames 1 to 100"
    assert message in lab.error(model=find_square)
    lab.project.write("videos.csv", f"video,frames\n{name},100\n")
    spec(
        lab.project, "absent: background, first_frame: 1", f"metadata: videos.csv\n{GATES}", "val/a"
    )
    assert message in lab.error(model=find_square)


@pytest.mark.parametrize("name", NO_STATED_LENGTH)
def test_a_cut_that_the_file_hides_adds_no_hours_and_drops_no_saved_detection(project, name):
    cut_unseen(project.path / "videos" / name, name)
    project.spec("""
        truth: {absent: background, videos: videos}
        predictions: {format: mot, path: results, class: drone}
        min_score: 0.5
        gates: [{max_false_alarms_per_hour: 2}]
    """)
    results = f"results/{name.partition('.')[0]}.txt"
    project.write(results, "48,-1,5,5,8,8,0.9\n")
    assert project.evaluate().gates[0].value == 3600 / (48 / 25)
    project.write(results, "49,-1,5,5,8,8,0.9\n")
    assert "49" in project.error()


def test_a_damaged_frame_is_an_error(lab):
    noise = np.random.default_rng(0).integers(0, 256, (30, 64, 96, 3), np.uint8)
    path = write_video(lab.path / "videos/a.mp4", list(noise))
    with av.open(str(path)) as container:
        packet = list(container.demux())[24]
    content = bytearray(path.read_bytes())
    content[packet.pos + 200 : packet.pos + packet.size] = bytes(packet.size - 200)
    path.write_bytes(content)
    spec(lab.project, "absent: background")
    assert "a.mp4: is damaged at frame 25" in lab.error(model=lambda pixels: [])


@pytest.mark.parametrize(
    "stamps", [[*range(20), *range(20, 60, 2)], [*range(20), *range(30, 50)]], ids=["slow", "pause"]
)
def test_a_variable_rate_is_an_error(lab, stamps):
    write_video(lab.path / "videos/a.mp4", 40, stamps=stamps)
    spec(lab.project, "absent: background", f"video: {{fps: 25}}\n{GATES}")
    assert "a.mp4: has a variable frame rate" in lab.error(model=find_square)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_sound_that_outlasts_the_image_is_no_cut(tmp_path, name):
    file = probe(write_video(tmp_path / name, 30, rate=120, seconds_of_sound=1))
    assert (file.length, file.fps, len(list(read_frames(file)))) == (30, 120, 30)


def test_a_gap_before_the_last_frame_is_no_variable_rate(tmp_path):
    file = probe(write_video(tmp_path / "a.mp4", 40, stamps=[*range(39), 42]))
    assert (file.length, file.fps) == (40, 25)


def test_a_camera_with_jitter_has_its_mean_rate(tmp_path):
    stamps = np.arange(101) * 41 + np.random.default_rng(0).integers(-9, 9, 101)
    stamps[[0, -1]] = 0, 4100
    file = probe(write_video(tmp_path / "a.mkv", 101, rate=1000, stamps=stamps.tolist()))
    assert (file.length, file.fps) == (101, pytest.approx(1000 / 41, rel=0.005))


def test_without_pyav_the_error_names_the_extra(lab, monkeypatch):
    write_video(lab.path / "videos/a.mp4", 3)
    spec(lab.project, "absent: background")
    monkeypatch.setitem(sys.modules, "av", None)
    assert "`video` extra" in lab.error(model=find_square)


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        ("absent: background, images: images", "cannot be used together"),
        ("names: [a]", "absent: background"),
    ],
)
def test_mistakes_in_the_spec(project, truth, message):
    spec(project, truth)
    with pytest.raises(SpecError, match=message):
        project.evaluate()

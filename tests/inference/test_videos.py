"""A model on video files: state, the cache, executors, memory and crops."""

import base64
import gc
import io
import itertools
import multiprocessing
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import av
import numpy as np
import pytest
from PIL import Image

from tests.inference.footage import box_of, bright_box, find_square, numbered, write_video
from tests.inference.graphs import colour_finder
from tests.inference.test_video_files import TABLE, label

LENGTHS = {"a": 30, "b": 40, "c": 50}
GATES = "gates: [{max_misses: 0, max_false_positives: 0}]"
CONFTEST = """
    import numpy as np

    class Watcher:
        def reset(self):
            log("videos", "start")
            self.seen = 0

        def __call__(self, pixels):
            self.seen += 1
            log("seen", self.seen)
            if self.seen == int(os.environ.get("DIE_AT", 0)):
                os._exit(9)
            if self.seen > int(os.environ.get("LOSE_AFTER", self.seen)):
                return []
            y, x = np.nonzero(pixels[..., 0] > 128)
            if not len(x):
                is_fooled = self.seen == int(os.environ.get("GHOST", 0))
                return [[1, 1, 5, 5, 0.9, "drone"]] * is_fooled
            shift = int(os.environ.get("SHIFT", 0)) * (self.seen == 5)
            return [[x.min() + shift, y.min(), x.max() + 1, y.max() + 1, 0.9, "drone"]]

    @pytest.fixture(scope="session")
    def model():
        return Watcher()
"""
CACHED = "fixture: model, depends_on: conftest.py"


def spec(lab, predictions, truth=TABLE, rest=GATES):
    lab.project.spec(
        f"truth: {{{truth}, videos: videos}}\npredictions: {{{predictions}}}\n"
        f"min_score: 0.5\nmatch: {{iou: 0.9}}\n{rest}\n"
    )


@pytest.fixture
def lab(lab):
    for name, length in LENGTHS.items():
        write_video(lab.path / f"videos/{name}.mp4", length)
    label(lab.project, {name: range(length) for name, length in LENGTHS.items()})
    lab.conftest(CONFTEST)
    spec(lab, CACHED)
    return lab


class Counter:
    """Answers by how many frames it has had since its reset, and never looks at them."""

    def reset(self):
        self.indexes = itertools.count()

    def __call__(self, pixels):
        time.sleep(0.0005)  # Other threads get their turn.
        return [[*box_of(next(self.indexes)), 0.9, "drone"]]


def threads():
    return ThreadPoolExecutor(3)


def processes():
    return ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))


def test_a_model_may_keep_state_within_a_video(lab):
    spec(lab, "fixture: model")
    assert lab.counts(model=Counter()) == (120, 0, 0)
    assert lab.counts(model=Counter().__call__) == (120, 0, 0)  # A method has its object's reset.
    assert lab.counts(model=partial(Counter().__call__)) == (120, 0, 0)


@pytest.mark.parametrize("make_pool", [threads, processes])
def test_an_executor_gives_each_video_whole_to_one_model(lab, make_pool, monkeypatch, request):
    monkeypatch.syspath_prepend(request.config.rootpath)
    spec(lab, "fixture: model, executor: pool")
    with make_pool() as pool:
        assert lab.counts(model=Counter(), pool=pool) == (120, 0, 0)
        message = lab.error(model=int, pool=pool)
    assert message.startswith("videos/a.mp4, frame 1: the model of fixture 'model' raised")


def test_a_worker_reports_a_video_that_it_cannot_decode(lab):
    with av.open(str(path := lab.path / "videos/b.mp4")) as container:
        packet = list(container.demux())[24]
    with path.open("r+b") as file:
        file.seek(packet.pos)
        file.write(b"\xff" * packet.size)
    spec(lab, "fixture: model, executor: pool")
    with processes() as pool:
        assert "b.mp4: cannot be read as a video" in lab.error(model=lambda pixels: [], pool=pool)


def test_an_onnx_file_runs_on_frames_and_is_not_loaded_again(lab):
    pytest.importorskip("onnxruntime")
    names = {"names": ["drone", "green", "blue"]}
    colour_finder(lab.path / "model.onnx", "yolov8", names)
    red = [numbered(index) * np.uint8([1, 0, 0]) for index in range(30)]
    write_video(lab.path / "videos/a.mp4", red, "libx264rgb", pixel_format="rgb24")
    label(lab.project, {"a": range(30)})
    for name in "bc":
        (lab.path / f"videos/{name}.mp4").unlink()
    spec(lab, "onnx: model.onnx")
    for cached in (0, 30):
        result = lab.project.run()
        result.assert_outcomes(passed=2)
        result.stdout.fnmatch_lines([f"*{cached} of 30 results from the cache*"])
    write_video(lab.path / "videos/a.mp4", red[::-1], "libx264rgb", pixel_format="rgb24")
    lab.project.run().assert_outcomes(failed=2)


def test_a_rerun_checks_a_few_whole_videos_and_a_changed_video_runs_alone(lab):
    assert len(lab.seen_by_passing_run()) == 120
    assert len(lab.seen_by_passing_run()) == 30 + 50  # Of equals the first, and the longest.
    write_video(lab.path / "videos/b.mp4", 40, rate=30)
    assert len(lab.seen_by_passing_run()) == 30 + 50 + 40
    assert len(lab.seen_by_passing_run()) == 30 + 50 + 40  # Each run's results are checked.


@pytest.mark.parametrize("targets", [50, 1], ids=["most detections", "only the longest"])
def test_a_tracker_that_fails_only_in_the_last_frame_gets_no_cached_results(
    lab, monkeypatch, targets
):
    late = range(50 - targets, 50)
    write_video(lab.path / "videos/c.mp4", [numbered(at) * (at in late) for at in range(50)])
    label(lab.project, {"a": range(30), "b": range(40), "c": late})
    lab.seen_by_passing_run()
    monkeypatch.setenv("LOSE_AFTER", "49")
    lab.project.run().assert_outcomes(passed=1, failed=1)


GRADED = """
    import numpy as np

    from tests.inference.footage import box_of, bright_box

    @pytest.fixture(scope="session")
    def model():
        def detect(pixels):
            x1, y1, x2, y2 = bright_box(pixels)
            score = pixels[y1 + 4, x1 + 4, 0] / 300
            return [[x1, y1, x2, y2, score, "drone"]] * int(score > float(os.getenv("CUT", 0)))

        return detect

    @pytest.fixture(scope="session")
    def dim():
        level = int(os.getenv("LEVEL", 0))
        return lambda pixels: pixels | np.uint8(level * (bright_box(pixels) == box_of(45)))
"""


def test_a_threshold_that_drops_one_late_detection_gets_no_cached_results(lab, monkeypatch):
    faint = [numbered(at) // 255 * (180 if at == 35 else 255) for at in range(40)]
    write_video(lab.path / "videos/b.mp4", faint)
    lab.conftest(GRADED)
    lab.seen_by_passing_run()
    monkeypatch.setenv("CUT", "0.7")
    lab.project.run().assert_outcomes(passed=1, failed=1)


def test_a_transform_that_changes_one_late_frame_gets_no_cached_results(lab, monkeypatch):
    lab.conftest(GRADED)
    spec(lab, f"{CACHED}, transform: dim")
    for level, cached in ((0, 0), (0, 40), (1, 0)):
        monkeypatch.setenv("LEVEL", str(level))
        lab.project.run().stdout.fnmatch_lines([f"* {cached} of 120 results from the cache*"])


def test_another_model_gets_no_cached_results_and_sees_each_frame_once(lab, monkeypatch):
    lab.seen_by_passing_run()
    monkeypatch.setenv("SHIFT", "3")
    lab.project.run().assert_outcomes(failed=2)
    assert len(lab.log("seen")) == 120
    lab.project.run().assert_outcomes(failed=2)
    assert len(lab.log("seen")) < 120


def test_results_without_a_detection_do_not_vouch_for_another_model(lab, monkeypatch):
    for name, length in LENGTHS.items():
        write_video(lab.path / f"videos/{name}.mp4", [numbered(0) * 0] * length)
    spec(lab, CACHED, "absent: background", "gates: [{max_false_alarms: 0}]")
    lab.seen_by_passing_run(passed=1)
    monkeypatch.setenv("GHOST", "45")
    lab.project.run().assert_outcomes(failed=1)
    monkeypatch.delenv("GHOST")
    lab.project.run().assert_outcomes(passed=1)


def test_a_killed_run_keeps_its_finished_videos(lab, monkeypatch):
    write_video(lab.path / "videos/d.mp4", 60)
    label(lab.project, {name: range(length) for name, length in (LENGTHS | {"d": 60}).items()})
    monkeypatch.setenv("DIE_AT", "55")
    assert lab.project.pytester.runpytest_subprocess().ret == 9
    assert len(lab.log("seen")) == 30 + 40 + 50 + 55
    monkeypatch.delenv("DIE_AT")
    assert len(lab.seen_by_passing_run()) == 30 + 50 + 60  # The check takes the first two.


def test_a_video_that_changes_while_the_model_runs_is_an_error(lab):
    def model(pixels):
        with open(lab.path / "videos/a.mp4", "ab") as file:
            file.write(b"\0")
        return []

    spec(lab, "fixture: model")
    assert "a.mp4: this video changed during the run" in lab.error(model=model)


def test_a_transform_changes_the_frames_of_its_own_candidate(lab):
    lab.project.spec(f"""
        truth: {{{TABLE}, videos: videos}}
        candidates:
          clean: {{fixture: model}}
          dark: {{fixture: model, transform: dark}}
        min_score: 0.5
        gates: [{{max_misses: 0}}]
    """)
    fixtures = {"model": find_square, "dark": lambda pixels: pixels * (np.arange(96) > 9)[:, None]}
    assert [gate.value for gate in lab.project.evaluate(fixtures=fixtures).gates] == [0, 7]


def test_a_model_may_write_to_its_frames(lab):
    def model(pixels):
        found = find_square(pixels)
        pixels[:] = 255
        return found

    spec(lab, "fixture: model")
    assert lab.counts(model=model) == (120, 0, 0)


def test_labels_that_come_as_names_keep_their_meaning_from_frame_to_frame(lab):
    def model(pixels):
        others = [[80, 50, 90, 60, 0.9, "bird"]] * int(bright_box(pixels)[0] == 6)
        return find_square(pixels) + others

    spec(lab, "fixture: model", rest=f"classes: [drone]\nignore_classes: [bird]\n{GATES}")
    assert lab.counts(model=model) == (120, 0, 0)


def test_frames_have_no_paths(lab):
    spec(lab, "fixture: model, input: path")
    assert "the frames of `videos` have no paths" in lab.error(model=find_square)


def test_no_object_is_kept_for_a_frame(lab):
    write_video(lab.path / "videos/a.mp4", 1500, options={"preset": "ultrafast"})
    blocks, calls = [], itertools.count()

    def model(pixels):
        if next(calls) in (200, 1400):
            gc.collect()
            blocks.append(sys.getallocatedblocks())
        return [[1, 1, 5, 5, 0.1, "drone"]]

    spec(lab, "fixture: model")
    lab.counts(model=model)
    assert blocks[1] - blocks[0] < 300


def test_the_report_crops_the_frame_of_each_mistake(lab):
    write_video(lab.path / "videos/c.mp4", 300)
    label(lab.project, {"a": range(30), "b": range(40), "c": set(range(300)) - {7, 263}})
    lab.project.run("--detgate-html=report.html").assert_outcomes(passed=1, failed=1)
    page = (lab.path / "report.html").read_text("utf-8")
    crops = set(re.findall(r"data:image/png;base64,([\w+/=]+)", page))
    assert crops
    assert "drawn alone" not in page
    for crop in crops:
        pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(crop))))
        assert bright_box(pixels)[0::2] == (10, 18)  # The square is in the middle.


@pytest.fixture
def frame_files(lab):
    """Two videos as image files, whose names do not sort in the order of their frames."""
    for name in "ab":
        for index in range(12):
            lab.image_file(f"{name}/{index + 1}.png", numbered(index))
    label(lab.project, dict.fromkeys("ab", range(12)))
    return lambda predictions: lab.project.spec(
        f"truth: {{{TABLE}, images: images}}\npredictions: {{{predictions}}}\n"
        f"min_score: 0.5\nmatch: {{iou: 0.9}}\n{GATES}\n"
    )


def test_a_model_with_reset_gets_image_files_as_whole_videos(lab, frame_files):
    frame_files("fixture: model")
    assert lab.counts(model=Counter()) == (24, 0, 0)


@pytest.mark.parametrize("make_pool", [threads, processes])
def test_an_executor_keeps_the_image_files_of_a_video_together(
    lab, frame_files, make_pool, monkeypatch, request
):
    monkeypatch.syspath_prepend(request.config.rootpath)
    frame_files("fixture: model, executor: pool")
    with make_pool() as pool:
        assert lab.counts(model=Counter(), pool=pool) == (24, 0, 0)


def test_image_files_are_cached_as_whole_videos_for_a_model_with_reset(
    lab, frame_files, monkeypatch
):
    frame_files(f"{CACHED}, input: array")
    monkeypatch.setenv("LOSE_AFTER", "9")
    for cached in (0, 12):
        lines = ["*misses: 6 is over*", f"* {cached} of 24 results from the cache*"]
        lab.project.run().stdout.fnmatch_lines(lines)
    lab.log("seen")
    lab.image_file("b/5.png", numbered(4) // 255 * 254)
    lab.project.run().stdout.fnmatch_lines(["*misses: 6 is over*"])
    assert len(lab.log("seen")) == 24


def test_sequence_gives_a_model_with_reset_its_videos(lab, frame_files):
    boxes = [" ".join(map(str, box_of(index))) for index in range(12)]
    rows = {f"{name}/{at + 1}": [f"drone {box}"] for name in "ab" for at, box in enumerate(boxes)}
    lab.project.tables("truth", rows)
    lab.spec("fixture: model", "sequence: folder\nmatch: {iou: 0.9}")
    assert lab.counts(model=Counter()) == (24, 0, 0)

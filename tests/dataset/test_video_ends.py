"""Nothing at the end of a video, or between its labels, is left out in the model's favour."""

import pytest

from pytest_detgate.core.errors import DataError
from tests.dataset.test_frames import METADATA, MOT_OUT, labels, results
from tests.formats.samples import plus
from tests.formats.test_other_formats import MOT
from tests.formats.test_yolo import image_file


def test_a_model_is_run_on_the_image_files_after_the_last_row(data, project):
    data.write({"truth/v.txt": labels(1, 2), "videos.csv": "video,frames\nv,3"})
    data.write({f"pictures/v/img1/00000{n}.jpg": image_file((8 + n, 8)) for n in (1, 2, 3)})

    def judged(rest=""):
        data.spec(MOT, "{fixture: model, images: pictures}", rest=f"{rest}\nmin_score: 0")
        return project.evaluate(fixtures={"model": lambda _: [[0, 0, 9, 8, 0.5, "pedestrian"]]})

    assert (
        "000003.jpg: comes after the last labelled frame of the video 'v'"
        in judged().gates[0].message
    )
    assert judged(METADATA).summary.total.candidate.false_positives == 1


@pytest.mark.parametrize(("objects", "outcome"), [(1, "passed"), (3, "error")])
def test_results_that_stop_while_several_objects_are_in_view(data, project, objects, outcome):
    data.write({"truth/v.txt": "".join(labels(*range(1, 41), track=n) for n in range(objects))})
    data.write({"out/v.txt": results(*range(1, 31))})
    data.spec(MOT, MOT_OUT, rest="min_score: 0")
    (gate,) = project.evaluate().gates
    assert (gate.outcome, "v/000031" in (gate.message or "")) == (outcome, outcome == "error")
    data.spec(MOT, MOT_OUT, rest="min_score: 0\naccept: {gaps: the camera was covered}")
    assert project.evaluate().gates[0].outcome == "passed"


def test_a_file_that_breaks_off_in_a_row(data):
    data.write({"truth/v.txt": labels(5), "out/v.txt": results(1, 2, 3, 4)[:-1]})
    assert len(data.read(MOT, MOT_OUT).detections) == 4
    data.write({"out/v.txt": results(1, 2, 3, 4)[:-8]})
    assert "out/v.txt: ends in the middle of its last row" in data.error(MOT, MOT_OUT)


def test_labels_at_a_step_must_say_what_lies_between(data):
    data.write({"truth/v.txt": labels(*range(1, 60, 5), 71)})
    assert "all a multiple of 5 apart" in data.error(MOT)
    assert len(data.videos(plus(MOT, "frame_step: 5")).images) == 15
    assert len(data.videos(plus(MOT, "frame_step: 1")).images) == 71


def test_one_spec_does_not_state_the_step_for_another(data, project):
    frames = range(1, 60, 5)
    data.write({"truth/v.txt": labels(*frames), "out/v.txt": results(*frames)})
    stated = data.spec(plus(MOT, "frame_step: 1"), MOT_OUT, "min_score: 0").read_text()
    project.spec(stated.replace(", frame_step: 1", ""), "unstated")
    project.run().assert_outcomes(passed=1, errors=1)


def test_metadata_cannot_give_the_length_of_a_cvat_video_without_a_size(data):
    box = '<box frame="0" xtl="1" ytl="1" xbr="9" ybr="9"/>'
    data.write({"v.xml": f'<annotations><track id="0" label="a">{box}</track></annotations>'})
    data.write({"videos.csv": "video,frames\nv,5"})
    error = data.error("{format: cvat, path: v.xml}", rest="metadata: videos.csv")
    assert "videos.csv:2: the labels of the video 'v' have no <size>" in error


def test_even_four_labelled_frames_show_a_step(data):
    data.write({"truth/v.txt": labels(1, 6, 11, 16)})
    assert "all a multiple of 5 apart" in data.error(MOT)


def test_a_clip_that_keeps_its_numbers_gains_no_hours(data):
    data.write({"truth/v.txt": labels(*range(9001, 9021)), "videos.csv": "video,frames\nv,9020"})
    rate = "video: {fps: 25}"
    with pytest.raises(DataError, match="the first box of the video 'v' is in frame 9001"):
        data.videos(MOT, rest=rate)
    assert len(data.videos(plus(MOT, "first_frame: 9001"), rest=rate).images) == 20
    assert len(data.videos(MOT, rest=f"{rate}\n{METADATA}").images) == 9020
    assert len(data.videos(MOT).images) == 9020

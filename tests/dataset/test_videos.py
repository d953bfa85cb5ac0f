"""Videos, frames and tracks that the truth's own files state."""

import pytest

from pytest_detgate import evaluate
from tests.formats.samples import TABLE, plus
from tests.formats.test_other_formats import CORNERS, MOT, cvat_file


def columns(dataset):
    return [
        column.tolist() for column in (dataset.images.video, dataset.images.frame, dataset.track)
    ]


def test_mot_gives_videos_frames_and_tracks(data):
    left_out = "1,9,1,1,5,5,0,3,1"
    data.write(
        {"truth/b.txt": f"{left_out}\n2,7,1,1,5,5,1,1,1", "truth/c.txt": "1,-1,1,1,5,5,1,1,1"}
    )
    data.write({"truth/a.txt": "2,3,1,1,5,5,1,1,1\n1,4,1,1,5,5,1,1,1"})
    assert columns(data.read(MOT).set) == [[0, 0, 1, 1, 2], [1, 2, 1, 2, 1], [3, 4, 7, -1]]


def test_a_list_leaves_frames_out_and_adds_others_to_their_folders_video(data):
    data.write(
        {f"truth/{name}.txt": f"2,{track},1,1,5,5,1,1,1" for track, name in enumerate("abc")}
    )
    data.write({"val.txt": "d/000001\nc/000009\nc/000002\nb/000002\nd/000002"})
    dataset = data.read(plus(MOT, "list: val.txt, absent: background")).set
    assert dataset.images.ids == ["b/000002", "c/000002", "c/000009", "d/000001", "d/000002"]
    assert columns(dataset) == [[0, 1, 1, 2, 2], [2, 2, 9, 1, 2], [1, 2]]


def test_a_cvat_video_beside_still_images(data):
    track = f'<track id="5" label="uav"><box frame="1" {CORNERS}/></track>'
    video = f"<annotations><meta><task><size>3</size></task></meta>{track}</annotations>"
    data.write({"truth/a.xml": cvat_file(f'<box label="uav" {CORNERS}/>'), "truth/v.xml": video})
    dataset = data.read("{format: cvat, path: truth}").set
    assert dataset.images.ids[:3] == ["day/a", "sky", "v/frame_000000"]
    assert columns(dataset) == [[0, 1, 2, 2, 2], [-1, -1, 0, 1, 2], [-1, 5]]


def test_still_images_have_no_video(data):
    data.write({"truth/a.txt": "uav 0 0 1 1", "a.xml": cvat_file(f'<box label="uav" {CORNERS}/>')})
    for truth in (TABLE, "{format: cvat, path: a.xml}"):
        dataset = data.read(truth).set
        assert (dataset.images.video, dataset.images.frame, dataset.track) == (None, None, None)


def test_one_video_cannot_prove_a_low_miss_rate_unless_sequence_overrules_it(data):
    frames = range(1, 501)
    data.write({"truth/v.txt": "".join(f"{n},1,1,1,9,9,1,1,1\n" for n in frames)})
    data.write({"out/v.txt": "".join(f"{n},1,1,2,9,9,0.9,-1,-1,-1\n" for n in frames)})

    def gate(more=""):
        path = data.project.spec(
            f"truth: {MOT}\npredictions: {{format: mot, path: out}}\nmin_score: 0\n{more}\n"
            "gates: [{max_miss_rate: 2%, confidence: 0.95}]"
        )
        return evaluate(path).gates[0]

    assert gate().outcome == "failed"
    assert "upper bound" in gate().message
    assert gate("sequence: '(.*)'").outcome == "passed"


def cvat_video(tracks):
    """Each track is a label and its frames. CVAT ends it with a box that is outside."""
    elements = []
    for number, (label, frames) in enumerate(tracks):
        boxes = (
            f'<box frame="{frame}" outside="{int(frame not in frames)}" keyframe="1" {CORNERS}/>'
            for frame in [*frames, frames[-1] + 1]
        )
        elements.append(f'<track id="{number}" label="{label}">{"".join(boxes)}</track>')
    meta = "<meta><task><size>20</size></task><dumped/></meta>"
    return f"<annotations>{meta}{''.join(elements)}</annotations>"


def shapes(*frames):
    return [("uav", [frame]) for frame in frames]


@pytest.mark.parametrize(
    ("tracks", "targets", "dropout"),
    [
        (shapes(0, 1, 2, 3, 4, 9), 1, 0.6),
        ([*shapes(0, 1, 2, 3, 4), ("bird", [9]), ("bird", [12])], 3, 0.5),
        (shapes(0, 1, 2, 3, 9), 5, 0.1),
        ([*shapes(0, 1, 2, 3, 4), ("uav", [5, 6])], None, None),
    ],
    ids=["shapes", "another label", "short tracks", "shapes and a track"],
)
def test_cvats_plain_shapes_are_not_a_target_each(project, tracks, targets, dropout):
    project.write("truth.xml", cvat_video(tracks))
    project.write("found.csv", "18,uav,500,500,9,9")
    project.spec("""
        truth: {format: cvat, path: truth.xml}
        predictions: {format: table, path: found.csv, columns: [frame, class, x, y, w, h]}
        video: {fps: 10}
        gates: [{min_targets: 0, max_dropout: 1s}]
    """)
    assert [gate.value for gate in project.evaluate().gates] == [targets, dropout]

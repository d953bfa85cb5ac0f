"""The sanity checks on synthetic video: dropouts, tables that are cut short, and shifted frames."""

import math
import random

import pytest

from pytest_detgate.core.frames import Video

SPEC = """
truth: {format: table, path: truth.csv, columns: [video, frame, x, y, w, h], class: drone}
predictions: SOURCE
baseline: SOURCE
"""
TABLE = "{format: table, path: %s.csv, columns: [video, frame, x, y, w, h], class: drone}"
LENIENT = "[{max_false_positives: 100000, max_misses_increase: 100000}]"
VIDEOS, FRAMES = "abc", 200


def flight(video, speed=1.0):
    """A 20 px target that circles by ``speed`` px a frame."""
    turns = (ord(video) + frame * speed / 100 for frame in range(1, FRAMES + 1))
    return [
        (video, frame, 200 + 100 * math.cos(turn), 200 + 100 * math.sin(turn), 20, 20)
        for frame, turn in enumerate(turns, 1)
    ]


def flights(speed=1.0):
    return [row for video in VIDEOS for row in flight(video, speed)]


def detected(rows, seed=0):
    rng = random.Random(seed)
    return [
        (*row[:2], row[2] + rng.gauss(0, 0.5), row[3] + rng.gauss(0, 0.5), 20, 20) for row in rows
    ]


def without(rows, video, frames=range(FRAMES + 1)):
    return [row for row in rows if row[0] != video or row[1] not in frames]


def shifted(rows, step, videos=VIDEOS):
    moved = ((video, frame + step * (video in videos), *box) for video, frame, *box in rows)
    return [row for row in moved if 1 <= row[1] <= FRAMES]


def evaluate(project, new, old=None, truths=None, gates=LENIENT, rest="", **options):
    truths = truths or flights()
    for name, rows in {"truth": truths, "new": new, "old": old or detected(truths, 1)}.items():
        project.write(f"{name}.csv", "".join(",".join(map(str, row)) + "\n" for row in rows))
    spec = SPEC.replace("SOURCE", TABLE % "new", 1).replace("SOURCE", TABLE % "old")
    project.spec(
        f"{spec.partition('baseline:')[0] if old is False else spec}gates: {gates}\n{rest}"
    )
    result = project.evaluate(**options)
    assert result.summary, result.gates[0].message
    return result


def raised(result):
    return [(one.check, one.model) for one in result.sanity]


FOUND = detected(flights())
STRAYS = [(*row[:2], 0, 0, 9, 9) for row in FOUND[::2]]


@pytest.mark.parametrize(
    ("video", "frames"),
    [("b", range(20, 190)), ("a", range(1, 150)), ("b", range(30, 201)), ("c", range(1, 200))],
)
def test_a_long_dropout_in_a_table_is_no_gap_for_either_model(project, video, frames):
    rows = without(FOUND, video, frames)
    gates = "[{video: each, max_misses_increase: 0}]"
    as_candidate = evaluate(project, rows, gates=gates)
    assert raised(as_candidate) == []
    assert [gate.video for gate in as_candidate.gates if gate.outcome != "passed"] == [video]
    assert evaluate(project, FOUND, rows, gates=gates).passed


def test_a_stored_dropout_is_no_gap_either(project):
    rows = sorted(without(FOUND, "c", range(30, 201)), key=lambda row: row[0] != "c")
    assert evaluate(project, rows, old=False, update=True).update == "written"
    assert evaluate(project, FOUND, old=False).passed


def by_frame(rows):
    return sorted(rows, key=lambda row: row[1])


@pytest.mark.parametrize("model", ["predictions", "baseline"])
@pytest.mark.parametrize(
    ("rows", "finding"),
    [
        (FOUND[:-30], "30 in a row"),
        (by_frame(FOUND)[:-90], "30 in a row"),
        (FOUND[:300], "It has no detection in 1 video: 'c'."),
        (without(FOUND, "b"), "It has no detection in 1 video: 'b'."),
        (FOUND[::2], "One image in every 2 seems lost"),
        (without(sorted(FOUND + STRAYS), "b", range(50, 90)), "40 in a row"),
    ],
    ids=["cut", "cut, in frame order", "cut early", "a video", "a shard", "a hole among strays"],
)
def test_a_table_that_lacks_a_part_has_gaps(project, model, rows, finding):
    result = evaluate(project, *((rows, FOUND) if model == "predictions" else (FOUND, rows)))
    assert raised(result) == [("gaps", model)]
    assert finding in result.gates[1].message


def test_a_row_without_a_box_or_a_list_shows_that_a_video_was_seen(project):
    rows = without(FOUND, "b")
    assert evaluate(project, [*rows, ("b", FRAMES, "", "", "", "")]).passed
    assert "a `list` of all the videos that it ran on" in evaluate(project, rows).gates[0].message
    project.write("seen.txt", "a\nb\nc\n")
    spec = project.path / "gate.detgate.yaml"
    spec.write_text(spec.read_text().replace("new.csv", "new.csv, list: seen.txt"))
    assert project.evaluate().passed


def test_one_short_video_among_many_needs_a_row_too(project):
    truths = [*flights(), *flight("d")[:5]]
    assert raised(evaluate(project, FOUND, truths=truths)) == [("gaps", "predictions")]


@pytest.mark.parametrize(("strays", "is_gap"), [([], False), (STRAYS, True)])
def test_empty_footage_needs_a_row_if_the_model_writes_many(project, strays, is_gap):
    truths = [*flights(), ("sky", 100, "", "", "", "")]
    result = evaluate(project, sorted(FOUND + strays), FOUND, truths)
    assert raised(result) == [("gaps", "predictions")] * is_gap


def test_a_gated_video_needs_a_row_however_short_it_is(project):
    truths = [*flights(), *flight("d")[:2]]
    assert evaluate(project, FOUND, truths=truths).passed
    result = evaluate(project, FOUND, truths=truths, gates="[{video: d, max_misses: 2}]")
    assert raised(result) == [("gaps", "predictions")]


def hint(result):
    return "\n".join(line for line in result.gates[0].advice if "one frame" in line)


@pytest.mark.parametrize(("step", "way"), [(1, "earlier"), (-1, "later")])
@pytest.mark.parametrize("videos", ["b", "abc"])
def test_a_failure_names_slow_videos_that_are_a_frame_off(project, step, way, videos):
    result = evaluate(project, shifted(FOUND, step, videos), gates="[{max_misses: 0}]")
    assert (raised(result), result.gates[0].value) == ([], len(videos))
    names = ", ".join(map(repr, videos))
    assert f"fit better one frame {way} in {len(videos)} of 3 videos ({names})" in hint(result)
    assert (f"`first_frame: {1 + step}`" in hint(result)) == (videos == VIDEOS)


@pytest.mark.parametrize("model", ["predictions", "baseline"])
def test_a_shift_that_explains_the_misses_of_one_video_stops_a_pass(project, model):
    truths = flights(speed=8)
    right, wrong = detected(truths), shifted(detected(truths), 1, "b")
    result = evaluate(
        project, *((wrong, right) if model == "predictions" else (right, wrong)), truths
    )
    assert raised(result) == [("misread", model)]
    assert "one frame earlier in 1 of 3 videos ('b')" in result.gates[1].message


@pytest.mark.parametrize("speed", [0, 0.2, 1, 8])
def test_honest_results_fit_no_better_in_another_frame(project, speed):
    truths = flights(speed)
    found = [row for row in detected(truths) if random.Random(row[2]).random() < 0.7]
    result = evaluate(project, found, found, truths, gates="[{max_misses: 0}]")
    assert (raised(result), result.gates[0].outcome, hint(result)) == ([], "failed", "")


def test_frames_of_a_sequence_are_taken_in_the_order_of_their_numbers(project):
    def by_image(rows, score=""):
        return {
            f"{video}_{frame}": [f"drone {score} {x} {y} {x + 20} {y + 20}"]
            for video, frame, x, y, *_ in rows
        }

    rest = "sequence: '(.*)_'\ngates: [{max_misses: 0}]"
    project.scene(by_image(flights()), by_image(shifted(FOUND, 1, "c"), "0.9"), rest)
    assert "one frame earlier in 1 of 3 videos ('c')" in hint(project.evaluate())


def test_the_checks_make_no_id_for_each_frame(project, monkeypatch):
    made, frame_id = [], Video.frame_id
    monkeypatch.setattr(Video, "frame_id", lambda *own: made.append(own) or frame_id(*own))
    truths = [*flights(), ("sky", 100_000, "", "", "", "")]
    poor = [(*row[:2], row[2] + 50 * (row[1] % 3), *row[3:]) for row in FOUND[:-100]]
    assert raised(evaluate(project, poor, poor, truths))[0] == ("gaps", "predictions")
    assert len(made) < 100


@pytest.mark.skipif(pytest.version_tuple < (8, 3), reason="-m takes arguments since pytest 8.3")
def test_a_marker_selects_the_gates_of_one_video(project):
    evaluate(project, FOUND, gates="[{video: each, max_misses: 0}, {max_misses: 0}]")
    project.run("-m", "detgate(video='b')").assert_outcomes(passed=1, deselected=3)


def test_still_images_in_a_sequence_are_told_to_set_the_first_frame(project):
    def write(name, rows, step):
        lines = (",".join(map(str, (f"{v}_{n + step}", *box))) for v, n, *box in rows)
        project.write(f"{name}.csv", "\n".join(lines))

    truths = flights(speed=25)
    write("truth", truths, -1)
    write("new", [row for row in detected(truths) if row[1] < FRAMES], 0)
    table = TABLE.replace("video, frame", "image")
    spec = f"truth: {table % 'truth'}\npredictions: {table % 'new'}\nsequence: '(.)_'\n"
    project.spec(spec + "gates: [{max_misses: 3}]")
    project.run().stdout.fnmatch_lines(["*one frame earlier*Set `first_frame`*"])
    project.spec(spec.replace("new.csv", "new.csv, first_frame: 1") + "gates: [{max_misses: 3}]")
    assert project.evaluate().passed

"""With a gate on a video metric, the fingerprint also pins the tracks and the frame rates."""

import pytest

# Users commit fingerprints, so this one must hold in every release.
PINNED = "105ebe5480b4cc82-83b2de77"
FIRST_PART = PINNED[:16]


def evaluate(project, pinned=PINNED, tracks="1122", fps=25, gate="max_dropout: 1s", rest=""):
    rows = [f"a,{frame},{track},UAV,5,5,8,8\n" for frame, track in enumerate(tracks, 1)]
    project.write("truth.csv", "".join([*rows, "b,1,1,UAV,5,5,8,8\n"]))
    project.write("found.csv", "a,1,UAV,5,5,8,9\nb,1,UAV,5,5,8,9\n")
    project.spec(f"""
        truth:
          {{format: table, path: truth.csv, columns: [video, frame, track, class, x, y, w, h],
           fingerprint: {pinned}}}
        predictions: {{format: table, path: found.csv, columns: [video, frame, class, x, y, w, h]}}
        video: {{fps: {fps}}}
        gates: [{{{gate}}}]
        {rest}
        """)
    return project.evaluate()


@pytest.mark.parametrize("same", [{}, {"tracks": "7733"}, {"fps": "50/2"}])
def test_the_same_tracks_and_rates_keep_it(project, same):
    result = evaluate(project, **same)
    assert (result.fingerprint, result.passed) == (PINNED, True)


@pytest.mark.parametrize(
    "change",
    [{"tracks": "1111"}, {"tracks": "1212"}, {"fps": 30}, {"rest": "sequence: '(/)'"}],
    ids=["joined tracks", "exchanged ids", "rate", "merged videos"],
)
def test_other_tracks_or_rates_are_an_error(project, change):
    found = evaluate(project, **change).fingerprint
    assert found.startswith(f"{FIRST_PART}-")
    assert "its videos, tracks or frame rates have changed" in project.error()
    assert f"`fingerprint: {found}`" in project.error()


def test_the_word_new_asks_for_the_first_value(project):
    evaluate(project, "new")
    assert project.error().endswith(f"as it is now, write `fingerprint: {PINNED}`.")


def test_the_first_video_gate_asks_for_the_second_part(project):
    evaluate(project, FIRST_PART)
    assert f"To include those, write `fingerprint: {PINNED}`." in project.error()


@pytest.mark.parametrize("pinned", [FIRST_PART, PINNED])
def test_without_a_video_gate_only_the_first_part_counts(project, pinned):
    result = evaluate(project, pinned, tracks="1111", fps=30, gate="max_misses: 9")
    assert (result.fingerprint, result.passed) == (FIRST_PART, True)

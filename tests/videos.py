"""Writes small synthetic videos, in which each target is a row of letters.

`H` is a frame in which the target is found, `m` one in which it is missed, `l` one in which its
detection has a low score, and `.` one without it.
"""

import textwrap

TRUTH_KEYS = "absent: background, columns: [video, frame, track, class, x1, y1, x2, y2]"
MODEL_KEYS = "columns: [frame, score, class, x1, y1, x2, y2]"


def target(video, letters, track=1, name="UAV"):
    box = f"{100 * track},0,{100 * track + 10},10"
    for frame, letter in enumerate(letters, 1):
        score = {"H": 0.9, "l": 0.3}.get(letter)
        if letter != ".":
            yield "truth", f"{video},{frame},{track},{name},{box}"
        if score:
            yield "found", f"{video},{frame},{score},{name},{box}"


def false_box(video, frames, x=500, score=0.8, name="UAV", side=4):
    for frame in frames:
        yield "found", f"{video},{frame},{score},{name},{x},300,{x + side},{300 + side}"


def write(project, candidate, rest, baseline=None, frames=600):
    """`candidate` and `baseline` list what `target` and `false_box` give. The rate is 10 fps."""
    rows = [row for part in candidate for row in part]
    videos = sorted({text.split(",")[0] for _, text in rows})
    project.write("truth.csv", "".join(f"{text}\n" for kind, text in rows if kind == "truth"))
    project.write(
        "videos.csv", "video,frames,fps\n" + "".join(f"{v},{frames},10\n" for v in videos)
    )
    lines = [
        f"truth: {{format: table, path: truth.csv, {TRUTH_KEYS}}}",
        "metadata: videos.csv",
        "min_score: 0.5",
    ]
    old = baseline and [row for part in baseline for row in part]
    for model, own in (("predictions", rows), ("baseline", old)):
        if own:
            for video in videos:
                found = (text for kind, text in own if kind == "found")
                texts = (text.partition(",")[2] for text in found if text.startswith(f"{video},"))
                project.write(f"{model}/{video}.txt", "".join(f"{text}\n" for text in texts))
            lines.append(f"{model}: {{format: table, path: {model}, {MODEL_KEYS}}}")
    return project.spec("\n".join([*lines, textwrap.dedent(rest).strip(), ""]))

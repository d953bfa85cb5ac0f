"""Each target's hits and longest gap equal py-motmetrics', if each detection has its own id.

With ids of their own, no detection is preferred for having followed a target before.
"""

import itertools
import random
from collections import defaultdict

import numpy as np
import pytest

from tests.metrics.video.clips import write_clips

motmetrics = pytest.importorskip("motmetrics")

FRAMES, TRACKS, SIDE = 40, 6, 20


def random_video(rng):
    """Each target keeps to a lane, where the two tools' rules of assignment cannot differ."""
    truths, detections = [], []
    for track in range(1, TRACKS + 1):
        start, recall = rng.randint(1, FRAMES // 2), rng.choice([0, 0.4, 0.7, 1])
        for frame in range(start, rng.randint(start + 1, FRAMES)):
            x, y = 3 * frame, 100 * track
            if frame == start or rng.random() < 0.9:
                truths.append((frame, track, x, y))
            for _ in range(rng.choice([1, 1, 2]) * (rng.random() < recall)):
                detections.append((frame, x + rng.uniform(-8, 8), y + rng.uniform(-3, 3)))
    return truths, detections


def outcomes_by_motmetrics(truths, detections):
    """Says for each track whether each of its frames is a hit."""
    accumulator, outcomes = motmetrics.MOTAccumulator(), defaultdict(list)
    for frame in range(1, FRAMES + 1):
        objects = {track: (x, y, SIDE, SIDE) for at, track, x, y in truths if at == frame}
        found = {n: (x, y, SIDE, SIDE) for n, (at, x, y) in enumerate(detections) if at == frame}
        one, other = (np.reshape(list(boxes.values()), (-1, 4)) for boxes in (objects, found))
        iou = motmetrics.distances.boxiou(one[:, None], other[None])
        accumulator.update(list(objects), list(found), np.where(iou < 0.5, np.nan, 1 - iou), frame)
    for event in accumulator.mot_events.itertuples():
        if event.Type in ("MATCH", "SWITCH", "MISS"):
            outcomes[int(event.OId)].append(event.Type != "MISS")
    return outcomes


@pytest.mark.parametrize("seed", range(4))
def test_hits_and_longest_gaps(project, seed):
    truths, detections = random_video(random.Random(seed))
    # A class for each lane makes each target a scope of its own.
    spec = write_clips(
        project,
        [("clip", FRAMES, *[""] * 6)]
        + [("clip", at, track, track, x, y, x + SIDE, y + SIDE) for at, track, x, y in truths],
        [("clip", at, round(y / 100), x, y, x + SIDE, y + SIDE) for at, x, y in detections],
        "class: each, min_true_positives: 0, max_dropout: 1h",
        "fps: 1",
    )
    spec.write_text(spec.read_text().replace("classes: [uav]", ""))
    ours = {(int(gate.class_name), gate.metric): gate.value for gate in project.evaluate().gates}
    theirs = {}
    for track, is_hit in outcomes_by_motmetrics(truths, detections).items():
        gaps = [len(list(run)) for hit, run in itertools.groupby(is_hit) if not hit]
        theirs[track, "true_positives"], theirs[track, "dropout"] = (
            sum(is_hit),
            max(gaps, default=0),
        )
    assert ours == theirs
    assert len(theirs) == 2 * TRACKS

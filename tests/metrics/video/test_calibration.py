"""The simulation behind docs/statistics.md judges as the product does, and its claims hold."""

import numpy as np
import pytest

from benchmarks import calibration
from benchmarks.synthetic_video import FPS, FRAMES, REALARM
from tests.metrics.video.clips import BOX, write_clips, write_patterns

SIMULATED = {
    gate.strip("`"): case for gate, case in calibration.VIDEO_GATES.items() if gate[-1] == "`"
}


def write_simulated(project, gate, new, old):
    gate, video = f"significance: 0.05, {gate}", f"fps: {FPS}, realarm: {REALARM // FPS}s"
    if "alarms" in gate:
        truths = [(f"v{at}", FRAMES, *[""] * 6) for at in range(len(new))]
        new, old = (
            [(f"v{at}", frame + 1, "uav", *BOX) for at, frame in np.argwhere(false).tolist()]
            for false in (new, old)
        )
        write_clips(project, truths, new, gate, video, old)
    else:
        new, old = (["".join(row) for row in np.where(missed, "m", "H")] for missed in (new, old))
        write_patterns(project, new, gate, video, old)


@pytest.mark.parametrize("gate", SIMULATED)
def test_the_simulated_verdict_is_the_real_one(project, gate):
    (fails, candidates), random = SIMULATED[gate], np.random.default_rng(0)
    for verdict in True, False:
        sets = (models(random, 8) for _ in range(99) for models in candidates.values())
        new, old = next(pair for pair in sets if fails(*pair) == verdict)
        write_simulated(project, gate, new, old)
        assert project.evaluate().gates[0].outcome == ("failed" if verdict else "passed")


@pytest.mark.parametrize(
    ("spread", "videos"), [("strong", 10), ("a few bad videos", 40), ("long locks", 3)]
)
def test_the_hourly_bound_covers_where_poissons_does_not(spread, videos):
    cautious, naive = (calibration.hourly_bounds(0, 150, videos, spread) >= 1).mean(axis=0)
    assert cautious >= 0.95
    assert naive < 0.85

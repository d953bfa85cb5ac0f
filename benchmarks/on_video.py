"""The part that times every video metric: beside TrackEval, and on 100 hours."""

from __future__ import annotations

from importlib.metadata import version
from importlib.util import find_spec

from benchmarks.against_peers import LIMITS, LOOSE
from benchmarks.data import video_sources
from benchmarks.footage import HALF_AN_HOUR, HUNDRED_HOURS
from benchmarks.jobs import Job, check_agreement, pytest_run, stored_baseline
from benchmarks.tables import cost, megabytes, ratio, seconds, table, verdict

SPEED = 6
MOST_SECONDS, MOST_MEGABYTES = 10, 1000

_COUNTS = ["max_missed_targets", "max_false_alarms", "max_false_alarms_per_hour"]
_ALONE = [
    {**LIMITS, "min_targets": 1, **dict.fromkeys(_COUNTS, LOOSE)},
    {"max_missed_target_rate": "100%", "max_dropout": "1h"},
    {"max_time_to_detect": "1h", "percentile": 90},  # That of a missed target is infinite.
]
GREEN = [*_ALONE, {"max_new_missed_targets": LOOSE}]
RED = [
    {**LIMITS, "min_targets": 1, **dict.fromkeys(_COUNTS, 0)},
    {"max_missed_target_rate": 0, "max_dropout": 0, "max_time_to_detect": 0},
    {"max_new_missed_targets": 0},
]


def _runs(bench, footage):
    """Gives a green run that needs no baseline, and a green and a red one with every metric."""

    def spec(gates, model=0):
        sources = video_sources(bench.folder, footage, bench.seed, model)
        return {**sources, "min_score": 0, "video": {"confirm": "3 of 5"}, "gates": gates}

    stored = stored_baseline(spec(GREEN, model=1))
    return {
        "green, no baseline": pytest_run(spec(_ALONE)),
        "green, stored baseline": pytest_run(spec(GREEN), files=stored),
        "red, stored baseline": pytest_run(spec(RED), files=stored, status=1),
    }


def _measure(bench, jobs):
    results = bench.measure(jobs)
    first = next(iter(results.values())).values
    return check_agreement(results, {key: first[key] for key in map("all::{}".format, LIMITS)})


def _beside_trackeval(bench):
    footage = HALF_AN_HOUR.scaled(bench.scale)
    jobs = _runs(bench, footage)
    if find_spec("trackeval"):
        paths = (one["path"] for one in video_sources(bench.folder, footage, bench.seed).values())
        jobs["peer"] = Job(("-m", "benchmarks.trackeval_clear", *paths))
    else:
        yield "TrackEval is missing, so it is left out: `pip install --no-deps trackeval scipy`\n"
    results = _measure(bench, jobs)
    peer = results.pop("peer", None)

    def row(name, ours):
        cells = {"run": name, "detgate": cost(ours)}
        if peer:
            cells[f"TrackEval {version('trackeval')}"] = cost(peer)
            goal = SPEED if name.startswith("green") else None
            cells["speed-up"] = ratio(peer.seconds / ours.seconds, at_least=goal)
        return cells

    yield table(_title("`busy`", footage), map(row, results, results.values()))


def _mostly_empty(bench):
    def row(name, ours):
        is_quick, is_small = ours.seconds < MOST_SECONDS, ours.megabytes < MOST_MEGABYTES
        return {
            "run": name,
            "time": f"{seconds(ours)} (under {MOST_SECONDS} s: {verdict(is_quick)})",
            "memory": f"{megabytes(ours)} (under {MOST_MEGABYTES} MB: {verdict(is_small)})",
        }

    footage = HUNDRED_HOURS.scaled(bench.scale)
    results = _measure(bench, _runs(bench, footage))
    yield table(_title("`mostly empty`", footage), map(row, results, results.values()))


def _title(kind, footage):
    frames, truths = footage.videos * footage.frames, footage.videos * footage.truths
    return f"Video, {kind}: a whole pytest run on {frames:,} frames and {truths:,} truths"


def video(bench):
    yield from _beside_trackeval(bench)
    yield from _mostly_empty(bench)

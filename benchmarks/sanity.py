"""What the sanity checks catch, how often they refuse a whole export, and what they cost.

    python -m benchmarks.sanity [caught] [refused] [cost]

The sets and the models are synthetic and seeded.
"""

from __future__ import annotations

import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import jobs, scenes, writers
from pytest_detgate import Boxes, evaluate

CLASSES = ["person", "car", "bicycle", "bird", "drone"]
IMAGE, CLASS, SCORE = 0, 1, 2
"""A row of an export has these columns, and then x1, y1, x2 and y2."""
ROLES = ("candidate", "baseline", "update")

# Every limit holds whatever the models do, so only a sanity check can stop a gate.
_SPEC = """
truth: {format: table, path: truth.csv, columns: [image, class, x1, y1, x2, y2], names: NAMES,
  absent: background}
predictions: {format: table, path: new.csv, columns: [image, class, score, x1, y1, x2, y2]}
min_score: 0.25
gates:
  - {max_miss_rate: 100%, max_misses_increase: 1000000, max_false_positives_increase: 1000000}
""".replace("NAMES", str(CLASSES))
_LIVE = "baseline: {format: table, path: old.csv, columns: [image, class, score, x1, y1, x2, y2]}"


class Kind(NamedTuple):
    """A kind of validation set, with the kind of model that runs on it."""

    images: int = 200
    share_with_truths: float = 1
    extra_truths: float = 1.5
    """An image with truths has one, and on average this many more."""
    seen: float = 0.97
    """The model gives a row, at some score, for this share of the truths."""
    scores: tuple[float, float] = (6, 2)
    """The scores of those rows follow the beta distribution with these parameters."""
    false_positives: float = 1
    """An image has this many on average. Most of them have low scores."""
    dropout: float = 1
    """Truths that are not seen come in runs of this length on average, as in video."""
    confused: float = 0
    """This share of the truths is called by the name of the next more common class."""


KINDS = {
    "strong": Kind(seen=0.99, scores=(9, 1.5), false_positives=0.3),
    "weak": Kind(seen=0.7, scores=(2, 2), false_positives=3),
    "weak, and confusing classes": Kind(seen=0.7, scores=(2, 2), false_positives=3, confused=0.6),
    "sparse": Kind(images=40, extra_truths=0, seen=0.93, false_positives=0.2),
    "mostly empty images": Kind(images=600, share_with_truths=0.1, extra_truths=0, seen=0.93),
    "video frames": Kind(images=1000, extra_truths=0, seen=0.93, false_positives=0.3, dropout=5),
}


def truths_of(kind: Kind, random: np.random.Generator) -> np.ndarray:
    has_truths = random.random(kind.images) < kind.share_with_truths
    counts = has_truths * (1 + random.poisson(kind.extra_truths, kind.images))
    return _boxes(np.repeat(np.arange(kind.images), counts), random)


def export_of(
    kind: Kind, truths: np.ndarray, random: np.random.Generator, floor: float = 0.001
) -> np.ndarray:
    """The whole export of one honest model, down to the score `floor`."""
    is_seen = np.ones(len(truths), bool)
    for start in np.flatnonzero(random.random(len(truths)) < (1 - kind.seen) / kind.dropout):
        is_seen[start : start + random.geometric(1 / kind.dropout)] = False
    found = truths[is_seen]
    found[:, SCORE] = random.beta(*kind.scores, len(found))
    found[:, 3:] += random.normal(0, 1, (len(found), 4))
    if kind.confused:
        found[:, CLASS] -= (random.random(len(found)) < kind.confused) & (found[:, CLASS] > 0)
    counts = random.poisson(kind.false_positives, kind.images)
    false = _boxes(np.repeat(np.arange(kind.images), counts), random)
    false[:, SCORE] = random.beta(0.7, 5, len(false))
    rows = np.vstack([found, false])
    rows = rows[np.argsort(rows[:, IMAGE], kind="stable")]
    return rows[rows[:, SCORE] >= floor]


def _boxes(image: np.ndarray, random: np.random.Generator) -> np.ndarray:
    corner, size = random.uniform(0, 580, (len(image), 2)), random.uniform(15, 60, (len(image), 2))
    class_id = random.choice(len(CLASSES), len(image), p=[0.4, 0.25, 0.2, 0.1, 0.05])
    return np.column_stack([image, class_id, np.ones(len(image)), corner, corner + size])


def raised(folder: Path, kind: Kind, truths, new, old, role: str = "candidate") -> set[str]:
    """The checks that stop the run. An update has `old` as the baseline that is stored."""
    labels = [_row(row[:SCORE], row[SCORE + 1 :]) for row in truths]
    (folder / "truth.csv").write_text(
        "".join([*labels, *(f"{n:05}\n" for n in range(kind.images))])
    )
    spec = folder / "gate.detgate.yaml"
    spec.write_text(_SPEC + ("" if role == "update" else _LIVE))
    (folder / "gate.detgate.baseline.json").unlink(missing_ok=True)
    for name, rows in (("old.csv", old), ("new.csv", new)):
        (folder / name).write_text("".join(_row(row[:SCORE], row[SCORE:]) for row in rows))
    if role == "update":
        evaluate(spec, predictions=folder / "old.csv", update=True)
    result = evaluate(spec, update=role == "update")
    assert result.summary, result.gates[0].message
    checks = {one.check for one in result.sanity if role != "update" or one.model == "predictions"}
    assert not checks or (not result.passed and result.update in (None, "refused"))
    return checks


def _row(ids: np.ndarray, numbers: np.ndarray) -> str:
    return f"{ids[0]:05.0f},{ids[1]:.0f}," + ",".join(f"{n:.4f}" for n in numbers.tolist()) + "\n"


# Each damage takes the rows, the truths, the number of images and its strength.


def _tail_lost(rows, truths, images, share):
    return rows[rows[:, IMAGE] < images * (1 - share)]


def _middle_lost(rows, truths, images, share):
    return rows[np.abs(rows[:, IMAGE] + 0.5 - images / 2) > images * share / 2]


def _shard_lost(rows, truths, images, share):
    return rows[rows[:, IMAGE] % round(1 / share) != 1]


def _lost_at_random(rows, truths, images, share):
    is_lost = np.random.default_rng(len(rows)).permutation(images) < share * images
    return rows[~is_lost[rows[:, IMAGE].astype(int)]]


def _cut(rows, truths, images, score):
    return rows[rows[:, SCORE] >= score]


def _in_percent(rows, truths, images, share):
    rows = rows.copy()
    rows[rows[:, IMAGE] < images * share, SCORE] *= 100
    return rows


def _labels(rows, truths, images, share):
    is_copied = truths[:, IMAGE] < images * share
    return np.vstack([truths[is_copied], rows[rows[:, IMAGE] >= images * share]])


def _doubled(rows, truths, images, share):
    return np.vstack([rows, rows[rows[:, IMAGE] < images * share]])


def _classes_shifted(rows, truths, images, classes):
    """The last classes each take the id before their own, as after a new name in the middle."""
    rows = rows.copy()
    rows[rows[:, CLASS] >= len(CLASSES) - classes, CLASS] -= 1
    return rows


def _names_swapped(rows, truths, images, share):
    pair, rows = {0.65: (0, 1), 0.3: (2, 3), 0.15: (3, 4)}[share], rows.copy()
    is_either = np.isin(rows[:, CLASS], pair)
    rows[is_either, CLASS] = sum(pair) - rows[is_either, CLASS]
    return rows


def _class_lost(rows, truths, images, share):
    return rows[rows[:, CLASS] != {0.4: 0, 0.1: 3, 0.05: 4}[share]]


class Damage(NamedTuple):
    apply: Callable[..., np.ndarray]
    strengths: tuple[float, ...]
    """The mildest comes first."""
    words: str


_SHARES = (0.02, 0.04, 0.1, 0.3, 0.6)
DAMAGES = {
    "tail lost": Damage(_tail_lost, _SHARES, "{:.0%} of the images"),
    "middle lost": Damage(_middle_lost, _SHARES, "{:.0%} of the images"),
    "a shard lost": Damage(_shard_lost, (1 / 32, 1 / 16, 1 / 8, 1 / 2), "{:.0%} of the images"),
    "files lost at random": Damage(_lost_at_random, (0.1, 0.15, 0.22, 0.5), "{:.0%} of the images"),
    "cut": Damage(_cut, (0.27, 0.3, 0.35, 0.4, 0.5, 0.7), "at {}"),
    "scores in percent": Damage(_in_percent, (0.02, 0.3, 1), "{:.0%} of the images"),
    "labels as detections": Damage(_labels, (0.02, 0.04, 0.3, 1), "{:.0%} of the images"),
    "written twice": Damage(_doubled, (0.04, 0.1, 0.5, 1), "{:.0%} of the images"),
    "class ids shifted": Damage(_classes_shifted, (1, 2, 3, 4), "the last {} of 5 classes"),
    "two names swapped": Damage(_names_swapped, (0.15, 0.3, 0.65), "with {:.0%} of the truths"),
    "a class lost": Damage(_class_lost, (0.05, 0.1, 0.4), "with {:.0%} of the truths"),
}


def raised_by_damage(folder: Path, name: str, strength: float, role: str, seed: int) -> set[str]:
    random, kind = np.random.default_rng(seed), Kind()
    truths = truths_of(kind, random)
    whole, other = (export_of(kind, truths, random) for _ in range(2))
    damaged = DAMAGES[name].apply(whole, truths, kind.images, strength)
    new, old = (other, damaged) if role == "baseline" else (damaged, other)
    return raised(folder, kind, truths, new, old, role)


def raised_by_whole_exports(folder: Path, name: str, floor: float, seed: int) -> set[str]:
    random, kind = np.random.default_rng(seed), KINDS[name]
    truths = truths_of(kind, random)
    return raised(folder, kind, truths, *(export_of(kind, truths, random, floor) for _ in range(2)))


def _least_caught(folder: Path, name: str, role: str, seeds: int) -> str:
    least, checks = "not caught", Counter()
    for strength in reversed(DAMAGES[name].strengths):
        found = [raised_by_damage(folder, name, strength, role, seed) for seed in range(seeds)]
        if not all(found):
            break
        least, checks = DAMAGES[name].words.format(strength), Counter(c for f in found for c in f)
    return f"{least} (`{checks.most_common(1)[0][0]}`)" if checks else least


def caught(folder: Path, seeds: int = 20) -> Iterator[str]:
    yield "| damage | " + " | ".join(ROLES) + " |\n|---|---|---|---|"
    for damage in DAMAGES:
        yield f"| {damage} | {' | '.join(_least_caught(folder, damage, r, seeds) for r in ROLES)} |"


def refused(folder: Path, seeds: int = 200) -> Iterator[str]:
    yield "| set and models | exported at 0.001 | exported at 0.25 |\n|---|---|---|"
    for kind in KINDS:
        cells = []
        for floor in (0.001, 0.25):
            found = [raised_by_whole_exports(folder, kind, floor, n) for n in range(seeds)]
            checks = ", ".join(f"`{check}`" for check in sorted(set().union(*found)))
            cells.append(f"{sum(map(bool, found))}" + (f" ({checks})" if checks else ""))
        yield f"| {kind} | {' | '.join(cells)} |"


# It is the conftest.py of a measured run. The main thread's clock leaves out idle BLAS threads.
_STOPWATCH = """
import json, time
from pytest_detgate import pipeline

run_checks, seconds = pipeline.run_sanity_checks, {}

def timed(spec, runs, *arguments):
    for run in filter(None, (runs.candidate, runs.baseline)):
        run.per_class(), run.has_rows  # The summary needs these too, and they are made only once.
    start = time.thread_time()
    found = run_checks(spec, runs, *arguments)
    seconds["checks"] = time.thread_time() - start
    return found

def pytest_unconfigure():
    with open("answer.json", "w") as file:
        json.dump({"values": seconds | {"run": time.thread_time()}}, file)

pipeline.run_sanity_checks = timed
"""
_SHARES_SPOILT = {"good": 0, "weak": 0.7}
_USES = {"stills": {}, "videos": {"sequence": r"(.*)_\d+"}}


def cost(folder: Path, scale: float = 1, rounds: int = 5) -> Iterator[str]:
    """The CPU time of the checks, beside that of the rest of a whole pytest run."""
    yield "| workload | model | " + " | ".join(_USES) + " |\n|---|---|---|---|"
    for workload in ("coco-like", "crowds"):
        scene = scenes.make_scene(scenes.WORKLOADS[workload].scaled(scale))
        truth = writers.write("coco", scene, scene.truths, folder / workload)
        for model, share in _SHARES_SPOILT.items():
            spoilt = replace(scene, detections=_spoilt(scene.detections, share))
            found = writers.write("coco", spoilt, spoilt.detections, folder / f"{workload}-{model}")
            gates = [{"max_misses": 10**9, "max_false_positives": 10**9}]
            spec = {"truth": truth, "predictions": found, "min_score": 0, "gates": gates}
            cells = (_cost_of(spec | keys, folder, rounds) for keys in _USES.values())
            yield f"| {workload} | {model} | {' | '.join(cells)} |"


def _spoilt(detections: Boxes, share: float) -> Boxes:
    """Moves some boxes well away from their objects, which no mix-up explains."""
    random, xyxy = np.random.default_rng(0), detections.xyxy.copy()
    rows = np.flatnonzero(random.random(len(xyxy)) < share)
    xyxy[rows] += np.tile(random.integers(0, 300, (len(rows), 2)), 2)
    return detections.with_columns(xyxy=xyxy.round(2))


def _cost_of(spec: dict, folder: Path, rounds: int) -> str:
    job = jobs.pytest_run(spec, files={"conftest.py": _STOPWATCH})
    times = [jobs.run(job, folder).values for _ in range(rounds)]
    checks = min(one["checks"] for one in times)
    rest = min(one["run"] - one["checks"] for one in times)
    return f"{checks / rest:.1%} ({checks * 1000:.0f} ms on {rest:.2f} s)"


def main(names: list[str]) -> None:
    tables = {table.__name__: table for table in (caught, refused, cost)}
    with tempfile.TemporaryDirectory() as folder:
        for name in names or tables:
            for line in tables[name](Path(folder)):
                print(line, flush=True)
            print()


if __name__ == "__main__":
    main(sys.argv[1:])

"""The part that times waivers, the file of mistakes and several candidates."""

from __future__ import annotations

from benchmarks.against_peers import gate_spec
from benchmarks.jobs import BenchmarkError, check_agreement, pytest_run, written_by
from benchmarks.scenes import WORKLOADS
from benchmarks.tables import cost, ratio, table

WAIVERS = 1_000
MIN_SCORES = (0.25, 0)
# The most time that a run may take, beside the plain one.
MOST_TIME = {
    "plain": None,
    f"{WAIVERS:,} waivers": 1.1,
    "every mistake as CSV": 2,
    "every mistake as COCO": 2,
    "three candidates": 3,
}


def _measure(bench, min_score):
    """Gives the number of mistakes, and the result of each run."""
    models = [bench.data(WORKLOADS["coco-like"], model) for model in range(3)]
    spec = gate_spec(models[0].sources(), min_score=min_score)
    as_csv = pytest_run(spec, "--detgate-mistakes=out.csv")
    header, *mistakes = written_by(as_csv, "out.csv").splitlines()
    chosen = mistakes[:: max(len(mistakes) // WAIVERS, 2)][:WAIVERS]
    waivers = "".join([f"{header},reason\n", *(f"{row},reviewed\n" for row in chosen)])
    several = {key: value for key, value in spec.items() if key != "predictions"}
    several["candidates"] = {f"model{n}": one.source("detections") for n, one in enumerate(models)}
    jobs = (
        pytest_run(spec),
        pytest_run(spec | {"waivers": "waivers.csv"}, files={"waivers.csv": waivers}),
        as_csv,
        pytest_run(spec, "--detgate-mistakes=out.json"),
        pytest_run(several),
    )
    results = bench.measure(dict(zip(MOST_TIME, jobs, strict=True)))
    plain, waived, _, _, three = results.values()
    check_agreement({"the first candidate": three}, _of_candidate("model0", plain.values))
    counts = _mistakes_in(plain), _mistakes_in(waived) + len(chosen)
    if set(counts) != {len(mistakes)}:
        raise BenchmarkError(f"The file has {len(mistakes)} mistakes, and the runs count {counts}.")
    return len(mistakes), results


def _mistakes_in(result):
    return sum(filter(None, result.values.values()))  # A class with no truths left has no value.


def _of_candidate(name, values):
    return {f"{name}::{gate}": value for gate, value in values.items()}


def workflow(bench):
    rows = {name: {"run": name} for name in MOST_TIME}
    for min_score in MIN_SCORES:
        mistakes, results = _measure(bench, min_score)
        for name, result in results.items():
            slowdown = ratio(result.seconds / results["plain"].seconds, at_most=MOST_TIME[name])
            heading = f"`min_score: {min_score}`, {mistakes:,} mistakes"
            rows[name][heading] = f"{cost(result)}, {slowdown}"
    yield table("Waivers, mistakes and candidates on `coco-like`", rows.values())

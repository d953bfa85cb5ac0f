"""The parts that time what each feature, format and command adds."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path

from benchmarks import sanity, writers
from benchmarks.against_peers import LIMITS, LOOSE, gate_spec
from benchmarks.jobs import (
    PYTEST,
    ROOT,
    SPEC,
    WITHOUT_PLUGIN,
    Job,
    check_agreement,
    pytest_run,
    spec_file,
    step,
    stored_baseline,
    written_by,
)
from benchmarks.scenes import WORKLOADS, Shape
from benchmarks.tables import cost, ratio, seconds, table

CRITERIA = {"IoU": {"iou": 0.5}, "centre distance": {"center_distance": 5}, "NWD": {"nwd": 0.5}}
CRITERION_TIME = 1.5
AP_SIGNIFICANCE_TIME = 10
READER_GROWTH = 12
READER_TIME_PER_BOX = 3
# The most that a run may take, in time and in memory, beside the plain passing run.
FEATURE_COSTS = {
    "live baseline, 20 slices": (2.5, 2),
    "stored baseline, 20 slices": (2.5, 2),
    "one gate fails": (1.5, None),
    "every gate fails": (1.5, None),
}

READER_SHAPE = Shape(10_000, 10, 100_000, 100_000)
MANY_GATES_SHAPE = Shape(1_000, 250, 20_000, 50_000)
DETGATE = ("-c", "import sys; from pytest_detgate.cli import main; sys.exit(main())")


def criteria(bench):
    def row(name, data):
        jobs = {
            label: step("match", 3, **data.arrays(), **keys) for label, keys in CRITERIA.items()
        }
        results = bench.briefly.measure(jobs)
        by_iou = results.pop("IoU")
        cells = {"workload": name, "IoU": seconds(by_iou)}
        for label, result in results.items():
            slowdown = ratio(result.seconds / by_iou.seconds, at_most=CRITERION_TIME)
            cells[label] = f"{seconds(result)}, {slowdown}"
        return cells

    rows = (row(*workload) for workload in bench.workloads(WORKLOADS))
    yield table("Matching by other criteria", rows)


def _slices(data):
    return {camera: {"images": f"{camera}_*"} for camera in data.scene.cameras}


def _feature_jobs(data, released):
    def spec(*gates, **keys):
        plain = gate_spec(data.sources(), **keys)
        return plain | {"gates": [*plain["gates"], *gates]}

    baseline = released.source("detections")
    regression = (
        {"class": "each", "max_false_positives_increase": LOOSE},
        {"slice": "each", "max_new_misses": LOOSE, "max_new_false_positives": LOOSE},
    )
    sliced = spec(*regression, slices=_slices(data))
    stored = stored_baseline(sliced | {"predictions": baseline})
    videos = {"sequence": r"(.*)_\d+"}
    bound = {"min_recall": 0.0001, "confidence": 0.95}
    # Only a breach is tested for significance, so this baseline has far fewer false positives.
    stricter = baseline | {"min_score": 0.25}
    test = {"max_false_positives_increase": 0, "significance": 0.05, "xfail": "a real regression"}
    failing = spec() | {"gates": [{"class": "each"} | dict.fromkeys(LIMITS, 0)]}
    return {
        "passing": pytest_run(spec()),
        "live baseline, 20 slices": pytest_run(sliced | {"baseline": baseline}),
        "stored baseline, 20 slices": pytest_run(sliced, files=stored),
        "`--detgate-update`": pytest_run(sliced, "--detgate-update"),
        "`confidence`, by video": pytest_run(spec(bound, **videos)),
        "`significance`": pytest_run(spec(test, baseline=stricter)),
        "one gate fails": pytest_run(spec({"max_false_positives": 0}), status=1),
        "every gate fails": pytest_run(failing, status=1),
        "and `--detgate-markdown`": pytest_run(failing, "--detgate-markdown=out.md", status=1),
        "and `--detgate-html`": pytest_run(failing, "--detgate-html=out.html", status=1),
        "and `--junitxml`": pytest_run(failing, "--junitxml=out.xml", status=1),
    }


def features(bench):
    def measure(shape):
        jobs = _feature_jobs(bench.data(shape), bench.data(shape, model=1))
        return check_agreement(bench.measure(jobs))

    def row(name):
        most_time, most_memory = FEATURE_COSTS.get(name, (None, None))
        return {
            "run": name,
            "a hundredth": cost(small[name]),
            "coco-like": cost(large[name]),
            "time": ratio(large[name].seconds / plain.seconds, at_most=most_time),
            "memory": ratio(large[name].megabytes / plain.megabytes, at_most=most_memory),
        }

    shape = WORKLOADS["coco-like"]
    small = large = measure(shape)
    if bench.data(shape.scaled(0.01)).shape != bench.data(shape).shape:
        small = measure(shape.scaled(0.01))
    plain = large["passing"]
    yield table("What each feature adds to a pytest run", map(row, large))


def significance(bench):
    """The two models are equally good, so the seed decides the p-value, and with it the time."""
    models = [bench.data(WORKLOADS["coco-like"], model) for model in (0, 1)]

    def job(candidate, released, **keys):
        spec = gate_spec(candidate.sources(), gates=[{"max_ap_decrease": 0, **keys}])
        spec |= {"baseline": released.source("detections"), "match": {"protocol": "coco"}}
        return pytest_run(spec, status=None)

    def row(iou):
        for pair in (models, models[::-1]):  # Only the worse model is tested.
            jobs = {"plain": job(*pair, iou=iou), "tested": job(*pair, iou=iou, significance=0.05)}
            if p_value := re.search(r"p = (\S+) over", written_by(jobs["tested"], "report.json")):
                break
        plain, tested = check_agreement(bench.measure(jobs)).values()
        return {
            "IoU": str(iou),
            "p-value": p_value[1] if p_value else "equal AP",
            "plain gate": cost(plain),
            "with `significance`": cost(tested),
            "time": ratio(tested.seconds / plain.seconds, at_most=AP_SIGNIFICANCE_TIME),
        }

    yield table("`significance: 0.05` on `max_ap_decrease`", map(row, (0.5, "0.5:0.95")))


def checks(bench):
    with tempfile.TemporaryDirectory() as folder:
        lines = sanity.cost(Path(folder), bench.scale, rounds=1 + bench.repeats)
        yield "\n".join(["### The CPU time that the sanity checks add", "", *lines, ""])


def _read_both_sizes(bench, side, file_format):
    truth = file_format if file_format in writers.TRUTH_FORMATS else "voc"
    predictions = file_format if file_format in writers.PREDICTION_FORMATS else "voc-results"
    sizes = {"a tenth": bench.data(READER_SHAPE.scaled(0.1)), "whole": bench.data(READER_SHAPE)}
    jobs = {
        size: step("read", 1, spec_file(gate_spec(data.sources(truth, predictions))), side=side)
        for size, data in sizes.items()
    }
    for size, result in bench.measure(jobs).items():
        boxes = getattr(sizes[size].scene, side)
        written = {"boxes": len(boxes), "hundredths": (boxes.xyxy * 100).round().sum()}
        check_agreement({f"the {file_format} reader": result}, written)
        yield result


def readers(bench):
    def row(name, small, large):
        per_box = large.seconds / large.values["boxes"]
        return {
            "reader": name,
            "a tenth": f"{seconds(small)}, {small.added_megabytes:.1f} MB",
            "whole": f"{seconds(large)}, {large.added_megabytes:.1f} MB",
            "growth in time": ratio(large.seconds / small.seconds, at_most=READER_GROWTH),
            "in memory": ratio(large.added_megabytes / small.added_megabytes, None, READER_GROWTH),
            "per box": f"{per_box * 1e6:.2f} µs",
            "beside VOC": ratio(per_box / voc_per_box, at_most=READER_TIME_PER_BOX),
        }

    sides = {"truths": writers.TRUTH_FORMATS, "detections": writers.PREDICTION_FORMATS}
    results = {
        f"{file_format} {side}": [*_read_both_sizes(bench, side, file_format)]
        for side, formats in sides.items()
        for file_format in formats
    }
    voc = results["voc truths"][1]
    voc_per_box = voc.seconds / voc.values["boxes"]
    yield table("Readers", (row(name, *both) for name, both in results.items()))


def _plain_tests(count, *options):
    tests = (
        f"import pytest\n@pytest.mark.parametrize('n', range({count}))\ndef test_plain(n): pass\n"
    )
    return Job((*PYTEST, *options), {"test_plain.py": tests})


def _command_jobs(bench):
    data = bench.data(MANY_GATES_SHAPE)
    gates = [{"class": "each", "slice": "each", **LIMITS}]
    many = spec_file(gate_spec(data.sources(), slices=_slices(data), gates=gates))
    items = data.shape.classes * len(data.scene.cameras) * len(LIMITS)
    example = str(ROOT / "example_project")
    yield "one plain test, without the plugin", _plain_tests(1, *WITHOUT_PLUGIN)
    yield "one plain test, with it", _plain_tests(1)
    yield "the example project", Job((*PYTEST, "-c", "pytest.ini", example))
    for verb, options in {"collecting": ["--collect-only"], "running": []}.items():
        yield f"{verb} {items:,} plain tests", _plain_tests(items, *WITHOUT_PLUGIN, *options)
        yield f"{verb} {items:,} gates", Job((*PYTEST, *options), many)
    yield "`detgate --help`", Job((*DETGATE, "--help"))
    yield "`detgate schema`", Job((*DETGATE, "schema"))
    for scale in 0.01, 1:
        data = bench.data(WORKLOADS["coco-like"].scaled(scale))
        size = f"{data.shape.detections:,} detections"
        init = (*DETGATE, "init", *data.paths().values(), "--min-score", "0.25")
        yield f"`detgate init`, {size}", Job(init)
        api = ("-c", f"from pytest_detgate import evaluate; assert evaluate({SPEC!r}).passed")
        yield (
            f"a script that calls `evaluate`, {size}",
            Job(api, spec_file(gate_spec(data.sources()))),
        )


def commands(bench):
    results = bench.briefly.measure(dict(_command_jobs(bench)))
    rows = ({"command": name, "whole process": cost(result)} for name, result in results.items())
    yield table("Start-up and commands", rows)

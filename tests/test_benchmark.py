"""The benchmark runs and measures what it says. No time is asserted."""

import sys
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest

pytest.importorskip("psutil")
if sys.platform == "win32":
    pytest.skip("the benchmark needs os.wait4", allow_module_level=True)

from benchmarks import against_peers, footage, on_video, peers, writers
from benchmarks.__main__ import main
from benchmarks.jobs import BenchmarkError, Job, run
from benchmarks.scenes import AWKWARD, WORKLOADS, make_scene
from pytest_detgate.metrics import METRICS

needs_peer = pytest.mark.skipif(not peers.installed(), reason="the benchmark extra is absent")


def benchmark(part, workload="coco-like"):
    main(["--parts", part, "--workloads", workload, "--scale", "0.001", "--repeats", "0"])


@pytest.mark.parametrize(
    ("part", "workload", "expected"),
    [
        pytest.param("matching", "coco-like", "(at least 3x: ", marks=needs_peer),
        pytest.param("runs", "coco-like", "(at most 1x: ", marks=needs_peer),
        pytest.param("ap", "drones", "| speed-up | memory | AP |", marks=needs_peer),
        pytest.param("full_ap", "coco-like", "(at least 1x: ", marks=needs_peer),
        ("folders", "drones", "(at least 5x: "),
        ("criteria", "drones", "(at most 1.5x: "),
        ("features", "coco-like", "(at most 2.5x: "),
        ("checks", "coco-like", "| crowds | weak | "),
        ("significance", "coco-like", "(at most 10x: "),
        ("workflow", "coco-like", "(at most 1.1x: "),
        ("commands", "coco-like", "| `detgate init`, "),
    ],
)
def test_a_part_agrees_on_counts_and_prints_its_floors(capsys, part, workload, expected):
    benchmark(part, workload)
    assert expected in capsys.readouterr().out


def test_video_is_timed_beside_trackeval_or_says_that_it_is_missing(capsys):
    benchmark("video")
    output = capsys.readouterr().out
    assert ("(at least 6x: " if find_spec("trackeval") else "TrackEval is missing") in output
    assert "(under 1000 MB: met)" in output


@pytest.mark.parametrize("gates", [on_video.GREEN, on_video.RED])
def test_the_video_part_gates_every_video_metric(gates):
    gated = {key.partition("_")[2] for gate in gates for key in gate}
    assert {name for name, metric in METRICS.items() if metric.needs_video} <= gated


@pytest.mark.parametrize("shape", [footage.HALF_AN_HOUR, footage.HUNDRED_HOURS])
def test_footage_has_the_stated_size_and_depends_on_its_seed_alone(shape):
    truths = footage.truths_of(shape, seed=1, video=0)
    assert (len(truths), len(set(truths[:, footage.TRACK]))) == (shape.truths, shape.targets)
    assert set(truths[:, footage.FRAME]) <= set(range(1, shape.frames + 1))
    first, again, second = (footage.detections_of(shape, 1, 0, model) for model in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, second)


def test_readers_return_what_was_written(capsys, monkeypatch):
    monkeypatch.setattr(writers, "TRUTH_FORMATS", ["voc"])
    monkeypatch.setattr(writers, "PREDICTION_FORMATS", ["voc-results"])
    benchmark("readers")
    assert "| voc-results detections | " in capsys.readouterr().out


def test_counts_that_differ_fail_the_benchmark(monkeypatch):
    honest = against_peers.gate_spec
    monkeypatch.setattr(against_peers, "gate_spec", lambda *a: honest(*a, match={"iou": 0.9}))
    with pytest.raises(SystemExit, match=r"plain loop gives \d+ for all::max_\w+, and another"):
        benchmark("folders", "drones")


def test_a_command_that_fails_is_not_timed(tmp_path):
    with pytest.raises(BenchmarkError, match="exited with 3, not 0"):
        run(Job(("-c", "raise SystemExit(3)")), tmp_path)


def test_peak_memory_leaves_out_the_parent(tmp_path):
    ballast = np.ones(100_000_000, np.uint8)
    assert run(Job(("-c", "pass")), tmp_path, "memory").megabytes < ballast.nbytes / 1e6 / 2


def test_peak_memory_adds_up_child_processes(tmp_path):
    child = "import time; held = b'x' * 60_000_000; time.sleep(1)"
    parent = (
        "import subprocess, sys; held = b'x' * 60_000_000; "
        f"subprocess.run([sys.executable, '-c', {child!r}])"
    )
    assert run(Job(("-c", parent)), tmp_path, "memory").megabytes > 120


@pytest.mark.parametrize("shape", [*WORKLOADS.values(), *AWKWARD.values()])
def test_a_scene_has_the_stated_size_and_depends_on_its_seed_alone(shape):
    shape = shape.scaled(0.001)
    scene, again = make_scene(shape, seed=1), make_scene(shape, seed=1)
    sizes = len(scene.images), len(scene.truths), len(scene.detections)
    assert sizes == (shape.images, shape.truths, shape.detections)
    assert set(scene.truths.class_id) == set(range(shape.classes))
    assert np.array_equal(scene.detections.xyxy, again.detections.xyxy)


def test_a_second_model_detects_the_same_truths_differently():
    shape = replace(WORKLOADS["drones"], images=5, truths=20, detections=50)
    first, second = make_scene(shape), make_scene(shape, model=1)
    assert np.array_equal(first.truths.xyxy, second.truths.xyxy)
    assert not np.array_equal(first.detections.xyxy, second.detections.xyxy)

"""Time the ONNX path against a bare loop, and a cached rerun against the first run."""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from benchmarks import jobs
from benchmarks.tables import ratio, seconds, table
from pytest_detgate.core.errors import DetgateError
from pytest_detgate.dataset import Loader
from pytest_detgate.inference import ModelHost, run_inference
from pytest_detgate.spec import load_spec

PICTURES = 5000
PICTURES_PER_LOOP = 120
WIDTH, HEIGHT = 640, 512
INPUT_SIDE = 416
LAYERS = [(32, 2), (64, 2), (128, 2), *[(128, 1)] * 4, (5, 1)]  # Channels and stride: 4 GFLOPs.
# Whatever its classes are called, the model's first is gated and the others are dropped.
NAMES = ["target", *(f"other{number}" for number in range(1, 2000))]


def write_pictures(folder, count, seed):
    """Synthetic JPEGs, no two alike, each with three letters on a mottled ground."""
    random = np.random.default_rng(seed)
    grain = random.integers(0, 24, (HEIGHT, WIDTH, 1), np.uint8)
    for name in ("images", "truth"):
        (folder / name).mkdir()
    for number in range(count):
        pixels = cv2.resize(random.integers(150, 230, (8, 8, 3), np.uint8), (WIDTH, HEIGHT)) + grain
        rows = []
        for x in random.integers(10, 130, 3) + np.array([0, 200, 400]):
            letter, y = random.choice(list("ABKMR")), int(random.integers(80, HEIGHT - 10))
            cv2.putText(pixels, letter, (int(x), y), cv2.FONT_HERSHEY_SIMPLEX, 2, (40, 20, 20), 4)
            (width, height), _ = cv2.getTextSize(letter, cv2.FONT_HERSHEY_SIMPLEX, 2, 4)
            rows.append(f"target {x} {y - height} {x + width} {y}\n")
        cv2.imwrite(str(folder / f"images/{number:05}.jpg"), pixels)
        (folder / f"truth/{number:05}.txt").write_text("".join(rows))


def write_synthetic_model(path, seed):
    """Untrained convolutions for the cost, under a fixed yolov8 output with 200 boxes for NMS."""
    random = np.random.default_rng(seed)
    nodes, constants, source, channels = [], {}, "images", 3
    for layer, (width, stride) in enumerate(LAYERS):
        constants[f"w{layer}"] = random.normal(0, 0.02, (width, channels, 3, 3))
        shape = {"strides": [stride] * 2, "pads": [1] * 4}
        nodes.append(helper.make_node("Conv", [source, f"w{layer}"], [f"c{layer}"], **shape))
        nodes.append(helper.make_node("Relu", [f"c{layer}"], [source := f"r{layer}"]))
        channels = width
    cells = (INPUT_SIDE // 8) ** 2
    boxes = random.uniform([60] * 2 + [20] * 2, [350] * 2 + [60] * 2, (cells, 4))
    scores = random.random(cells) * (np.arange(cells) < 200)
    constants |= {"boxes": np.column_stack([boxes, scores]).T[None], "little": np.array(1e-6)}
    nodes += [
        helper.make_node("Constant", [], ["shape"], value_ints=[1, 5, cells]),
        helper.make_node("Reshape", [source, "shape"], ["flat"]),
        helper.make_node("Mul", ["flat", "little"], ["noise"]),
        helper.make_node("Add", ["noise", "boxes"], ["output0"]),
    ]
    graph = helper.make_graph(
        nodes,
        "synthetic",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 3, *[INPUT_SIDE] * 2])],
        [helper.make_tensor_value_info("output0", TensorProto.FLOAT, [1, 5, cells])],
        [numpy_helper.from_array(value.astype("f"), name) for name, value in constants.items()],
    )
    opset = helper.make_opsetid("", 13)
    onnx.save(helper.make_model(graph, opset_imports=[opset], ir_version=8), path)


def spec_of(folder, model, layout, count):
    ids = folder / f"first-{count}.txt"
    ids.write_text("".join(f"{number:05}\n" for number in range(count)))
    truth = {"format": "table", "columns": ["class", "x1", "y1", "x2", "y2"], "list": str(ids)}
    return {
        "truth": truth | {"path": str(folder / "truth"), "images": str(folder / "images")},
        "predictions": {"onnx": str(model), "names": NAMES}
        | ({"layout": layout} if layout else {}),
        "classes": ["target"],
        "ignore_classes": "rest",
        "min_score": 0.25,
        "gates": [{"max_misses": 10**9, "max_false_positives": 10**9}],
    }


def bare_loop(model, pictures):
    """The least that any script does: it neither pads, decodes boxes, checks nor caches."""
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    [image] = session.get_inputs()
    if image.shape[:2] != [1, 3] or not all(isinstance(side, int) for side in image.shape):
        raise jobs.BenchmarkError(f"The bare loop needs a fixed [1, 3, h, w], not {image.shape}.")
    for path in pictures:
        pixels = cv2.resize(cv2.imread(str(path)), image.shape[:1:-1])
        session.run(None, {image.name: pixels.transpose(2, 0, 1)[None].astype("f", order="C")})


def against_bare_loop(folder, model, layout, count, repeats):
    path = folder / jobs.SPEC
    path.write_text(jobs.spec_file(spec_of(folder, model, layout, count))[jobs.SPEC])
    spec = load_spec(path)
    images = Loader().images(spec, spec.predictions)

    def ours():
        with tempfile.TemporaryDirectory(dir=folder) as empty:
            host = ModelHost({}.__getitem__, str, Path(empty, "cache"), Path(empty, "run"))
            run_inference(spec.predictions, images, host)

    loops = (ours, lambda: bare_loop(model, images.picture))
    rounds = [[_seconds_of(loop) for loop in loops] for _ in range(repeats + 1)]
    detgate, bare = np.median(rounds[1:] or rounds, axis=0) / count * 1000
    return {
        "pictures": f"{count:,}",
        "detgate, empty cache": f"{detgate:.1f} ms a picture",
        "read, resize, `session.run`": f"{bare:.1f} ms a picture",
        "ratio": ratio(detgate / bare, at_most=1.1),
    }


def _seconds_of(loop):
    start = time.perf_counter()
    loop()
    return time.perf_counter() - start


def cached_rerun(folder, model, layout, count, repeats):
    job = jobs.pytest_run(spec_of(folder, model, layout, count))
    first, *reruns = (jobs.run(job, folder) for _ in range(1 + max(repeats, 1)))
    if any(rerun.values != first.values for rerun in reruns):
        raise jobs.BenchmarkError(f"A cached rerun did not count {first.values}.")
    rerun = sorted(reruns, key=lambda run: run.seconds)[len(reruns) // 2]
    return {
        "pictures": f"{count:,}",
        "first `pytest` run": seconds(first),
        "cached rerun": seconds(rerun),
        "faster by": ratio(first.seconds / rerun.seconds, at_least=20),
    }


def models(bench, model=None, layout=None):
    """``bench`` gives the seed, the scale and the number of timed rounds."""
    few, many = (max(1, round(count * bench.scale)) for count in (PICTURES_PER_LOOP, PICTURES))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_pictures(folder, many, bench.seed)
        if model is None:
            model, layout = folder / "synthetic.onnx", "yolov8"
            write_synthetic_model(model, bench.seed)
        setting = f"{model.name}, synthetic {WIDTH}x{HEIGHT} JPEGs"
        row = against_bare_loop(folder, model, layout, few, bench.repeats)
        yield table(f"Running an ONNX model ({setting})", [row])
        row = cached_rerun(folder, model, layout, many, bench.repeats)
        yield table(f"Rerunning from the cache ({setting})", [row])


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m benchmarks.models", description=__doc__)
    add = parser.add_argument
    add("--model", type=Path, help="a real ONNX detector; else a synthetic graph is built")
    add("--layout", help="its layout, unless its metadata settles that")
    add("--seed", type=int, default=0)
    add("--scale", type=float, default=1, help="multiplies the number of pictures")
    add("--repeats", type=int, default=3, help="timed rounds; with 0, the warm-up is timed")
    options = parser.parse_args(arguments)
    try:
        for text in models(options, options.model and options.model.resolve(), options.layout):
            print(text, flush=True)
    except (jobs.BenchmarkError, DetgateError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()

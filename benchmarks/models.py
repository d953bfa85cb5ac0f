"""Time the ONNX path against a bare loop and Ultralytics, and a cached rerun against the first."""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
import time
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from benchmarks import jobs
from benchmarks.tables import cost, ratio, seconds, table
from pytest_detgate.core.errors import DetgateError
from pytest_detgate.dataset import Loader
from pytest_detgate.inference import ModelHost, run_inference
from pytest_detgate.spec import load_spec

IMAGES = 5000
IMAGES_PER_LOOP = 120
IMAGES_PER_GATE = 500
SCORE_FLOOR, MIN_SCORE = 0.01, 0.25
TABLES = ("loop", "cache", "val", "predict")
WIDTH, HEIGHT = 640, 512
INPUT_SIDE = 416
LAYERS = [(32, 2), (64, 2), (128, 2), *[(128, 1)] * 4, (5, 1)]  # Channels and stride: 4 GFLOPs.
# Whatever its classes are called, the model's first is gated and the others are dropped.
NAMES = ["target", *(f"other{number}" for number in range(1, 2000))]


def write_images(folder, count, seed):
    """Synthetic JPEGs, no two alike, each with three letters on a mottled ground."""
    random = np.random.default_rng(seed)
    grain = random.integers(0, 24, (HEIGHT, WIDTH, 1), np.uint8)
    for name in ("images", "labels"):
        (folder / name).mkdir()
    for number in range(count):
        pixels = cv2.resize(random.integers(150, 230, (8, 8, 3), np.uint8), (WIDTH, HEIGHT)) + grain
        rows = []
        for x in random.integers(10, 130, 3) + np.array([0, 200, 400]):
            letter, y = random.choice(list("ABKMR")), int(random.integers(80, HEIGHT - 10))
            cv2.putText(pixels, letter, (int(x), y), cv2.FONT_HERSHEY_SIMPLEX, 2, (40, 20, 20), 4)
            (width, height), _ = cv2.getTextSize(letter, cv2.FONT_HERSHEY_SIMPLEX, 2, 4)
            box = np.array([x + width / 2, y - height / 2, width, height]) / ([WIDTH, HEIGHT] * 2)
            rows.append("0 {:.6f} {:.6f} {:.6f} {:.6f}\n".format(*box))
        cv2.imwrite(str(folder / f"images/{number:05}.jpg"), pixels)
        (folder / f"labels/{number:05}.txt").write_text("".join(rows))


def write_video(path, images):
    """H.264 that pans over one image for each second of its 25 frames."""
    import av

    path.parent.mkdir()
    with av.open(path, "w") as video:
        stream = video.add_stream("libx264", 25, {"preset": "veryfast"}, width=WIDTH, height=HEIGHT)
        for number in range(len(images)):
            pixels = np.roll(cv2.imread(str(images[number // 25])), 2 * (number % 25), axis=1)
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "bgr24")))
        video.mux(stream.encode())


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
    model = helper.make_model(graph, opset_imports=[opset], ir_version=8)
    metadata = {"task": "detect", "names": NAMES[:1], "imgsz": [INPUT_SIDE] * 2, "stride": 32}
    helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    onnx.save(model, path)


def spec_of(folder, model, layout, count):
    ids = folder / f"first-{count}.txt"
    ids.write_text("".join(f"{number:05}\n" for number in range(count)))
    truth = {"format": "yolo", "names": NAMES[:1], "list": str(ids)}
    return {
        "truth": truth | {"path": str(folder / "labels"), "images": str(folder / "images")},
        "predictions": {"onnx": str(model), "names": NAMES}
        | ({"layout": layout} if layout else {}),
        "classes": ["target"],
        "ignore_classes": "rest",
        "min_score": MIN_SCORE,
        "gates": [{"max_misses": 10**9, "max_false_positives": 10**9}],
    }


def bare_loop(model, images):
    """The least that any script does: it neither pads, decodes boxes, checks nor caches."""
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    [image] = session.get_inputs()
    if image.shape[:2] != [1, 3] or not all(isinstance(side, int) for side in image.shape):
        raise jobs.BenchmarkError(f"The bare loop needs a fixed [1, 3, h, w], not {image.shape}.")
    for path in images:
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

    loops = (ours, lambda: bare_loop(model, images.path))
    rounds = [[_seconds_of(loop) for loop in loops] for _ in range(repeats + 1)]
    detgate, bare = np.median(rounds[1:] or rounds, axis=0) / count * 1000
    return {
        "images": f"{count:,}",
        "detgate, empty cache": f"{detgate:.1f} ms an image",
        "read, resize, `session.run`": f"{bare:.1f} ms an image",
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
        "images": f"{count:,}",
        "first `pytest` run": seconds(first),
        "cached rerun": seconds(rerun),
        "faster by": ratio(first.seconds / rerun.seconds, at_least=20),
    }


def beside_val(folder, model, layout, count):
    """Both match the detections to the labels, and give the mean AP over ten IoUs."""
    spec = spec_of(folder, model, layout, count)
    spec["gates"] += [{"iou": "0.5:0.95", "min_ap": 0}]
    images, data = folder / f"val-{count}.txt", folder / f"val-{count}.yaml"
    images.write_text("\n".join(map(str, _first_images(folder, count))))
    data.write_text(json.dumps({"train": str(images), "val": str(images), "names": NAMES[:1]}))
    return spec, data


def beside_predict(folder, model, layout, count):
    """The gate also counts false alarms, while `predict` only detects."""
    video = folder / f"video-{count}" / "pan.mp4"
    write_video(video, _first_images(folder, count))
    truth = {"videos": str(video.parent), "absent": "background"}
    gates = [{"max_false_alarms_per_hour": 10**9}]
    return spec_of(folder, model, layout, count) | {"truth": truth, "gates": gates}, video


def _first_images(folder, count):
    return [folder / f"images/{number:05}.jpg" for number in range(count)]


def against_ultralytics(mode, folder, model, layout, count, repeats):
    """A tenth of the images is timed too, to tell the cost of an image from that of starting."""
    counts, runs = (max(1, count // 10), max(2, count)), {}
    for each in counts:
        spec, source = (beside_val if mode == "val" else beside_predict)(
            folder, model, layout, each
        )
        spec["gates"] += [{"max_detections": 10**9}]
        arguments = map(str, (mode, model, source, SCORE_FLOOR, MIN_SCORE))
        runs["detgate", each] = jobs.pytest_run(spec)
        runs["Ultralytics", each] = jobs.Job(("-m", "benchmarks.ultralytics_run", *arguments))
    results, (few, many) = jobs.in_turn(runs, repeats), counts
    ours, theirs = results["detgate", many], results["Ultralytics", many]
    if theirs.values["images"] != many:
        raise jobs.BenchmarkError(f"`{mode}` saw {theirs.values['images']} of {many} images.")
    our_rate, their_rate = (
        (results[tool, many].seconds - results[tool, few].seconds) / (many - few) * 1000
        for tool in ("detgate", "Ultralytics")
    )
    row = {
        "Ultralytics": f"`{mode}`",
        "images": f"{many:,}",
        "detections, ours and theirs": f"{ours.values['all::max_detections']:,} and "
        f"{theirs.values['detections']:,}",
        "whole gate": cost(ours),
        "their whole run": cost(theirs),
        "speed-up": ratio(theirs.seconds / ours.seconds, at_least=1.2),
    }
    if min(our_rate, their_rate) <= 0:  # With few images, the noise in starting can hide them.
        return row
    return row | {
        "each further image": f"{our_rate:.1f} ms against {their_rate:.1f} ms",
        "its speed-up": ratio(their_rate / our_rate, at_least=1.2),
    }


def models(bench, model=None, layout=None, tables=TABLES):
    """``bench`` gives the seed, the scale and the number of timed rounds."""
    few, some, many = (
        max(1, round(count * bench.scale)) for count in (IMAGES_PER_LOOP, IMAGES_PER_GATE, IMAGES)
    )
    modes = [mode for mode in ("val", "predict") if mode in tables]
    absent = [name for name in ("ultralytics", "av") if not find_spec(name)]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_images(folder, max(2, many if "cache" in tables else some), bench.seed)
        if model is None:
            write_synthetic_model(model := folder / "synthetic.onnx", bench.seed)
        setting = f"{model.name}, synthetic {WIDTH}x{HEIGHT} JPEGs"
        if "loop" in tables:
            row = against_bare_loop(folder, model, layout, few, bench.repeats)
            yield table(f"Running an ONNX model ({setting})", [row])
        if "cache" in tables:
            row = cached_rerun(folder, model, layout, many, bench.repeats)
            yield table(f"Rerunning from the cache ({setting})", [row])
        if modes and not absent:
            title = f"A whole gate beside Ultralytics {version('ultralytics')}"
            rows = (
                against_ultralytics(m, folder, model, layout, some, bench.repeats) for m in modes
            )
            yield table(f"{title} ({setting}, or H.264 made of them)", rows)
        elif modes:
            yield f"Not timed beside Ultralytics. That needs `pip install {' '.join(absent)}`.\n"


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m benchmarks.models", description=__doc__)
    add = parser.add_argument
    add("--model", type=Path, help="a real ONNX detector; else a synthetic graph is built")
    add("--layout", help="its layout, unless its metadata settles that")
    add("--tables", nargs="+", choices=TABLES, default=TABLES, help="the last two need Ultralytics")
    add("--seed", type=int, default=0)
    add("--scale", type=float, default=1, help="multiplies the number of images")
    add("--repeats", type=int, default=3, help="timed rounds; with 0, the warm-up is timed")
    options = parser.parse_args(arguments)
    try:
        model = options.model and options.model.resolve()
        for text in models(options, model, options.layout, options.tables):
            print(text, flush=True)
    except (jobs.BenchmarkError, DetgateError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()

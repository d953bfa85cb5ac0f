"""Steps that are timed inside a process, leaving out start-up and preparation.

Each is a generator. It prepares and yields, does the timed work and yields, and then yields the
values that it found. It imports only what it needs, so that the rest takes no memory.
"""

import ctypes
import json
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks import peers, plain_loop


def _totals(misses, false_positives):
    return {"all::max_misses": int(misses), "all::max_false_positives": int(false_positives)}


def _spec():
    return next(Path().glob("*.detgate.yaml"))


def _columns(path):
    import numpy as np

    with np.load(path) as columns:
        return dict(columns)


def match(truth, predictions, **criteria):
    from pytest_detgate import Boxes, match

    truths, detections = Boxes(**_columns(truth)), Boxes(**_columns(predictions))
    while True:
        yield
        matches = match(truths, detections, **criteria)
        totals = _totals(matches.misses, matches.false_positives)
        yield
        yield totals


def peer_evaluate(peer, truth, predictions):
    data = peers.load(peer, truth, predictions)
    while True:
        evaluation = peers.evaluator(peer, *data)
        yield
        evaluation.evaluate()
        yield
        yield _totals(*map(sum, peers.mistakes(peer, evaluation, *data)))


def ultrafast_arrays(truth, predictions, images, batch=512):
    """The peer's interface for training loops, which takes arrays, as `match` does.

    It is quicker in batches of a few hundred images than in one batch.
    """
    from ultrafast_pycocotools.metrics import DetectionMetrics

    targets, outputs = _by_image(truth, images), _by_image(predictions, images)
    while True:
        metrics = DetectionMetrics(iou_thrs=0.5, batch_results=False)
        yield
        for start in range(0, images, batch):
            metrics.update(outputs[start : start + batch], targets[start : start + batch])
        yield
        counts = metrics.compute()["micro"]
        yield _totals(counts["fn"], counts["fp"])


def _by_image(path, images):
    import numpy as np

    columns = _columns(path)
    starts = np.searchsorted(columns.pop("image"), np.arange(1, images))
    keys = [{"xyxy": "boxes", "class_id": "labels", "score": "scores"}[name] for name in columns]
    pieces = (np.split(column, starts) for column in columns.values())
    return [dict(zip(keys, image, strict=True)) for image in zip(*pieces, strict=True)]


def loop(file_format, truth, predictions):
    yield
    counts = getattr(plain_loop, file_format)(truth, predictions)
    yield
    yield _totals(*counts)


def _start_up():
    """The spec, with the modules that read its formats imported."""
    from pytest_detgate.spec import load_spec

    spec = load_spec(_spec())
    for source in (spec.truth, spec.predictions):
        source.file_format.module()
    return spec


def evaluate():
    from pytest_detgate import evaluate

    _start_up()
    yield
    result = evaluate(_spec())
    yield
    yield {gate.id.split("::", 1)[1]: gate.value for gate in result.gates}


def read(side):
    from pytest_detgate.dataset import Loader

    spec, loader = _start_up(), Loader()
    if side == "detections":
        loader.dataset(spec)
    with suppress(AttributeError):  # Or a small input fits in what glibc kept from the truth.
        ctypes.CDLL(None).malloc_trim(0)
    yield
    if side == "detections":
        boxes = loader.detections(spec, spec.predictions).boxes
    else:
        boxes = loader.dataset(spec).truths
    yield
    yield {"boxes": len(boxes), "hundredths": int((boxes.xyxy * 100).round().sum())}


def main(name, times, arguments):
    step = globals()[name](**json.loads(arguments))
    durations = []
    for _ in range(int(times)):
        next(step)
        with suppress(OSError):  # Linux can forget the peak that preparation reached.
            Path("/proc/self/clear_refs").write_text("5")
        resident = psutil.Process().memory_info().rss
        start = time.perf_counter()
        next(step)
        durations.append(time.perf_counter() - start)
        values = next(step)
    answer = {"seconds": min(durations), "resident": resident, "values": values}
    Path("answer.json").write_text(json.dumps(answer))


if __name__ == "__main__":
    main(*sys.argv[1:])

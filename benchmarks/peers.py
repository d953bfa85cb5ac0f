"""The other evaluators, at their fastest settings for one IoU threshold and every detection."""

from importlib import import_module
from importlib.util import find_spec

PEERS = {"ultrafast": "ultrafast_pycocotools", "hotcoco": "hotcoco"}
NO_CAP = 2**31 - 1


def installed():
    return [peer for peer, module in PEERS.items() if find_spec(module)]


def load(peer, truth, predictions):
    truths = import_module(PEERS[peer]).COCO(truth)
    return truths, truths.loadRes(predictions)


def evaluator(peer, truths, detections, for_ap=False, full=False):
    """`full` keeps COCO's ten thresholds and four ranges of area."""
    evaluation = import_module(PEERS[peer]).COCOeval(truths, detections, "bbox")
    params = evaluation.params
    if not full:
        params.iouThrs = [0.5]
        params.areaRng, params.areaRngLbl = [[0, 1e10]], ["all"]
    params.maxDets = [100 if for_ap else NO_CAP]
    if not for_ap:
        params.recThrs = [0.0]  # Counts need no curve.
    return evaluation


def mistakes(peer, evaluation, truths, detections):
    """Misses and false positives for each class, in order of id, after `evaluate()`."""
    if peer == "ultrafast":
        counts = evaluation.detection_metrics(0.5)["per_category"]
        return counts["fn"].tolist(), counts["fp"].tolist()
    # With no crowds and no score threshold, recall gives the counts without per-image records.
    evaluation.accumulate()
    labelled, detected = _boxes_per_class(truths), _boxes_per_class(detections)
    hits = (evaluation.eval["recall"].ravel() * labelled).round().astype(int)
    return (labelled - hits).tolist(), (detected - hits).tolist()


def _boxes_per_class(dataset):
    counts = {row["id"]: row["ann_count"] for row in dataset.stats()["per_category"]}
    return [counts[class_id] for class_id in sorted(counts)]


def average_precisions(evaluation):
    """One for each range of area."""
    evaluation.accumulate()
    by_area = evaluation.eval["precision"].swapaxes(0, 3)
    return [float(precision[precision >= 0].mean()) for precision in by_area]

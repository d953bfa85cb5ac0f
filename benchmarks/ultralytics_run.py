"""Run Ultralytics' `val` or `predict` on an ONNX file, offline, and write what it counted."""

import json
import os
import sys
from pathlib import Path


def _val(model, source, options):
    scores = []

    def keep_scores(validator):  # It clears them once it has its metrics.
        scores[:] = validator.metrics.stats["conf"]

    model.add_callback("on_val_batch_end", keep_scores)
    model.val(data=source, plots=False, **options)
    return scores


def _predict(model, source, options):
    return [result.boxes.conf for result in model.predict(source, stream=True, **options)]


def main(mode, path, source, score_floor, min_score):
    settings = Path("settings", "Ultralytics").resolve()
    settings.mkdir(parents=True)
    (settings / "Arial.ttf").touch()  # It would download this font, even when offline.
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=str(settings.parent))
    from ultralytics import YOLO

    options = {"conf": float(score_floor), "device": "cpu", "verbose": False}
    scores = {"val": _val, "predict": _predict}[mode](YOLO(path, task="detect"), source, options)
    detections = sum(int((each >= float(min_score)).sum()) for each in scores)
    values = {"images": len(scores), "detections": detections}
    Path("answer.json").write_text(json.dumps({"values": values}))


if __name__ == "__main__":
    main(*sys.argv[1:])

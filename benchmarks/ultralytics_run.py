"""Run Ultralytics' `val` or `predict` on an ONNX file, offline, and write what it counted."""

import json
import os
import sys
from pathlib import Path


def _val(model, source, options):
    """Gives the scores and the class ids in each image, as `_predict` does."""
    stats = {}

    def keep(validator):  # It clears its lists once it has its metrics.
        stats.update({key: list(validator.metrics.stats[key]) for key in ("conf", "pred_cls")})

    model.add_callback("on_val_batch_end", keep)
    model.val(data=source, plots=False, **options)
    return list(zip(stats["conf"], stats["pred_cls"], strict=True))


def _predict(model, source, options):
    results = model.predict(source, stream=True, **options)
    return [(result.boxes.conf, result.boxes.cls) for result in results]


def main(mode, path, source, score_floor, min_score):
    settings = Path("settings", "Ultralytics").resolve()
    settings.mkdir(parents=True)
    (settings / "Arial.ttf").touch()  # It would download this font, even when offline.
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=str(settings.parent))
    from ultralytics import YOLO

    options = {"conf": float(score_floor), "device": "cpu", "verbose": False}
    images = {"val": _val, "predict": _predict}[mode](YOLO(path, task="detect"), source, options)
    # The gate counts only the first class.
    detections = sum(int((scores[ids == 0] >= float(min_score)).sum()) for scores, ids in images)
    values = {"images": len(images), "detections": detections}
    Path("answer.json").write_text(json.dumps({"values": values}))


if __name__ == "__main__":
    main(*sys.argv[1:])

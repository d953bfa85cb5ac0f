"""The files of a scene or of footage, written when first asked for and kept under one folder."""

from __future__ import annotations

import hashlib
import json
from functools import cached_property
from pathlib import Path

import numpy as np

from benchmarks import footage, scenes, writers

_CODE = b"".join(Path(module.__file__).read_bytes() for module in (footage, scenes, writers))


def _folder_for(root, *recipe):
    return root / hashlib.sha256(repr(recipe).encode() + _CODE).hexdigest()[:12]


class Data:
    def __init__(self, root, shape, seed, model=0):
        self.shape, self._recipe = shape, (shape, seed, model)
        self._folder = _folder_for(root, *self._recipe)

    @cached_property
    def scene(self):
        return scenes.make_scene(*self._recipe)

    def source(self, side, file_format="coco"):
        """The spec's keys for the `truths` or `detections` in a format."""
        keys = self._folder / f"{side}-{file_format}.json"
        if not keys.exists():
            boxes = getattr(self.scene, side)
            written = writers.write(file_format, self.scene, boxes, keys.with_suffix(""))
            keys.write_text(json.dumps(written))
        return json.loads(keys.read_text())

    def sources(self, truth="coco", predictions="coco"):
        return {
            "truth": self.source("truths", truth),
            "predictions": self.source("detections", predictions),
        }

    def paths(self, *formats):
        return {key: source["path"] for key, source in self.sources(*formats).items()}

    def arrays(self):
        return {"truth": self._arrays("truths"), "predictions": self._arrays("detections")}

    def _arrays(self, side):
        path = self._folder / f"{side}.npz"
        if not path.exists():
            boxes = getattr(self.scene, side)
            names = ["xyxy", "image", "class_id"] + ["score"] * (boxes.score is not None)
            self._folder.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(".partial.npz")
            np.savez(partial, **{name: getattr(boxes, name) for name in names})
            partial.replace(path)
        return str(path)


def video_sources(root, shape, seed, model=0):
    """The spec's keys for some footage and one model's detections in it."""

    def source(write, *recipe):
        folder = _folder_for(root, *recipe)
        if not folder.exists():
            write(*recipe, partial := folder.with_suffix(".partial"))
            partial.replace(folder)
        return {"format": "mot", "path": str(folder)}

    return {
        "truth": source(footage.write_truths, shape, seed),
        "predictions": source(footage.write_detections, shape, seed, model),
    }

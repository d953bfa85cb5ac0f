"""The stored baseline: the released model's detections, in a file that is meant for git.

Every run asks whether that file exists, so this module does not import the code that reads it.
"""

from __future__ import annotations

from pathlib import Path

from pytest_detgate.spec.root import Spec


def stored_path(spec: Spec) -> Path:
    return spec.path.with_name(spec.path.stem.removesuffix(".detgate") + ".detgate.baseline.json")

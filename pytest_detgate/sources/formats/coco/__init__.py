"""COCO JSON."""

from pytest_detgate.sources.formats.coco.reader import read_coco

__all__ = ["read_coco"]

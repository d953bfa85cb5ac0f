"""From files or a model to truths and detections on one validation set."""

from pytest_detgate.sources.loader import Loader

__all__ = ["Loader"]

"""The stored baseline: the released model's detections, in a file that is meant for git."""

from pytest_detgate.sources.stored.layout import stored_path
from pytest_detgate.sources.stored.read import Stored, read_stored
from pytest_detgate.sources.stored.write import write_stored

__all__ = ["Stored", "read_stored", "stored_path", "write_stored"]

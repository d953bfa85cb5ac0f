"""Line-based files: any table, and the ground that the presets stand on."""

from pytest_detgate.sources.formats.table.reader import read_table

__all__ = ["read_table"]

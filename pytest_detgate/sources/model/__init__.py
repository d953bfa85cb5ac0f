"""Detections from running a model, in place of reading its exported files."""

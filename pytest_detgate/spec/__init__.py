"""The YAML spec: its schema, and loading it with the line of every key."""

from pytest_detgate.spec.load import load_spec
from pytest_detgate.spec.root import Spec

__all__ = ["Spec", "load_spec"]

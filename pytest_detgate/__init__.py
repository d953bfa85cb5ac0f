"""This package gives release gates for object detectors. PYTEST_DONT_REWRITE"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_detgate.api import evaluate
    from pytest_detgate.core.boxes import Boxes
    from pytest_detgate.core.errors import DataError, DetgateError, SpecError
    from pytest_detgate.matching import Matches, match
    from pytest_detgate.result import GateResult, SpecResult

__all__ = [
    "Boxes",
    "DataError",
    "DetgateError",
    "GateResult",
    "Matches",
    "SpecError",
    "SpecResult",
    "evaluate",
    "match",
]

# Every pytest run imports this package, so the API is loaded on first use.
_MODULE_OF = {
    "Boxes": "core.boxes",
    "DataError": "core.errors",
    "DetgateError": "core.errors",
    "GateResult": "result",
    "Matches": "matching",
    "SpecError": "core.errors",
    "SpecResult": "result",
    "evaluate": "api",
    "match": "matching",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)

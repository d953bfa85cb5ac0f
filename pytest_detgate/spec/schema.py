"""Makes the JSON Schema of a spec, which editors use to complete and check its keys.

Each section is declared again with the types that users write, such as text for a path. msgspec
makes the schema of those.
"""

from __future__ import annotations

import ast
import inspect
from functools import cache, reduce
from itertools import pairwise
from operator import or_
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec
from msgspec import Meta

from pytest_detgate.spec.gates import LIMIT_KEYS, Gate
from pytest_detgate.spec.root import Spec
from pytest_detgate.spec.section import LIST_OR_ONE, Section, Written

_LIMIT = {"type": ["number", "string"], "minimum": 0, "pattern": r"^[0-9.eE+-]+ *(%|ms|s|min|h)?$"}


def json_schema() -> dict[str, Any]:
    """Gives the schema of a whole spec."""
    sections = msgspec.json.schema(_as_written(Spec))["$defs"]
    sections[Gate.__name__]["properties"] |= _limits()
    spec = sections.pop(Spec.__name__)
    # These two keys are applied before a spec is read, so they are not fields of it.
    spec["properties"] |= {
        "extends": {"type": "string", "description": "Another spec, whose keys this one inherits."},
        "candidates": {
            "type": "object",
            "additionalProperties": {"$ref": "#/$defs/BaselineSource"},
            "description": "Several models to test, by name. It replaces `predictions`.",
        },
    }
    needs = [[model, "truth", "gates"] for model in ("predictions", "candidates")] + [["extends"]]
    spec["anyOf"] = [{"required": keys} for keys in needs]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **spec, "$defs": sections}


def _limits() -> dict[str, Any]:
    limits = {}
    for name, key in LIMIT_KEYS.items():
        if not (key.change and key.is_on_good_side):
            what = f"{key.change} in {key.metric.label}" if key.change else key.metric.label
            most = "highest" if key.bound == "max" else "lowest"
            limits[name] = _LIMIT | {"description": f"The {most} allowed value of: {what}."}
    return limits


def _as_written(kind: Any) -> Any:
    """Gives the type that an editor finds in the YAML for a value of this type."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        for step in parts[1:]:
            if isinstance(step, Written) and step.form:
                return _as_written(step.form)
        written = _as_written(parts[0])
        bounds = [step for step in parts[1:] if isinstance(step, Meta)]
        bounded: Any = Annotated[(written, *bounds)] if bounds else written
        return get_args(written)[0] | bounded if LIST_OR_ONE in parts else bounded
    if origin in (Union, UnionType):
        return reduce(or_, map(_as_written, parts))
    if origin is dict:
        choices = get_args(parts[0]) if get_origin(parts[0]) is Literal else ()
        keys = Meta(extra_json_schema={"propertyNames": {"enum": list(choices)}} if choices else {})
        return Annotated[origin[str, _as_written(parts[1])], keys]
    if origin in (tuple, list):
        return origin[tuple(map(_as_written, parts))]
    if inspect.isclass(kind) and issubclass(kind, Section):
        return _section_as_written(kind)
    return str if kind is Path else kind


@cache
def _section_as_written(section: type[Section]) -> type:
    descriptions = _docstrings_of_fields(section)
    fields = []
    for own in msgspec.structs.fields(section):
        kind: Any = Annotated[_as_written(own.type), Meta(description=descriptions[own.name])]
        # The schema would give a default such as (1, 1) in a form that users do not write.
        is_plain = isinstance(own.default, str | int | float)
        default = own.default if is_plain else msgspec.UNSET
        fields.append((own.name, kind, msgspec.field(default=default, name=own.encode_name)))
    namespace = {"__doc__": section.__doc__}
    return msgspec.defstruct(
        section.__name__, fields, namespace=namespace, forbid_unknown_fields=True
    )


def _docstrings_of_fields(section: type[Section]) -> dict[str, str]:
    docstrings = {}
    for base in section.__mro__[: section.__mro__.index(Section)]:
        definition: Any = ast.parse(inspect.getsource(base)).body[0]
        for statement, after in pairwise(definition.body):
            match statement, after:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    docstrings[name] = " ".join(text.split())
    return docstrings

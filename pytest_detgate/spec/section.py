"""What every part of the spec shares: closed keys, known lines, and the common value types."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    GetJsonSchemaHandler,
    ModelWrapValidatorHandler,
    PrivateAttr,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)

from pytest_detgate.core.errors import DataError, FileError, Place
from pytest_detgate.core.wording import did_you_mean, listing, printable
from pytest_detgate.core.yaml import YamlMap

T = TypeVar("T")

ALL = "all"
EACH = "each"
REASON_PLACEHOLDER = "YOUR REASON"


class KeyMistakes(ValueError):
    """A section's validator raises this, with each message under the key that it is about."""

    def __init__(self, by_key: Mapping[str, object] | Mapping[Place, object]) -> None:
        self.by_key = by_key


class _UnknownKey(NamedTuple):
    """A message that is worded only if it is shown, since finding the nearest key is slow."""

    section: type[Section]
    key: str

    def __str__(self) -> str:
        return f"unknown key `{printable(self.key)}`.{self.section.advice_on(self.key)}"


class Section(BaseModel):
    """A mapping in the spec. It refuses unknown keys, and knows the line of each key."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    _written: YamlMap = PrivateAttr()

    def at(self, key: str | None = None) -> Place:
        """Gives the file and line of a key, or else of this section."""
        return self._written.place_of(key)

    def states(self, key: str) -> bool:
        return key in self._written

    @classmethod
    def valid_keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def advice_on(cls, unknown_key: str) -> str:
        keys = cls.valid_keys()
        return did_you_mean(unknown_key, keys) or f" The keys here are {listing(keys, most=24)}."

    def _check(self) -> None:
        """Checks the rules that span several keys. Raises KeyMistakes."""

    @model_validator(mode="wrap")
    @classmethod
    def _read(cls, written: Any, validate: ModelWrapValidatorHandler[Any]) -> Any:
        if not isinstance(written, dict):
            raise ValueError(f"takes keys and values, such as {listing(cls.valid_keys(), 3)}.")
        known = set(cls.valid_keys())
        mistakes = {
            key: f"`{printable(key)}` is empty. Give it a value, or remove the line."
            if key in known
            else _UnknownKey(cls, key)
            for key, value in written.items()
            if key not in known or value is None
        }
        if mistakes:
            raise KeyMistakes(mistakes)
        section = validate(written)
        if not isinstance(written, YamlMap):  # A default or a preset, with no lines of its own.
            section._written = YamlMap(Place(""))
            section._written.update(written)
        else:
            section._written = written
        section._check()
        return section


class InheritedText(str):
    """A text from a file that a spec extends. As a path, it starts from that file's folder."""

    folder: Path


def expanded_path(text: Any, folder: Path) -> Path:
    """Makes a path absolute, with ``~`` and ``${VAR}`` expanded. Raises ValueError."""
    if isinstance(text, Path):
        return text
    if not isinstance(text, str) or not text or "\0" in text:
        raise ValueError("must be a path.")

    def variable(found: re.Match[str]) -> str:
        if not os.environ.get(found[1]):
            raise ValueError(f"uses the environment variable {found[1]!r}, which is not set.")
        return os.environ[found[1]]

    # A spec written on Windows has to work in CI too.
    expanded = os.path.expanduser(re.sub(r"\$\{([^}]*)\}", variable, text.replace("\\", "/")))
    return Path(text.folder if isinstance(text, InheritedText) else folder, expanded)


def _expand_path(text: Any, info: ValidationInfo) -> Path:
    return expanded_path(text, (info.context or {})["folder"])


def one_spelling(label: str) -> str:
    """Gives one spelling for labels that look the same, such as those with a decomposed accent."""
    return unicodedata.normalize("NFC", label).replace("\xa0", " ")


def _not_reserved(name: str) -> str:
    if name in (ALL, EACH):
        raise ValueError("is a word that gates use for scopes. Choose another name.")
    return name


def _shape(value: Any) -> str:
    return "<map>" if isinstance(value, dict) else "<list>" if isinstance(value, list) else "<one>"


def by_shape(expected: str) -> Discriminator:
    """Picks the member of a union tagged <one>, <list> or <map>, so an error is told once."""
    return Discriminator(
        _shape, custom_error_type="shape", custom_error_message=f"must be {expected}"
    )


class _AlsoOne:
    """Tells editors that a list may be written as its only entry."""

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> Any:
        many = handler(schema)
        return {"anyOf": [many["items"], many]}


OneOrMore = Annotated[
    tuple[T, ...],
    Field(min_length=1),
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    _AlsoOne(),
]
# An editor's YAML parser reads a name such as 7 or `true` as a number or a boolean.
Name = Annotated[
    str, Field(min_length=1), WithJsonSchema({"type": ["string", "number", "boolean"]})
]
ClassName = Annotated[Name, AfterValidator(one_spelling)]
ScopeName = Annotated[Name, AfterValidator(_not_reserved)]
SpecPath = Annotated[Path, BeforeValidator(_expand_path), WithJsonSchema({"type": "string"})]
"""A path may hold a glob."""
Positive = Annotated[float, Field(gt=0)]
Threshold = Annotated[float, Field(gt=0, le=1)]


@contextmanager
def blamed_on(section: Section, key: str) -> Iterator[None]:
    """Starts an error about a whole file or folder with the line of the spec that names it."""
    try:
        yield
    except DataError as error:
        if isinstance(error, FileError) and error.parts[0].line:
            raise
        raise DataError(f"{section.at(key)}: {error}") from None


def is_a_reason(text: str) -> bool:
    """Says whether a text is more than a word that switches something on or off."""
    switches = "", "true", "false", "yes", "no", "on", "off", "null", "~"
    return text != REASON_PLACEHOLDER and text.strip().casefold() not in switches

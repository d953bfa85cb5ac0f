"""The base class of the spec's sections, and the types of value that they share.

A section is a Struct with one field for each key. A field's annotation tells ``reading`` how to
read the key, and its docstring is the key's description in the JSON Schema. In ``Annotated``:

- a ``Written`` converts the YAML before it is read as the type;
- a ``Meta`` sets bounds on the value;
- a function checks the value and returns it, or raises ValueError.

Modules with sections do not postpone their annotations, since parsing those again is slow.
"""

import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeVar

from msgspec import Meta, Struct

from pytest_detgate.core.errors import DataError, FileError, Place
from pytest_detgate.core.wording import did_you_mean, listing
from pytest_detgate.core.yaml import YamlMap

T = TypeVar("T")

ALL = "all"
EACH = "each"
REASON_PLACEHOLDER = "YOUR REASON"


class KeyMistakes(ValueError):
    """A check raises this, with each message under the key or the place that it is about."""

    def __init__(self, by_key: Mapping[str, object] | Mapping[Place, object]) -> None:
        self.by_key = by_key


class Section(Struct, frozen=True, dict=True):
    """A mapping in the spec. It knows which keys the user wrote, and the line of each."""

    # Not a field. ``reading`` gives each section its own, unless the section is a default.
    written = YamlMap(Place(""))

    def at(self, key: str | None = None) -> Place:
        """Gives the file and line of a key, or else of this section."""
        return self.written.place_of(key)

    def states(self, key: str) -> bool:
        return key in self.written

    @property
    def stated(self) -> set[str]:
        return set(self.written)

    @classmethod
    def valid_keys(cls) -> list[str]:
        return list(cls.__struct_encode_fields__)

    @classmethod
    def advice_on(cls, unknown_key: str) -> str:
        keys = cls.valid_keys()
        return did_you_mean(unknown_key, keys) or f" The keys here are {listing(keys, most=24)}."

    def check(self) -> None:
        """Checks the rules that span several keys. Raises KeyMistakes or another ValueError."""


class Written(Struct, frozen=True):
    """Says that users write a value in another form than its type."""

    form: Any = None
    """This is the type that the JSON Schema gives to editors, if it differs."""
    convert: Callable[[Any], Any] = lambda written: written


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


def one_spelling(label: str) -> str:
    """Gives one spelling for labels that look the same, such as those with a decomposed accent."""
    return unicodedata.normalize("NFC", label).replace("\xa0", " ")


def _not_reserved(name: str) -> str:
    if name in (ALL, EACH):
        raise ValueError("is a reserved word in gates. Choose another name.")
    return name


NOT_EMPTY = Meta(min_length=1)
LIST_OR_ONE = Written(convert=lambda written: written if isinstance(written, list) else [written])

OneOrMore = Annotated[tuple[T, ...], NOT_EMPTY, LIST_OR_ONE]
# An editor's YAML parser reads a name such as 7 or `true` as a number or a boolean.
Name = Annotated[str, NOT_EMPTY, Written(str | float | bool)]
ClassName = Annotated[Name, one_spelling]
ScopeName = Annotated[Name, _not_reserved]
Positive = Annotated[float, Meta(gt=0)]
NotNegative = Annotated[float, Meta(ge=0)]
PositiveInt = Annotated[int, Meta(ge=1)]
Threshold = Annotated[float, Meta(gt=0, le=1)]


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

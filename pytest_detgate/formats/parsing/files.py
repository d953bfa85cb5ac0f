"""Finds the files at a path, which may be a file, a folder or a glob."""

from __future__ import annotations

import glob
import os
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import filterfalse, groupby, islice
from pathlib import Path

from msgspec import Struct

from pytest_detgate.core.errors import DataError, FileError, Place, unreadable
from pytest_detgate.core.image_ids import has_extension
from pytest_detgate.core.wording import as_unicode, listing
from pytest_detgate.formats.parsing.text import not_a_file

# Hidden files, and what desktops and labelling tools leave among the data.
_CLUTTER = re.compile(
    r"/((?:\.|~\$|__MACOSX)[^/]*|(?i:thumbs\.db|desktop\.ini|icon\r|classes\.txt))(?=/)"
)

_Found = tuple[str, str, list[str], bool]
"""A folder, its path below the root, some files, and whether the spec named their extension."""


class SourceFiles(Struct, frozen=True):
    """The files of one source, in the order in which they are read."""

    paths: Sequence[str]
    ids: Sequence[str]
    """Each file has an id, which is its path below the source's root without the extension."""
    skipped: Mapping[str, str] = {}
    """These files have another extension. Each path maps to the id that it would have."""


def find_files(
    paths: Sequence[Path], suffixes: Collection[str], needed: bool = True, deep: bool = True
) -> SourceFiles:
    """Finds the files that have one of the extensions. It searches subfolders if ``deep`` is set.

    It raises DataError for a missing path and, if ``needed`` is set, for one with only other files.
    """
    found: list[str] = []
    ids: list[str] = []
    skipped: dict[str, str] = {}
    for path in paths:
        before = len(found)
        others: dict[str, str] = {}
        for folder, prefix, names, is_named in islice(_candidates(path), None if deep else 1):
            for names_of_a_kind, suffix in _by_suffix(names, may_lack_one="" in suffixes):
                its_paths = [folder + name for name in names_of_a_kind]
                its_ids = [prefix + name[: -len(suffix) or None] for name in names_of_a_kind]
                if is_named or suffix.lower() in suffixes:
                    found += its_paths
                    ids += its_ids
                else:
                    others.update(zip(its_paths, its_ids, strict=True))
        refuse_broken_links(others)
        if needed and others and len(found) == before:
            names = list(map(os.path.basename, others))
            kinds = " or ".join(sorted(filter(None, suffixes))[:6])
            raise DataError(
                f"{Place(path)}: holds no {kinds} file, only {listing(names, 3)}. "
                "Check the path and the `format`."
            )
        skipped.update(others)
    if len(paths) > 1 or not os.path.exists(paths[0]):  # Shards may overlap.
        once = dict(zip(found, ids, strict=True))
        found, ids = list(once), list(once.values())
    if not "".join(ids).isascii():
        ids = [unicodedata.normalize("NFC", as_unicode(stem)) for stem in ids]
    return SourceFiles(found, ids, skipped)


def refuse_broken_links(paths: Iterable[str | Path]) -> None:
    """Refuses a link that leads nowhere and may be a folder, since all its files would be lost."""
    for path in map(str, paths):
        if not has_extension(path) and os.path.islink(path) and not os.path.exists(path):
            what = f"is a link to {Place(os.readlink(path))}, which does not exist"
            raise FileError(Place(path), what, "Mount its disk, or remove the link.")


def walk(root: str | Path, skip: Collection[str] = ()) -> Iterator[Path]:
    """Gives every regular file under a folder, in a fixed order, and follows links.

    It leaves out the files and folders whose names are in ``skip``. It raises DataError for a
    folder that cannot be read.
    """
    for folder, names in _folders(str(root), lambda names: sorted(set(names).difference(skip))):
        yield from filter(os.path.isfile, (Path(folder, name) for name in names))


def shared_file(ours: Sequence[str | Path], theirs: Sequence[str | Path]) -> str | None:
    """Gives a file that two sources both read, even if they reach it through different links."""
    if len(ours) + len(theirs) > 100 and _real_folders(ours).isdisjoint(_real_folders(theirs)):
        return None
    shared = set(map(os.path.realpath, theirs))
    return next((str(path) for path in ours if os.path.realpath(path) in shared), None)


def _real_folders(paths: Sequence[str | Path]) -> set[str]:
    """Gives the folders of the files, and that of the first file's target in case all are links."""
    folders = {str(path).rpartition(os.sep)[0] for path in paths}
    targets = (os.path.dirname(os.path.realpath(path)) for path in paths[:1])
    return {*map(os.path.realpath, folders), *targets}


def _candidates(path: Path) -> Iterator[_Found]:
    """Gives the files of every extension at a file, folder or glob, one folder at a time."""
    if os.path.isdir(path):
        yield from _data_under(str(path), "")
    elif os.path.isfile(path):
        yield os.path.join(path.parent, ""), "", [path.name], True
    elif os.path.exists(path):
        raise not_a_file(path)
    else:
        root = next(folder for folder in path.parents if os.path.isdir(folder))
        pattern = path.relative_to(root).as_posix()
        names_a_kind = bool(path.suffix) and not glob.has_magic(path.suffix)
        any_case = pattern
        if names_a_kind and glob.has_magic(pattern):
            letters = (f"[{c.lower()}{c.upper()}]" if c.isalpha() else c for c in path.suffix)
            any_case = pattern.removesuffix(path.suffix) + "".join(letters)
        for folders in Path(pattern).parents[:-1]:  # A glob passes over a broken link.
            above = glob.glob(str(folders), root_dir=root, recursive=True)
            refuse_broken_links(os.path.join(root, name) for name in above)
        matches = glob.glob(any_case, root_dir=root, recursive=True)
        if not matches:
            verb = "matches no file" if glob.has_magic(pattern) else "does not exist"
            nearby = listing(sorted(glob.glob("*", root_dir=root)), 6)
            raise DataError(f"{Place(path)}: {verb}. The nearest folder has: {nearby}.")
        for match in sorted(match.replace(os.sep, "/").rstrip("/") for match in matches):
            file, name = os.path.normpath(os.path.join(root, match)), match.rpartition("/")[2]
            if os.path.isdir(file):
                yield from _data_under(file, f"{match}/")
            elif _only_data([name]):
                yield file.removesuffix(name), match.removesuffix(name), [name], names_a_kind


def _data_under(root: str, prefix: str) -> Iterator[_Found]:
    """Gives the files under a folder, without clutter. ``prefix`` starts each of their ids."""
    for folder, names in _folders(root, _only_data):
        below = folder.removeprefix(os.path.join(root, "")).replace(os.sep, "/")
        yield folder, prefix + below, names, False


def _folders(
    root: str, choose: Callable[[list[str]], list[str]]
) -> Iterator[tuple[str, list[str]]]:
    """Gives each folder once, with the names in it that ``choose`` keeps, so a link cannot loop."""

    def refuse(error: OSError) -> None:
        raise unreadable(error.filename, error)

    visited = set()
    for folder, subfolders, files in os.walk(root, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            subfolders.clear()
        else:
            visited.add(real)
            subfolders[:] = choose(subfolders)
            yield os.path.join(folder, ""), choose(files)


def _only_data(names: list[str]) -> list[str]:
    """Sorts the names, and leaves out hidden files and other clutter."""
    clutter = set(_CLUTTER.findall("/".join(["", *names, ""])))
    return sorted(filterfalse(clutter.__contains__, names) if clutter else names)


def _by_suffix(names: list[str], may_lack_one: bool) -> Iterator[tuple[list[str], str]]:
    """Groups neighbouring names by their extension. Most folders give a single group."""

    def suffix_of(name: str) -> str:
        stem, _, suffix = name.rpartition(".")
        return f".{suffix}" if stem and (not may_lack_one or _is_extension(suffix)) else ""

    usual = suffix_of(names[0]) if names else ""
    if usual and "/".join([*names, ""]).count(f"{usual}/") == len(names):
        yield names, usual
    else:
        yield from ((list(run), suffix) for suffix, run in groupby(names, suffix_of))


def _is_extension(text: str) -> bool:
    """Tells an extension from the last part of a name, as in ``No.1`` or ``St.Bernard``."""
    is_word = text.isascii() and text[:1].isalpha()
    return is_word and (text.islower() or text.isupper() or text == "Txt")

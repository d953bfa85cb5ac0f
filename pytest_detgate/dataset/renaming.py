"""Applies a source's ``rename``, and finds one that would join two sets of names."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.core.frames import FrameIds, Video
from pytest_detgate.core.image_ids import (
    ImageIndex,
    Rename,
    are_two_splits,
    image_id,
    url_decoded,
)
from pytest_detgate.core.wording import printable, quoted
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.frames import with_videos
from pytest_detgate.spec.sources import Source, TruthSource

ROBOFLOW_SUFFIX = re.compile(r"(?:_([A-Za-z]{3,4}))?\.rf\.\w+$")
LABEL_STUDIO_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")

_RESPELLINGS = ((r"(?<!\d)0+(?=\d)", ""), (" ", "_"))
_BETWEEN_WORDS = re.compile(r"(?<=[\W_])|(?=[\W_])|(?<=\d)(?=\D)|(?<=\D)(?=\d)")
_MOST_CUTS = 8
_MOST_NAMES = 1_000_000
_NAMES_TRIED = 200

_Rules = tuple[tuple[str, str], ...]


def renamed(parsed: ParsedSource, source: Source) -> ParsedSource:
    """Gives a parsed source with its new names. It raises DataError if two become one."""
    if not (rename := source.renaming):
        return parsed
    ids, place = parsed.images, source.at("rename")
    parsed = replace(
        parsed,
        bare_names={rename(name): at for name, at in parsed.bare_names.items()},
        skipped={path: rename(name) for path, name in parsed.skipped.items()},
    )
    if parsed.video_files is not None:
        files = {_video_name(rename, name): path for name, path in parsed.video_files.items()}
        parsed = replace(parsed, video_files=files)
    if not isinstance(ids, FrameIds):
        return replace(parsed, images=_kept_apart(ids, map(rename, ids), place, "image"))
    videos = [_renamed_video(rename, video) for video in ids.videos]
    _kept_apart([own.name for own in ids.videos], (own.name for own in videos), place, "video")
    added = _kept_apart(ids.added, map(rename, ids.added), place, "image")
    ids = FrameIds(videos, added, frozenset(map(rename, ids.stills)))
    parsed = replace(parsed, images=ids)
    return with_videos(parsed, ids.videos) if isinstance(source, TruthSource) else parsed


def renamed_pictures(
    pictures: Mapping[str, str], rename: Rename, place: Place, labelled: Sequence[str]
) -> Mapping[str, str]:
    """Gives each picture's path by its new id. One of the ``labelled`` ids is already new."""
    if not rename:
        return pictures
    found = ImageIndex(labelled).find_all(list(pictures)).tolist()
    new = (name if at >= 0 else rename(name) for name, at in zip(pictures, found, strict=True))
    ids = _kept_apart(list(pictures), new, place, "picture")
    return dict(zip(ids, pictures.values(), strict=True))


def _video_name(rename: Rename, name: str) -> str:
    """Renames a video. A rule may be written for its name, or for the start of its frames' ids."""
    return name and (new if (new := rename(name)) != name else rename(f"{name}/").rstrip("/"))


def _renamed_video(rename: Rename, video: Video) -> Video:
    prefix = _video_name(rename, video.folder) + video.prefix.removeprefix(video.folder)
    return replace(video, name=_video_name(rename, video.name), prefix=prefix)


def _kept_apart(old: Sequence[str], new: Iterable[str], place: Place, kind: str) -> list[str]:
    """Gives the new names, and refuses them if one is empty or two different ones are now equal."""
    names, first = list(new), dict[str, str]()
    for before, after in zip(old, names, strict=True):
        if before and not after.rpartition("/")[2]:
            raise DataError(f"{place}: `rename` leaves no name for the {kind} {quoted(before)}.")
        other = first.setdefault(image_id(after), before)
        if other != before and image_id(other) != image_id(before):
            raise DataError(
                f"{place}: `rename` gives the {kind}s {quoted(other)} and {quoted(before)} one "
                f"name, {quoted(image_id(after))}. Keep the part that tells them apart. If they "
                "are copies of one, remove all but one."
            )
    return names


def rename_advice(
    truth: Sequence[str],
    names: Sequence[str],
    role: str = "this source",
    sources: tuple[Source, Source] | None = None,
    one_sided: bool = False,
) -> str | None:
    """Offers the ``rename`` that would join names to the truth's, if there is a plain one.

    ``role`` is the source of the names as a message calls it. The offer keeps the rules that
    ``sources`` already state. With ``one_sided``, only one side's names may have to change.
    """
    if len(truth) > _MOST_NAMES or not (found := _plain_renames(list(truth), names, one_sided)):
        return None
    rules: dict[str, dict[str, str]] = {}
    for key, new, source in zip(("`truth`", role), found, sources or (None, None), strict=True):
        if new:
            rules.setdefault(key, dict((source and source.rename) or {})).update(new)
    offers = " and ".join(f"`rename: {_as_yaml(own)}` on {key}" for key, own in rules.items())
    return f"If they differ only in name, state {offers}."


def _as_yaml(rules: Mapping[str, str]) -> str:
    def text(plain: str) -> str:
        return "'{}'".format(printable(plain).replace("'", "''"))

    return f"{{{', '.join(f'{text(old)}: {text(new)}' for old, new in rules.items())}}}"


def _plain_renames(
    ours: list[str], theirs: Sequence[str], one_sided: bool
) -> tuple[_Rules, _Rules] | None:
    """Gives the shortest rules for each side that join most of the fewer names that do not join."""
    found = ImageIndex(ours).find_all(theirs)
    spare = [ours[at] for at in np.setdiff1d(np.arange(len(ours)), found).tolist()]
    lost = [theirs[at] for at in np.flatnonzero(found < 0).tolist()]
    if not spare or not lost:
        return None
    fewest = min(len(spare), len(lost), _NAMES_TRIED) / 2
    is_ours_small = len(spare) < len(lost)
    few, many = (spare, lost) if is_ours_small else (lost, spare)
    tried, best = list(_candidates(few, many, _NAMES_TRIED)), None
    for big_rules, big_cuts, big_stems in _candidates(many, few):
        for small_rules, small_cuts, small_stems in tried:
            if (one_sided and big_rules and small_rules) or are_two_splits(
                *re.findall(r"[^\W\d_]+", f"{big_cuts} {small_cuts}")
            ):
                continue
            shortness = -len(big_rules + small_rules), -len(big_cuts + small_cuts)
            rank = len(small_stems & big_stems), shortness
            if rank[0] > fewest and (best is None or rank > best[0]):
                best = rank, (small_rules, big_rules) if is_ours_small else (big_rules, small_rules)
    if best is None:
        return None
    new_ours, new_theirs = (
        list(map(Rename(rules), names))
        for rules, names in zip(best[1], (ours, theirs), strict=True)
    )
    merges = any(
        len(set(map(image_id, new))) < len(set(map(image_id, old)))
        for old, new in ((ours, new_ours), (theirs, new_theirs))
    )
    joins = ImageIndex(new_ours).find_all(new_theirs) >= 0
    return best[1] if not merges and joins[found >= 0].all() and joins[found < 0].any() else None


def _candidates(
    names: Sequence[str], others: Sequence[str], most: int | None = None
) -> Iterator[tuple[_Rules, str, set[str]]]:
    """Gives each plain way to shorten some names: its rules, the text that all of the names lose,
    and what is left of the first ``most``.
    """
    stems, theirs = _stems(names), _stems(others)
    start = "(?<![^/])" if any("/" in name or "\\" in name for name in names) else "^"
    of_tools = tuple(_rules_of_tools(stems, start))
    tried: list[list[str]] = []
    for rules in ((), of_tools, *((*of_tools, rule) for rule in _RESPELLINGS)):
        if (bare := list(map(Rename(rules), stems)) if rules else stems) in tried:
            continue
        tried.append(bare)
        suffixes = _common_starts(*([stem[::-1] for stem in side] for side in (bare, theirs)))
        for prefix, suffix in product(_common_starts(bare, theirs), (s[::-1] for s in suffixes)):
            cuts = prefix and start + re.escape(prefix), suffix and f"{re.escape(suffix)}$"
            left = {
                url_decoded(stem[len(prefix) : len(stem) - len(suffix)]) for stem in bare[:most]
            }
            yield (*rules, *((cut, "") for cut in cuts if cut)), f"{prefix} {suffix}", left - {""}


def _stems(names: Sequence[str]) -> list[str]:
    return [image_id(name).rpartition("/")[2] for name in names]


def _rules_of_tools(stems: Sequence[str], start: str) -> Iterator[tuple[str, str]]:
    """Gives a rule for each mark that Roboflow or Label Studio has put on some of the names."""
    if kinds := {found[1] or "" for found in map(ROBOFLOW_SUFFIX.search, stems) if found}:
        extension = f"_{min(kinds)}" if len(kinds) == 1 else f"_({'|'.join(sorted(kinds - {''}))})"
        if "" in kinds:
            extension = f"({extension})?" if len(kinds) > 1 else ""
        yield rf"{extension}\.rf\.\w+$", ""
    for mark in sorted({found[1] for found in map(LABEL_STUDIO_PREFIX.search, stems) if found}):
        yield f"{start}[0-9a-f]{{8}}{mark}", ""


def _common_starts(stems: list[str], others: list[str]) -> list[str]:
    """Gives the texts that start every stem and may have been added: some whole words, all that
    they share, or all but what the others share too.
    """
    common, theirs = map(os.path.commonprefix, (stems, others))
    ends = [found.start() for found in _BETWEEN_WORDS.finditer(stems[0], 0, len(common) + 1)]
    words = [common[:end] for end in ends[:_MOST_CUTS]]
    unshared = common.removesuffix(theirs)
    return list(dict.fromkeys(["", *words, common, unshared]))

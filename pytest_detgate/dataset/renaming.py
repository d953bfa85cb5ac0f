"""Applies a source's ``rename`` to its images, videos and image files."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.core.frames import FrameIds, Video
from pytest_detgate.core.image_ids import ImageIndex, Rename, image_id
from pytest_detgate.core.wording import quoted
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.spec.sources import Source, TruthSource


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
    from pytest_detgate.formats.parsing.frames import with_videos

    videos = [_renamed_video(rename, video) for video in ids.videos]
    _kept_apart([own.name for own in ids.videos], (own.name for own in videos), place, "video")
    added = _kept_apart(ids.added, map(rename, ids.added), place, "image")
    ids = FrameIds(videos, added, frozenset(map(rename, ids.stills)))
    parsed = replace(parsed, images=ids)
    return with_videos(parsed, ids.videos) if isinstance(source, TruthSource) else parsed


def renamed_image_files(
    image_files: Mapping[str, str], rename: Rename, place: Place, labelled: Sequence[str]
) -> Mapping[str, str]:
    """Gives each image file's path by its new id. An id that is in ``labelled`` is not renamed."""
    if not rename:
        return image_files
    found = ImageIndex(labelled).find_all(list(image_files)).tolist()
    new = (name if at >= 0 else rename(name) for name, at in zip(image_files, found, strict=True))
    ids = _kept_apart(list(image_files), new, place, "image file")
    return dict(zip(ids, image_files.values(), strict=True))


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
            raise DataError(
                f"{place}: `rename` removes the whole name of the {kind} {quoted(before)}. "
                "Correct the rule."
            )
        other = first.setdefault(image_id(after), before)
        if other != before and image_id(other) != image_id(before):
            raise DataError(
                f"{place}: `rename` gives the {kind}s {quoted(other)} and {quoted(before)} the "
                f"same name, {quoted(image_id(after))}. Keep the part of the names that differs. "
                "If they are copies, keep only one."
            )
    return names

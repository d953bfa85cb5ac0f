"""Turns an image's name, as some file writes it, into its id, and finds that id in a set."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import repeat
from urllib.parse import unquote

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from pytest_detgate.core.boxes import Ints
from pytest_detgate.core.frames import FrameIds, numbers_in, split_number
from pytest_detgate.core.wording import listing

UNKNOWN = -1
AMBIGUOUS = -2
REFUSED = -3
"""This stands for a name that is not an image of the set, and needs no further message."""

IMAGE_SUFFIXES = frozenset(
    (".jpg", ".jpeg", ".jfif", ".jpe", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".avif",
     ".heic", ".heif", ".jp2", ".mpo", ".dng", ".pfm", ".pgm", ".ppm", ".pnm", ".dcm", ".exr")
)  # fmt: skip
_ARRAY_SUFFIXES = (".npy", ".npz", ".raw", ".fits", ".nii", ".mat", ".h5", ".bin")
_KNOWN_SUFFIXES = IMAGE_SUFFIXES.union(_ARRAY_SUFFIXES)
_VIDEO_SUFFIX = re.compile(r"(?i)(?<=.)\.(?:mp4|avi|mov|mkv|mpe?g|m4v|m2ts|mts|ts|webm|wmv)$")
_DEEPEST_FOLDER = 32
_SPLIT = re.compile(r"(train|val|test)(?:id|idation|ing)?\d*", re.IGNORECASE)


def tidy(name: str) -> str:
    """Gives one spelling for a name with Windows' slashes or macOS's decomposed accents."""
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")


def image_id(name: str) -> str:
    """Gives the name without an extension such as .jpg. Any other dot stays, as in ``frame.b``."""
    name = tidy(name)
    dot = name.rfind(".")
    return name[:dot] if dot > 0 and name[dot:].lower() in _KNOWN_SUFFIXES else name


def url_decoded(name: str) -> str:
    """Gives ``gate two`` for ``gate%20two``, and for ``gate%2520two``, which was encoded twice."""
    if "%" not in name:
        return name
    return tidy(unquote(unquote(name, errors="surrogateescape"), errors="surrogateescape"))


class Rename(Struct, frozen=True):
    """A source's ``rename``: regular expressions with their replacements, applied in order."""

    rules: tuple[tuple[str, str], ...] = ()

    def __bool__(self) -> bool:
        return bool(self.rules)

    def __call__(self, name: str) -> str:
        """Gives the new id, or the name as written if no rule changes it."""
        new = old = image_id(name)
        for pattern, replacement in self.rules:
            new = re.sub(pattern, replacement, new)
        return name if new == old else image_id(new)


def video_name(name: str) -> str:
    """Gives the name of a video without its file's extension, and with ordinary spaces."""
    return _VIDEO_SUFFIX.sub("", tidy(name).replace("\xa0", " "))


def find_videos(videos: Sequence[str], names: Sequence[str]) -> Ints:
    """Gives each name its index in ``videos``, UNKNOWN or AMBIGUOUS, by the rules for images."""
    videos, names = list(map(video_name, videos)), list(map(video_name, names))
    found = ImageIndex(videos).find_all(names)
    if (found == UNKNOWN).any():  # Ultralytics saves `day/1` as `day_1`.
        flat = ImageIndex([video.replace("/", "_") for video in videos])
        found = np.where(found == UNKNOWN, flat.find_all(names), found)
    return found


def positions_in(ours: Sequence[str], theirs: Sequence[str]) -> Ints:
    """Gives each of their ids its position among ours, or -1. Only an exact match counts."""
    if not (isinstance(ours, FrameIds) and isinstance(theirs, FrameIds)) or ours.added:
        position = {image: at for at, image in enumerate(ours)}
        return np.fromiter((position.get(image, -1) for image in theirs), np.int32, len(theirs))
    found = np.full(len(theirs), -1, np.int32)
    numbers = {video.prefix: number for number, video in enumerate(ours.videos)}
    for video, start in zip(theirs.videos, theirs.starts, strict=False):
        if (number := numbers.get(video.prefix)) is None:
            continue
        own = found[start : start + len(video.frames)]
        if video.frames == ours.videos[number].frames:
            own[:] = numbers_in(range(*ours.starts[number : number + 2]))
        else:
            own[:] = ours.positions(np.array([number]), numbers_in(video.frames)).clip(-1)
    return found


def has_extension(name: str) -> bool:
    """Says whether the name ends in the extension of an image file or an array."""
    return image_id(name) != tidy(name)


def same_image(one: str, other: str) -> bool:
    """Says whether two names can be the same path, seen from different folders."""
    shorter, longer = sorted((f"/{image_id(one)}", f"/{image_id(other)}"), key=len)
    extensions = {name.rpartition(".")[2].lower() for name in (one, other) if has_extension(name)}
    return longer.endswith(shorter) and len(extensions) < 2


def _tails(name: str) -> Iterator[str]:
    """Gives each end of a path, longest first: ``a/b/c``, ``b/c`` and ``c``."""
    for _ in range(_DEEPEST_FOLDER):
        yield name
        _, slash, name = name.partition("/")
        if not slash:
            return
    yield name.rpartition("/")[2]


class ImageIndex:
    """Finds images by name among a list of ids.

    It tries a name as written, then without its extension, then by the end of its path.
    Last, it undoes URL encoding on both sides, and applies the ``rename`` that made the ids.
    """

    def __init__(self, ids: Sequence[str], rename: Rename | None = None) -> None:
        self.ids, self.rename = ids, rename or Rename()
        # Frames are found by their video and number, and only other ids need to be in a table.
        self._frames = ids if isinstance(ids, FrameIds) else FrameIds([])
        self._others = ids.added if isinstance(ids, FrameIds) else ids

    def find(self, name: str, *, any_padding: bool = False) -> int:
        """Gives an index, UNKNOWN or AMBIGUOUS. With ``any_padding``, 12 finds 000012."""
        return self._find(name, any_padding)[0]

    def find_all(self, names: Sequence[str], *, any_padding: bool = False) -> Ints:
        """Gives what ``find`` gives for each name, with one more rule.

        If some names have the same folders as their ids, a name in another folder is UNKNOWN.
        """
        if names == self.ids and not any_padding:
            return np.arange(len(names), dtype=np.int32)
        found = np.fromiter(map(self._exact.get, names, repeat(UNKNOWN)), np.int32, len(names))
        is_elsewhere = np.zeros(len(names), bool)
        for row in np.flatnonzero((found < 0) | any_padding).tolist():
            found[row], is_elsewhere[row] = self._find(names[row], any_padding)
        if is_elsewhere.any() and any(
            "/" in tidy(names[row]) and "/" in self.ids[found[row]]
            for row in np.flatnonzero((found >= 0) & ~is_elsewhere).tolist()
        ):
            found[is_elsewhere] = UNKNOWN
        return found

    def namesakes(self, name: str) -> str:
        """Lists the ids that an ambiguous name could mean, for a message."""
        stem = _stem(name).lstrip("0")
        frames = map(self.ids.__getitem__, self._frames_ending_in(_stem(name)))
        others = (known for known in self._others if _stem(known).lstrip("0") == stem)
        return listing([*frames, *others], 3)

    def _find(self, name: str, any_padding: bool) -> tuple[int, bool]:
        """Gives the name's index, and whether the name and the id are in different folders."""
        found = self._find_as_spelt(name, any_padding)
        for index, spelling in self._other_spellings(name) if found[0] == UNKNOWN else ():
            if (other := index._find_as_spelt(spelling, any_padding))[0] != UNKNOWN:
                return other
        return found

    def _other_spellings(self, name: str) -> Iterator[tuple[ImageIndex, str]]:
        """Gives each other way to spell a name, with the index in which to look for it."""
        bare = image_id(name) if self.rename else name
        # A rule is written for ids, and a list may put more folders before them.
        renamed = (bare.removesuffix(tail) + self.rename(tail) for tail in _tails(bare))
        for spelling in dict.fromkeys([name, *(renamed if self.rename else ())]):
            if spelling != name:
                yield self, spelling
            if "%" in spelling or self._decoded is not None:
                yield self._decoded or self, url_decoded(spelling)

    @cached_property
    def _decoded(self) -> ImageIndex | None:
        """Indexes the same images by their URL-decoded ids. It is None if no id is encoded."""
        videos = self._frames.videos
        if "%" not in "".join([*self._others, *(video.prefix for video in videos)]):
            return None
        others = list(map(url_decoded, self._others))
        videos = [replace(video, prefix=url_decoded(video.prefix)) for video in videos]
        return ImageIndex(FrameIds(videos, others) if videos else others)

    def _find_as_spelt(self, name: str, any_padding: bool) -> tuple[int, bool]:
        if any_padding and name.isdecimal() and (name == "0" or not name.startswith("0")):
            found = self._one_of(self._by_number.get(name.lstrip("0")), name)
            return UNKNOWN if found is None else found, False
        if name in self._exact:
            return self._exact[name], False
        bare = image_id(name)
        for spelling in (tidy(name), bare):
            if spelling in self._exact:
                return self._exact[spelling], False
        for frame in self._frames_ending_in(bare, is_whole=True):
            return frame, False
        for tail in _tails(bare):
            if (found := self._one_of(self._by_tail.get(tail), tail)) is None:
                continue
            if tail == bare or (found >= 0 and image_id(self.ids[found]) == tail):
                return found, False
            # `night/1` is never `day/1` in a set that has both folders, nor `train/1` `val/1`.
            folder = _folder_above(bare, tail)
            is_other = folder in self._folders or (
                found >= 0 and are_two_splits(folder, _folder_above(self.ids[found], tail))
            )
            return UNKNOWN if is_other else found, True
        return UNKNOWN, False

    def _one_of(self, other: int | None, tail: str) -> int | None:
        """Gives the one id that ends in ``tail``, among the frames and ``other``, or AMBIGUOUS."""
        for frame in self._frames_ending_in(tail) if self._frames.videos else ():
            if other is not None:
                return AMBIGUOUS
            other = frame
        return other

    def _frames_ending_in(self, tail: str, is_whole: bool = False) -> Iterator[int]:
        """Gives the frames whose ids end in ``tail``, with any zeros before the number."""
        prefix, digits = split_number(tail) if self._frames.videos else ("", "")
        if prefix not in self._videos_by_tail:  # MOTChallenge keeps the image files in this folder.
            prefix = prefix.replace("/img1/", "/")
        for at in self._videos_by_tail.get(prefix, ()) if digits else ():
            video = self._frames.videos[at]
            if int(digits) in video.frames and (video.prefix == prefix or not is_whole):
                yield self._frames.starts[at] + video.frames.index(int(digits))

    @cached_property
    def _videos_by_tail(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for at, video in enumerate(self._frames.videos):
            for tail in _tails(video.prefix):
                found.setdefault(tail, []).append(at)
        return found

    @cached_property
    def _exact(self) -> dict[str, int]:
        return dict(zip(self._others, range(self._frames.starts[-1], len(self.ids)), strict=True))

    @cached_property
    def _by_tail(self) -> dict[str, int]:
        found: dict[str, int] = {}
        for position, known in enumerate(self._others, self._frames.starts[-1]):
            for tail in _tails(image_id(known)):
                found[tail] = AMBIGUOUS if tail in found else position
        return found

    @cached_property
    def _by_number(self) -> dict[str, int]:
        found: dict[str, int] = {}
        for tail, position in self._by_tail.items():
            if tail.isdecimal():
                number = tail.lstrip("0")
                found[number] = AMBIGUOUS if number in found else position
        return found

    @cached_property
    def _folders(self) -> set[str]:
        paths = [*self._others, *(video.prefix for video in self._frames.videos)]
        return {folder for path in paths for folder in path.split("/")[:-1]}


def _folder_above(name: str, tail: str) -> str:
    return name.removesuffix(tail).rstrip("/").rpartition("/")[2]


def are_two_splits(*folders: str) -> bool:
    """Says whether two of the words name different splits, such as ``train`` and ``val2017``."""
    return len({split[1].lower() for split in map(_SPLIT.fullmatch, folders) if split}) > 1


def _stem(name: str) -> str:
    return image_id(name).rpartition("/")[2]

"""Reads video files with PyAV: their length, rate and size, and their upright frames.

A frame's index is its place in the order of display. No index is ever worked out from a rate.
"""

from __future__ import annotations

import re
from array import array
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pytest_detgate.core.boxes import Ints
from pytest_detgate.core.errors import DataError, FileError, Place
from pytest_detgate.core.frames import MAX_FRAMES, Pixels, VideoFile
from pytest_detgate.core.wording import counted, install_advice, printable
from pytest_detgate.formats.parsing.frames import too_many_frames

_INSTALL = install_advice("video")
_COPY_AGAIN = "Replace it with a complete copy."
# FFmpeg would also follow a playlist to other files, which the cache has not hashed.
_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,asf,flv,mxf"
_FRAMES_MISSING_IF_CUT = 1.5  # Containers round their durations.
_FRAMES_WORTH_A_SEEK = 100
_LOOSE_LAST_FRAMES = 3  # A clip that was cut out without encoding lacks the B-frames before these.
_MPEG_STAMP_SECONDS = 0.7  # An .mpg file may stamp only one frame in this time.
_MATROSKA_SEGMENT = re.compile(rb"\x18\x53\x80\x67\x01([^\xff].{6})", re.DOTALL)
# This GUID starts ASF's file properties, where the file's size comes 40 bytes before the flags.
_ASF_PROPERTIES = re.compile(
    re.escape(bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")) + rb".{24}(.{8}).{40}(.)",
    re.DOTALL,
)
_ASF_BROADCAST = 1  # With this flag the size means nothing.
_HEADER_BYTES = 1 << 16


def probe(path: Path) -> VideoFile:
    """Counts a video's frames and finds its rate. It decodes only the first frame.

    It raises DataError for a file that is cut off or has a variable rate.
    """
    with _opened(path) as (container, stream):
        times = _frame_times(path, container, stream)
        fps = _even_rate(path, times, container, stream)
    with _opened(path) as (container, stream):
        for frame in container.decode(stream):
            height, width = _Converter(path).pixels(frame).shape[:2]
            return VideoFile(path, len(times), fps, (width, height))
    raise FileError(Place(path), "has no frame that can be decoded", _COPY_AGAIN)


def read_frames(file: VideoFile) -> Generator[Pixels]:
    """Yields every frame in order. It raises DataError unless all of them are there and whole."""
    converter, decoded = _Converter(file.path), 0
    with _opened(file.path) as (container, stream):
        for decoded, frame in enumerate(container.decode(stream), 1):
            pixels, number = converter.pixels(frame), file.first + decoded - 1
            if frame.is_corrupt:
                raise FileError(Place(file.path), f"is damaged at frame {number}", _COPY_AGAIN)
            if pixels.shape[1::-1] != file.size:
                what = f"changes its size at frame {number}"
                raise FileError(Place(file.path), what, "Split it into two videos there.")
            yield pixels
    if decoded != file.length:
        what = f"has {counted(file.length, 'frame')}, but decoding it gives {decoded:,}"
        remedy = "It is damaged, or does not start at a key frame. Encode it again."
        raise FileError(Place(file.path), what, remedy)


def read_some_frames(file: VideoFile, indexes: Sequence[int]) -> Generator[Pixels]:
    """Yields the frames at these ascending indexes, and skips over the long stretches between."""
    converter = _Converter(file.path)
    with _opened(file.path) as (container, stream):
        times = _frame_times(file.path, container, stream)
    with _opened(file.path) as (container, stream):
        frames: Iterator[tuple[int, Any]] = enumerate(container.decode(stream))
        at = 0
        for index in indexes:
            if index - at > _FRAMES_WORTH_A_SEEK and container.format.name != "mpeg":
                frames = _from_key_frame(container, stream, times, index)
            at, frame = next((pair for pair in frames if pair[0] >= index), (-1, None))
            if at != index:
                what = f"cannot be read at frame {file.first + index}"
                raise FileError(Place(file.path), what, _COPY_AGAIN)
            yield converter.pixels(frame)


def decoder_version() -> str:
    av = _import_av()
    return f"{av.__version__} {av.library_versions}"


def _import_av() -> Any:
    try:
        import av
    except ImportError:
        raise DataError(f"`videos` needs PyAV, which is not installed. {_INSTALL}") from None
    return av


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    """Gives the container and its video stream, and turns FFmpeg's errors into ours."""
    av = _import_av()
    try:
        # FFmpeg would read a relative name with a colon as an address.
        with av.open(str(path.absolute()), options={"format_whitelist": _CONTAINERS}) as container:
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                raise FileError(Place(path), "holds no video that can be decoded", "Remove it.")
            # With several threads, FFmpeg now and then fails to flag a damaged frame.
            stream.codec_context.thread_count = 1
            yield container, stream
    except av.FFmpegError as error:
        what = f"cannot be read as a video ({printable(str(error.strerror))})"
        remedy = (
            "If it plays to its end, convert it to MP4. If not, replace it with a complete copy."
        )
        raise FileError(Place(path), what, remedy) from None
    except UnicodeDecodeError:
        what = "has a title or another tag that is not UTF-8"
        raise FileError(Place(path), what, "Remove its tags, or upgrade PyAV.") from None


def _frame_times(path: Path, container: Any, stream: Any) -> Ints:
    """Gives the time stamp of each frame that is shown, in ascending order, from the packets."""
    if _stated_bytes(path, container.format.name) > path.stat().st_size:
        raise FileError(Place(path), "is cut off", _COPY_AGAIN)
    stamps, end = array("q"), 0
    for packet in container.demux():
        if packet.is_corrupt:
            raise FileError(Place(path), "is cut off or damaged", _COPY_AGAIN)
        stamp = packet.dts if packet.pts is None else packet.pts
        if packet.stream_index == stream.index and packet.size and stamp is not None:
            end = max(end, stamp + (packet.duration or 0))
            if not packet.is_discard:  # A trimmed clip hides some of its frames.
                stamps.append(stamp)
            if len(stamps) > MAX_FRAMES:
                raise too_many_frames(Place(path))
    if not stamps:
        raise FileError(Place(path), "has no frames", _COPY_AGAIN)
    stated, found = (
        float(ticks * stream.time_base) for ticks in (_stated_duration(container, stream), end)
    )
    if (stated - found) * (stream.guessed_rate or 1) > _FRAMES_MISSING_IF_CUT:
        what = f"is cut off: its header says {stated:g} s, but it ends after {found:g} s"
        raise FileError(Place(path), what, _COPY_AGAIN)
    return np.sort(np.frombuffer(stamps, np.int64))


def _stated_bytes(path: Path, kind: str) -> int:
    """Gives the file's size as a Matroska or ASF header states it, or 0. FFmpeg checks neither."""
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    if kind.startswith("matroska") and (found := _MATROSKA_SEGMENT.search(header[:100])):
        return found.end() + int.from_bytes(found[1], "big")
    if kind == "asf" and (found := _ASF_PROPERTIES.search(header)):
        return 0 if ord(found[2]) & _ASF_BROADCAST else int.from_bytes(found[1], "little")
    return 0


def _stated_duration(container: Any, stream: Any) -> int:
    """Gives the header's duration in time stamps, or 0 where FFmpeg would only estimate one."""
    durations = {"avi": stream.frames, "mov": stream.duration}
    return durations.get(container.format.name.partition(",")[0]) or 0


def _even_rate(path: Path, times: Ints, container: Any, stream: Any) -> Fraction | None:
    """Gives the file's own rate if the frames keep to it, or else their mean rate.

    It raises DataError if even the mean rate puts some frame a whole frame from its time.
    """
    if len(times) > 4 * _LOOSE_LAST_FRAMES:
        times = times[:-_LOOSE_LAST_FRAMES]
    seconds = (times - times[0]) * float(stream.time_base)

    def frames_off(rate: Fraction) -> Any:
        return np.abs(seconds * float(rate) - np.arange(len(times)))

    stated = Fraction(stream.guessed_rate or 0)
    slack = stated * _MPEG_STAMP_SECONDS if container.format.name == "mpeg" else 0.5
    if stated and frames_off(stated).max() < slack:
        return stated
    if not seconds[-1]:
        return None
    mean = Fraction((len(times) - 1) / seconds[-1]).limit_denominator(1_000_000)
    if (off := frames_off(mean)).max() >= 1:
        raise FileError(
            Place(path),
            f"has a variable frame rate: at its mean of {float(mean):.4g} fps, the frame at "
            f"{seconds[off.argmax()]:.2f} s would be {off.max() / float(mean):.2f} s off",
            "Times would be wrong. Convert it to a constant rate, for example with `ffmpeg -i IN "
            "-vf fps=25 OUT`, and label that copy.",
        )
    return mean


def _from_key_frame(
    container: Any, stream: Any, times: Ints, index: int
) -> Iterator[tuple[int, Any]]:
    """Yields frames with their indexes, from a key frame at or before this index.

    It counts on from there, since in an AVI file only a key frame has the right time stamp.
    """
    # Some containers land after the time that was asked for, so each try aims further back.
    for back in (0, *(4**power for power in range(2, 14))):
        target = int(times[index - back]) if back <= index else int(2 * times[0] - times[index])
        container.seek(target, stream=stream)
        frames = container.decode(stream)
        key = next((frame for frame in frames if frame.key_frame), None)
        if key is not None and key.pts is not None and key.pts <= times[index]:
            start = int(times.searchsorted(key.pts))
            yield start, key
            yield from enumerate(frames, start + 1)
            return


class _Turn(NamedTuple):
    """Says how to make a frame upright. The axes are swapped first."""

    swaps_axes: bool = False
    x_step: int = 1
    y_step: int = 1


class _Converter:
    """Turns the decoded frames of one file into upright RGB arrays."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._reformatter = _import_av().video.reformatter.VideoReformatter()
        self._turn: _Turn | None = None

    def pixels(self, frame: Any) -> Pixels:
        turn = self._turn = self._turn or self._turn_of(frame)
        if frame.format.name.startswith("gray16"):
            pixels = frame.to_ndarray()[..., None].repeat(3, axis=2)
        else:
            pixels = self._reformatter.reformat(frame, format="rgb24").to_ndarray()
        if turn.swaps_axes:
            pixels = pixels.swapaxes(0, 1)
        # The copy lets a model write to its frame, which the decoder may still refer to.
        return np.array(pixels[:: turn.y_step, :: turn.x_step], order="C")

    def _turn_of(self, frame: Any) -> _Turn:
        """Reads the display matrix, which shows the pixel (x, y) at (ax + cy, bx + dy)."""
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
            return _Turn()
        a, b, _, c, d = np.sign(np.frombuffer(matrix, np.int32)[:5]).tolist()
        if a and d and not (b or c):
            return _Turn(False, a, d)
        if b and c and not (a or d):
            return _Turn(True, c, b)
        what = "is rotated by an angle that is not a multiple of 90 degrees"
        raise FileError(Place(self._path), what, "Encode it again, upright.")

"""Runs a model on the frames of videos. The cache and the executor work on whole videos."""

from __future__ import annotations

import threading
import zlib
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path
from typing import TextIO, cast

import msgspec
import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Ints
from pytest_detgate.core.dataset import Images, Origin, Places
from pytest_detgate.core.errors import DataError, FileError
from pytest_detgate.core.frames import VideoFile, picked
from pytest_detgate.core.progress import Progress, progress_bar
from pytest_detgate.core.wording import counted, first_few
from pytest_detgate.formats import video_files
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.inference import ModelHost
from pytest_detgate.inference.arrays import identify_with_input
from pytest_detgate.inference.cache import keys_to_check
from pytest_detgate.inference.detector import (
    MODEL_INFO_KEY,
    AnyClip,
    Clip,
    DetectorFactory,
    Frame,
    HashedImage,
    ImageClip,
    InputError,
    KeyedOutput,
    VideoDetections,
    digest_of,
    file_digest,
    outputs_of,
)
from pytest_detgate.inference.executor import run_on_executor
from pytest_detgate.inference.fixture import UserFunction
from pytest_detgate.inference.identity import ModelIdentity
from pytest_detgate.inference.joining import JoinedDetections, as_parsed
from pytest_detgate.inference.running import CachedRun
from pytest_detgate.spec.sources import PredictionSource

_FRAMES_AHEAD = 4
_OUTSIDE_THE_SET = "on a frame that is not in the set"

# A user's callable may keep state, so an executor's threads give it one video at a time.
_in_user_code = threading.Lock()


def detect_on_videos(
    source: PredictionSource, images: Images, host: ModelHost
) -> tuple[ParsedSource, Origin]:
    files, set_frames = _files_and_frames(source, images)
    clips = _hash_videos(files, host.progress)
    run = VideoRun(identify_with_input(source, host), source, host, clips)
    outputs = run.outputs()

    joined, indexes = JoinedDetections(), []
    for number, clip in enumerate(clips):
        joined.add(number, outputs[clip.key].found, clip.place)
        indexes.append(np.frombuffer(outputs[clip.key].indexes, "<i4") + clip.file.first)
    video, frame = joined.owners, np.concatenate(indexes)
    image = set_frames.find(video, frame)
    places = Places([file.path for file in files], video, frame)
    parsed = as_parsed(joined.as_one(), image, images.ids, places, outputs[MODEL_INFO_KEY])
    reused = [number for number, clip in enumerate(clips) if clip.key in run.reused]
    cached_frames = int(np.bincount(set_frames.video)[reused].sum())
    return parsed.drop(parsed.boxes.image < 0, _OUTSIDE_THE_SET), run.origin(cached_frames)


def user_functions(source: PredictionSource, host: ModelHost) -> list[UserFunction]:
    names = filter(None, (source.fixture, source.transform))
    return [UserFunction(f"the fixture {name!r}", host.fixture(name)) for name in names]


class _SetFrames(msgspec.Struct, frozen=True):
    """The video and the frame number of each image of the set."""

    video: Ints
    frame: Ints

    def find(self, video: Ints, frame: Ints) -> Ints:
        """Gives each of these frames its index in the set, or -1."""
        ours, theirs = (
            (videos.astype(np.int64) << 32) + frames
            for videos, frames in ((self.video, self.frame), (video, frame))
        )
        order = np.argsort(ours, kind="stable")
        image = order[ours.searchsorted(theirs, sorter=order).clip(max=len(ours) - 1)]
        return np.where(ours[image] == theirs, image, -1).astype(np.int32)


def _files_and_frames(
    source: PredictionSource, images: Images
) -> tuple[list[VideoFile], _SetFrames]:
    """Gives the video files and the set's frames. It refuses a frame that is in no file."""
    assert images.video is not None
    assert images.frame is not None
    if source.input == "path":
        raise DataError(
            f"{source.at('input')}: the frames of `videos` have no paths, so the model must take "
            "arrays. Remove `input`, or give this model its own `images`."
        )
    ranges = [(file.first, file.first + file.length) if file else (0, 0) for file in images.files]
    first, stop = np.array(ranges, np.int32).T
    is_lacking = (images.frame < first[images.video]) | (images.frame >= stop[images.video])
    if lacking := picked(images.ids, np.flatnonzero(is_lacking)):
        raise DataError(
            f"{source.at()}: the video files have no frame for {counted(len(lacking), 'image')} "
            f"of the set: {first_few(lacking)}. Check `list` and `videos` in `truth`."
        )
    return list(filter(None, images.files)), _SetFrames(images.video, images.frame)


def _hash_videos(files: Sequence[VideoFile], terminal: TextIO | None) -> list[Clip]:
    total = sum(file.length for file in files)
    with progress_bar(terminal, "Hashing videos", total, "frame") as progress:
        return [Clip(file, _key_of(file, progress)) for file in files]


def _key_of(file: VideoFile, progress: Progress) -> str:
    """Gives a key for the video's pixels, which depend on the file, FFmpeg and our own reader."""
    content = file_digest(file.path, lambda share: progress.update(share * file.length))
    reader = file_digest(Path(video_files.__file__))
    return digest_of(content, file.length, video_files.decoder_version(), reader)


class VideoRun(CachedRun[AnyClip]):
    """A run on whole videos. Its check repeats some of them, since a model may keep state."""

    unit = "frame"

    def __init__(
        self,
        model: ModelIdentity,
        source: PredictionSource,
        host: ModelHost,
        clips: Sequence[AnyClip],
    ) -> None:
        model = replace(
            model,
            make_detector=partial(VideoDetector, model.make_detector, user_functions(source, host)),
            worker_key=digest_of(model.worker_key, "videos"),
        )
        super().__init__(model, source.executor, host, clips)

    def _to_check(self, results: Mapping[str, VideoDetections]) -> list[AnyClip]:
        """Also chooses the longest video, in which a model's state can drift most."""
        keys = keys_to_check({key: own.found for key, own in results.items()})
        keys.add(max(results, key=lambda key: self._size(self._items[key])))
        return [self._items[key] for key in keys]

    def _size(self, item: AnyClip) -> int:
        return item.length

    def _run(
        self, items: Sequence[AnyClip], executor: Executor | None, progress: Progress
    ) -> Generator[KeyedOutput]:
        key, factory = self._model.worker_key, self._model.make_detector
        if executor is not None:
            outputs = run_on_executor(executor, key, factory, items, are_long=True)
            return self._counted(outputs, progress)
        detector = cast(VideoDetector, factory())
        detector.progress = progress
        return outputs_of(detector, items)


class VideoDetector:
    """Gives a detector all the frames of each video, in order."""

    def __init__(self, make_detector: DetectorFactory, functions: Sequence[UserFunction]) -> None:
        self._detector, self._functions = make_detector(), functions
        self.info = self._detector.info
        self.progress = Progress()

    def detect(self, clips: Sequence[AnyClip]) -> Generator[VideoDetections]:
        for clip in clips:
            _check_unchanged(clip)
            with _in_user_code if self._functions else nullcontext():
                output = self._detect_in(clip)
            _check_unchanged(clip)
            yield output

    def _detect_in(self, clip: AnyClip) -> VideoDetections:
        for function in self._functions:
            function.reset(clip)
        joined, checksum = JoinedDetections(), 0
        with (
            closing(_frames_of(clip)) as frames,
            closing(self._detector.detect(frames)) as results,
        ):
            for index, found in enumerate(results):
                joined.add(index, found, clip.place_of(index))
                self.progress.update()
                checksum = zlib.crc32(found.input_checksum.to_bytes(4, "big"), checksum)
        found = replace(joined.as_one(), input_checksum=checksum)
        return VideoDetections(found, joined.owners.astype("<i4").tobytes())


def _frames_of(clip: AnyClip) -> Generator[HashedImage | Frame]:
    yield from clip.frames if isinstance(clip, ImageClip) else _decoded_ahead(clip.file)


def _check_unchanged(clip: AnyClip) -> None:
    if isinstance(clip, ImageClip):  # Each of its files is checked as it is read.
        return
    try:
        key = _key_of(clip.file, Progress())
    except FileError as error:
        remedy = "An executor's workers need the videos at this same path."
        raise InputError(clip, f"{error.parts[1]}. {remedy}") from None
    if key != clip.key:
        raise InputError(
            clip,
            "this video changed during the run. Run it again. With an `executor`, check that "
            "every worker has the same file, and the same versions of PyAV and pytest-detgate.",
        )


def _decoded_ahead(file: VideoFile) -> Generator[Frame]:
    """Yields the frames, while a thread decodes the next few."""
    with closing(video_files.read_frames(file)) as frames, ThreadPoolExecutor(1) as pool:
        ahead = deque(pool.submit(next, frames, None) for _ in range(_FRAMES_AHEAD))
        number = file.first
        while (pixels := ahead.popleft().result()) is not None:
            ahead.append(pool.submit(next, frames, None))
            yield Frame(pixels, file.path, number)
            number += 1

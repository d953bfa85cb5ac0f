"""The check `gaps`: an export seems to lack images, videos or a class."""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import compress

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Ints, Mask
from pytest_detgate.core.frames import picked
from pytest_detgate.core.wording import counted, first_few, listing
from pytest_detgate.model_run import WHOLE_SET, ModelRun
from pytest_detgate.sanity.doubt import Doubt, Subject

# An image is blank if it has truths and no row. In public exports of real models, at most 8.4% of
# the images with truths were blank. The longest run was three images, or 0.3% in sampled video.
_FEWEST_BLANKS = 5
_MOST_BLANK_SHARE = 0.2
_MOST_SHARE_IN_A_ROW = 0.03
_MOST_SHARDS = 16
_FEWEST_IN_A_SHARD = 8
_FIRST_LOOK = 256  # This many images usually show that every shard has rows.
_ENOUGH_HITS = 10
_SPARE_ROWS_PER_FRAME = 0.2
_FEWEST_SILENT_FRAMES = 50


def gaps(subject: Subject) -> Iterator[Doubt]:
    """Is raised when an export seems to lack images, or a whole class or label."""
    source = subject.source
    if numbers := next(_blank_parts(subject), None):
        yield Doubt("seems to lack images", numbers, _remedy(subject))
    elif source and not source.is_model and (lacking := _lost_labels(subject)):
        yield Doubt("seems to lack a class", lacking, "Export the model again with every class.")


def _remedy(subject: Subject) -> str:
    if subject.source is None:
        return "Export the released model on the whole set, and run `pytest --detgate-update`."
    kind = "videos" if _has_own_videos(subject) else "images"
    return (
        f"Export the whole set again. If the model ran on these {kind} and found nothing, give "
        f"`{subject.run.name}` a `list` of all the {kind} that it ran on."
    )


def _blank_parts(subject: Subject) -> Iterator[str]:
    """Gives a sentence for each group of blank images that chance does not explain."""
    run, dataset = subject.run, subject.run.dataset
    was_seen = run.has_rows | run.output.seen
    if len(videos := _blank_videos(subject, was_seen)):
        names = first_few(picked(dataset.images.video_names, videos))
        yield f"It has no detection in {counted(len(videos), 'video')}: {names}."
    if run.is_blank.any():
        if _is_table_of_videos(subject) and not _is_busy(run):
            was_seen |= _passed_by_the_table(subject, was_seen)
        for words, images in _blank_images(subject, was_seen):
            names = first_few(picked(dataset.images.ids, images))
            yield f"{words} have no detection at any score: {names}."


def _blank_images(subject: Subject, was_seen: Mask) -> Iterator[tuple[str, Ints]]:
    """Gives each suspect group of blank images, after the words that describe it."""
    run, dataset = subject.run, subject.run.dataset
    blank = np.flatnonzero(dataset.has_truths & ~was_seen)
    total = int(np.count_nonzero(dataset.has_truths))
    # A stored baseline has lost its low scores. Its share was checked when it was stored.
    if run.has_all_scores and _FEWEST_BLANKS <= len(blank) > _MOST_BLANK_SHARE * total:
        yield f"{len(blank):,} of the {total:,} images with truths", blank
    in_a_row = _longest_run(blank, was_seen)
    if len(in_a_row) >= max(_FEWEST_BLANKS, _MOST_SHARE_IN_A_ROW * total):
        yield f"Of the {total:,} images with truths, {len(in_a_row):,} in a row", in_a_row
    for shards, images in _blank_shards(run):
        yield (
            f"One image in every {shards} seems lost, as if one of {shards} workers failed. They",
            images,
        )
    slices = dict.fromkeys(gate.scope.slice for gate in subject.gates if gate.scope.slice)
    parts = {f"in the slice {name!r}": dataset.slices[name] for name in slices}
    if subject.is_new is not None:
        parts["that are new since the stored baseline"] = subject.is_new
    for words, part in parts.items():
        if len(images := blank[part[blank]]) and not (was_seen & part).any():
            yield f"All images with truths {words}", images


def _longest_run(blank: Ints, was_seen: Mask) -> Ints:
    """Gives the longest run of blank images that no seen image interrupts."""
    run_of = np.cumsum(was_seen, dtype=np.int32)[blank]
    return blank.compress(run_of == np.bincount(run_of, minlength=1).argmax())


def _blank_shards(run: ModelRun) -> Iterator[tuple[int, Ints]]:
    """Finds blank images at a regular step. Workers often take every nth image as their shard."""
    blank = np.flatnonzero(run.is_blank)
    shown = np.flatnonzero(run.dataset.has_truths & ~run.is_blank).astype(np.int32)
    for shards in range(2, _MOST_SHARDS + 1) if len(blank) >= _FEWEST_IN_A_SHARD else ():
        if np.bincount(shown[:_FIRST_LOOK] % shards, minlength=shards).all():
            continue
        for shard in np.flatnonzero(np.bincount(shown % shards, minlength=shards) == 0):
            if len(lost := blank[blank % shards == shard]) >= _FEWEST_IN_A_SHARD:
                yield shards, lost


# Video has its own rules, because a model can really lose its target for hundreds of frames.


def _has_own_videos(subject: Subject) -> bool:
    """Says whether the truth's files hold video. `sequence` may also group still images."""
    return subject.run.dataset.images.video is not None and subject.spec.sequence is None


def _is_table_of_videos(subject: Subject) -> bool:
    return _has_own_videos(subject) and (subject.source is None or _is_one_file(subject))


def _is_one_file(subject: Subject) -> bool:
    source = subject.source
    return source is not None and len(source.path) == 1 and os.path.isfile(source.path[0])


def _is_busy(run: ModelRun) -> bool:
    """Says whether the export has so many rows that a lost target would not leave a frame empty."""
    spare_rows = len(run.output.labelled) - np.count_nonzero(run.has_rows & run.dataset.has_truths)
    return bool(spare_rows > _SPARE_ROWS_PER_FRAME * len(run.dataset.images))


def _blank_videos(subject: Subject, was_seen: Mask) -> Ints:
    """Gives the videos that should have rows, but have none and no proof that they were seen."""
    run, images = subject.run, subject.run.dataset.images
    if images.video is None or was_seen.all():
        return np.zeros(0, int)
    is_lacking = np.ones(len(images.video_names), bool)
    is_lacking[images.video[was_seen]] = False
    if not is_lacking.any():
        return np.zeros(0, int)
    blanks = np.bincount(images.video[run.is_blank], minlength=len(is_lacking))
    gated = [gate.scope.video for gate in subject.gates if gate.scope.video is not None]
    needs_rows = np.zeros(len(blanks), bool)
    needs_rows[gated] = blanks[gated] > 0
    if _has_own_videos(subject):
        needs_rows |= blanks >= _FEWEST_BLANKS
        if _is_busy(run):
            needs_rows |= run.images_per_unit(WHOLE_SET) >= _FEWEST_SILENT_FRAMES
    return np.flatnonzero(is_lacking & needs_rows)


def _passed_by_the_table(subject: Subject, was_seen: Mask) -> Mask:
    """Flags the frames that a table of videos covers. Frames after its end are not covered."""
    images, seen = subject.run.dataset.images, np.flatnonzero(was_seen)
    videos, video_of_row = len(images.video_names), images.unit[subject.run.output.labelled.image]
    last_seen, last_row = np.full((2, videos), -1)
    np.maximum.at(last_seen, images.unit[seen], seen)
    np.maximum.at(last_row, video_of_row, np.arange(len(video_of_row)))
    newest_start = np.unique(video_of_row, return_index=True)[1].max(initial=0)
    # A video is finished if the table goes on to a new one. We wrote a stored baseline ourselves.
    is_finished = (last_row < newest_start) | (subject.source is None)
    last_seen[is_finished & (last_seen >= 0)] = len(images)
    passed: Mask = np.arange(len(images), dtype=np.int32) <= last_seen.astype(np.int32)[images.unit]
    return passed


def _lost_labels(subject: Subject) -> str | None:
    """Describes a class or label that this model's export lacks and the other model has."""
    run, other, dataset = subject.run, subject.other, subject.run.dataset
    if other is None:
        return None
    scopes = {replace(gate.scope, video=None) for gate in subject.gates}
    gated = {index for scope in scopes for index in run.classes_with_truths(scope)}
    if not subject.is_baseline:
        hits, counts = other.per_class().hits, run.per_class()
        for index in sorted(gated):
            is_needed = hits[index] >= _ENOUGH_HITS and not counts.detections[index]
            if is_needed and not np.isfinite(run.best_scores(None)[index]):
                name, found = dataset.classes[index], counted(hits[index], "object")
                return f"It has no detection of {name!r} at any score. The baseline finds {found}."
        return None
    if _is_one_file(subject) or run.output.seen.any():
        return None
    # An export with a file for each label may have lost one. But if it has a label that the
    # candidate lacks, the two models were just trained with different labels.
    for index in sorted(gated):
        own, theirs = (
            set(compress(labels, dataset.classes_of(labels) == index))
            for labels in (run.output.labels, other.output.labels)
        )
        if own and own < theirs:
            name, lacking = dataset.classes[index], listing(sorted(theirs - own))
            return f"It has no detection labelled {lacking}. The candidate has some, for {name!r}."
    return None

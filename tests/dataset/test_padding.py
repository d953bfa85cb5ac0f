"""Shards that repeat the first images, as a distributed sampler makes them, count each once."""

import pytest

from tests.formats.samples import COCO, coco_file, coco_row

TABLE_OUT = "{format: table, path: out, columns: [image, class, score, x1, y1, x2, y2]}"
PADDING = "repeated to pad a shard"
LEFTS = 10, 50


def truth(images):
    rows = [coco_row(n + 1, bbox=(x, 10, 20, 20)) for n in range(images) for x in LEFTS]
    return {"truth.json": coco_file(*rows, images=[f"i{n}.jpg" for n in range(images)])}


def dealt(images, gpus):
    """The images of each shard, as PyTorch's DistributedSampler deals them out."""
    padded = [*range(images), *range(-images % gpus)]
    return [padded[rank::gpus] for rank in range(gpus)]


def table(shard, noise=0.0, lefts=LEFTS):
    return "".join(
        f"i{n} uav {0.9 + noise / 50} {x + noise} 10 {x + 20} 30\n" for n in shard for x in lefts
    )


def as_results(shards):
    rows = (
        [coco_row(n + 1, bbox=(x, 10, 20, 20), score=0.9) for n in shard for x in LEFTS]
        for shard in shards
    )
    return {f"out/{rank}.json": some for rank, some in enumerate(rows)}, "{format: coco, path: out}"


def as_documents(shards):
    files = {}
    for rank, shard in enumerate(shards):
        rows = [
            coco_row(n + 1, bbox=(x, 10, 20, 20), score=0.9)
            for n in range(len(shard))
            for x in LEFTS
        ]
        files[f"out/{rank}.json"] = coco_file(*rows, images=[f"i{n}.jpg" for n in shard])
    return files, "{format: coco, path: out}"


def as_tables(shards):
    return {f"out/{rank}.txt": table(shard) for rank, shard in enumerate(shards)}, TABLE_OUT


def as_noisy_tables(shards):
    return {f"out/{n}.txt": table(shard, n / 20) for n, shard in enumerate(shards)}, TABLE_OUT


def as_one_table(shards):
    return {"out/all.txt": "".join(map(table, shards))}, TABLE_OUT


def as_one_noisy_table(shards):
    return {"out/all.txt": "".join(table(own, n / 100) for n, own in enumerate(shards))}, TABLE_OUT


def as_class_files(shards):
    files = {f"out/{n}/uav.txt": table(shard).replace(" uav", "") for n, shard in enumerate(shards)}
    return files, "{format: voc-results, path: 'out/*/uav.txt', pixels: edges}"


def as_image_files(shards):
    rows = "0 .2 .2 .2 .2 .9\n0 .6 .2 .2 .2 .9"
    files = {f"out/{rank}/i{n}.txt": rows for rank, shard in enumerate(shards) for n in shard}
    return files, "{format: yolo, path: out}"


WRITERS = (
    as_results, as_documents, as_tables, as_noisy_tables, as_one_table, as_class_files,
    as_image_files, as_one_noisy_table,
)  # fmt: skip


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize(
    ("images", "shards"),
    [
        (21, dealt(21, 2)),
        (21, dealt(21, 4)),
        (25, dealt(25, 8)),
        (3, dealt(3, 2)),
        (9, [[0, 1, 2, 3], [4, 5, 6, 7], [8, 0, 1, 2]]),
        (7, [[5, 0, 3, 6], [2, 4, 1, 5]]),
    ],
    ids=["2 GPUs", "4 GPUs", "8 GPUs", "3 images", "in blocks", "shuffled"],
)
def test_each_image_counts_once(data, write, images, shards):
    files, source = write(shards)
    repeats = sum(map(len, shards)) - images
    assert data.write({**truth(images), **files}).counts(COCO, source) == (2 * images, 0, 0)
    assert data.read(COCO, source).found.dropped == {PADDING: 2 * repeats}


def test_a_set_that_is_hardly_larger_than_its_number_of_gpus(data):
    files, source = as_results(dealt(5, 4))
    assert data.write({**truth(5), **files}).counts(COCO, source) == (10, 0, 0)


def test_padded_shards_of_video_frames(data):
    rows = [[f"v,{n + 1},.9,0,0,9,9\n" for n in shard] for shard in dealt(9, 4)]
    data.write({f"out/{rank}.csv": "".join(some) for rank, some in enumerate(rows)})
    data.write({"truth/v.txt": "".join(f"{n + 1},1,1,1,9,9,1,1,1\n" for n in range(9))})
    columns = "[video, frame, score, x1, y1, x2, y2]"
    source = f"{{format: table, path: out, columns: {columns}, class: pedestrian}}"
    assert data.counts("{format: mot, path: truth}", source) == (9, 0, 0)


@pytest.mark.parametrize("write", [as_results, as_documents, as_tables, as_image_files])
@pytest.mark.parametrize("second", [range(9), range(1, 9), range(8, -1, -1)])
def test_a_second_run_is_no_padding(data, write, second):
    files, source = write([range(9), second])
    message = data.write({**truth(9), **files}).error(COCO, source)
    assert "look like two runs" in message or "are both the image" in message


@pytest.mark.parametrize(
    ("rows", "false_positives"),
    [
        (table(range(9)) * 2, 18),
        (table([0, 1, 1, *range(2, 9)]), 2),
        (table([0], lefts=[10]) + table(range(9)), 1),
        (table([0, 0, 0, *range(1, 9)]), 4),
        (table(sorted([*range(4), *range(9)])), 8),
        (table(range(9)) + table([0], 0.5), 2),
        (table(range(9)) + table([0], lefts=[10]), 1),
    ],
    ids=[
        "a run appended",
        "not the first",
        "one row",
        "three times",
        "too many",
        "nearly the same",
        "one of two rows",
    ],
)
def test_other_duplicates_in_one_file_are_false_positives(data, rows, false_positives):
    data.write({**truth(9), "out/all.txt": rows})
    assert data.counts(COCO, TABLE_OUT) == (18, 0, false_positives)


def test_an_image_that_is_cut_between_two_shards_keeps_both_parts(data):
    first, second = table([4], lefts=[10]) + table(range(5, 9)), table(range(4))
    data.write({**truth(9), "out/0.txt": first, "out/1.txt": second + table([4], lefts=[50])})
    assert data.counts(COCO, TABLE_OUT) == (18, 0, 0)


@pytest.mark.parametrize("write", [as_results, as_tables, as_class_files])
@pytest.mark.parametrize("gpus", [2, 4, 8])
def test_padding_that_was_merged_and_sorted_by_image(data, write, gpus):
    files, source = write([sorted(n for shard in dealt(25, gpus) for n in shard)])
    assert data.write({**truth(25), **files}).counts(COCO, source) == (50, 0, 0)
    assert data.read(COCO, source).found.dropped == {PADDING: 2 * (-25 % gpus)}


def test_padding_that_was_appended_to_each_images_file(data):
    files, source = as_image_files([range(9)])
    data.write({**truth(9), **files})
    data.write({name: f"{files[name]}\n{files[name]}" for name in list(files)[:3]})
    assert data.counts(COCO, source) == (18, 0, 0)
    data.write({name: f"{rows}\n{rows}" for name, rows in files.items()})
    assert data.counts(COCO, source) == (18, 0, 18)


def test_a_lone_detection_that_is_written_twice_is_a_duplicate(data):
    data.write({**truth(9), "out/all.txt": table([0, *range(9)], lefts=[10])})
    assert data.counts(COCO, TABLE_OUT) == (9, 9, 1)


@pytest.mark.parametrize(
    ("source", "row"),
    [
        ("{format: mot, path: out}", "{frame},{track},1,1,9,9,.9,-1,-1,-1"),
        (
            "{format: table, path: out, columns: [frame, x, y, w, h, score], class: pedestrian}",
            "{frame},1,1,9,9,.9",
        ),
        (
            "{format: table, path: out, columns: [video, frame, track, x, y, w, h, score], "
            "class: pedestrian}",
            "v,{frame},{track},1,1,9,9,.9",
        ),
    ],
    ids=["mot", "a file for each video", "a track column"],
)
@pytest.mark.parametrize("again", [(1, 2, 3), (4, 5, 6)])
def test_a_second_track_on_a_target_is_no_padding(data, source, row, again):
    rows = [row.format(frame=frame, track=1) for frame in range(1, 10)]
    rows += [row.format(frame=frame, track=2) for frame in again]
    data.write({"truth/v.txt": "".join(f"{n + 1},1,1,1,9,9,1,1,1\n" for n in range(9))})
    data.write({"out/v.txt": "\n".join(rows)})
    assert data.counts("{format: mot, path: truth}", source) == (9, 0, 3)


def test_a_near_copy_in_a_file_that_is_sorted_by_score_is_no_padding(data):
    rows = [f"i{n} uav {0.9 - nth / 1000} 10 10 30 30" for nth, n in enumerate([0, 1, 2, 0, 3, 4])]
    data.write({**truth(5), "out/all.txt": "\n".join(rows)})
    assert data.counts(COCO, TABLE_OUT) == (5, 5, 1)

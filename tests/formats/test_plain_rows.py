"""The quick way with plain rows gives what the ``csv`` module gives."""

import random
from itertools import count, islice

import pytest

from pytest_detgate.core.errors import DataError
from pytest_detgate.formats.parsing import context, rows

_ODD_CELLS = ["", " ", "-0", "1e1", "1e999", "nan", "007", "+1", ".5", "1.250", "[1]", '"1"', "x"]
_ODD_ENDS = ["", "\n\n", "\r\n", "\r", " \n", ",\n"]
_SOURCES = {
    "{format: mot, path: t}": "{n} {n} 10.5 20 30 40.25 1 1 1",
    "{format: yolo, path: t, names: [a, b], image_size: [64, 64]}": "1 0.5 0.5 0.25 0.125",
    "{format: table, path: t, columns: [image, class, x, y, w, h]}": "{n} 7 1 2.5 3 4",
}


def _files(row, rng):
    """Gives three files, with one oddity, since the order of faults depends on the batches."""
    separator, lengths = rng.choice(",; \t"), [30, *rng.choices([0, 1, 30], k=2)]
    rng.shuffle(lengths)
    rows = ([*row.format(n=n).split(), "\n"] for n in count(1))
    files = [list(islice(rows, length)) for length in lengths]
    odd = rng.choice([line for lines in files for line in lines])
    at = rng.randrange(len(odd) - 1)
    odd[at : at + 1], odd[-1] = rng.choice(
        [([rng.choice(_ODD_CELLS)], "\n"), ([odd[at]], rng.choice(_ODD_ENDS)), ([], "\n")]
    )
    return {
        f"t/{name}.txt": "".join(separator.join(cells) + end for *cells, end in lines)
        for name, lines in zip("abc", files, strict=True)
    }


def _outcome(data, source):
    try:
        found = data.read(source)
    except DataError as error:
        return str(error)
    places = [str(found.set.places.of(row)) for row in range(len(found.truths))]
    return found.truths, places, list(found.set.images.ids)


@pytest.mark.parametrize(("source", "row"), _SOURCES.items())
@pytest.mark.parametrize("batch_bytes", [1, 100_000])
def test_boxes_lines_and_errors_are_the_same(data, monkeypatch, source, row, batch_bytes):
    monkeypatch.setattr(rows, "_ROWS_IN_BATCH", 4)
    monkeypatch.setattr(context, "BATCH_BYTES", batch_bytes)
    kinds = set()
    for rng in map(random.Random, range(25)):
        data.write(_files(row, rng))
        quick = _outcome(data, source)
        with monkeypatch.context() as patch:
            patch.setattr(rows, "split_plain", lambda *_: None)
            assert quick == _outcome(data, source)
        kinds.add(type(quick))
    assert kinds == {str, tuple}

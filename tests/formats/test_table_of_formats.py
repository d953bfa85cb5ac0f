"""The table of formats, and the options that a reader is given."""

import pickle
import subprocess
import sys

import pytest

from pytest_detgate.formats import FORMATS
from pytest_detgate.formats.recognition import FileSample
from pytest_detgate.spec import load_spec
from pytest_detgate.spec.sources import TruthSource
from tests.formats.samples import TABLE, plus


@pytest.mark.parametrize("name", FORMATS)
def test_every_row_has_a_reader_and_only_keys_that_exist(name):
    row = FORMATS[name]
    assert callable(row.module().read)
    assert not row.recognises(FileSample())
    assert set(row.keys) <= set(TruthSource.valid_keys())


def test_the_table_imports_no_reader_and_no_spec():
    code = "import sys, pytest_detgate.formats; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "lxml", "pytest_detgate.spec"}.intersection(loaded)


def test_options_differ_only_by_what_changes_the_reading(data):
    def options(truth):
        return load_spec(data.spec(truth)).truth.read_options()

    plain = options(TABLE)
    assert {plain, pickle.loads(pickle.dumps(plain)), options(plus(TABLE, "names: [a]"))} == {plain}
    assert options(plus(TABLE, "pixels: inclusive")) != plain

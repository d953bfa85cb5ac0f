import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import jsonschema
import pytest
import yaml

EXAMPLE = Path(__file__).parents[2] / "example_project"


@pytest.fixture
def validator(folder):
    schema = json.loads(folder.detgate("schema").out)
    validator = jsonschema.validators.validator_for(schema, default=None)
    validator.check_schema(schema)
    return validator(schema)


def test_version(folder):
    assert folder.detgate("--version").out == f"detgate {version('pytest-detgate')}\n"


@pytest.mark.parametrize("command", [[], ["init"]])
def test_help_has_examples(folder, command):
    run = folder.detgate(*command, "--help")
    assert run.code == 0
    assert "examples:\n  detgate init " in run.out


def test_no_command_is_a_usage_error(folder):
    run = folder.detgate()
    assert run.code == 2
    assert "{init,schema}" in run.err


def test_starting_imports_no_heavy_library():
    code = "import sys, pytest_detgate.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pytest", "yaml"}.intersection(loaded)


def test_the_schema_describes_every_key(validator):
    sections = [validator.schema, *validator.schema["$defs"].values()]
    assert all(key["description"] for own in sections for key in own["properties"].values())


@pytest.mark.parametrize("name", ["airspace", "bright_spots", "drones"])
def test_the_schema_accepts_the_example(validator, name):
    validator.validate(yaml.safe_load((EXAMPLE / f"{name}.detgate.yaml").read_text()))


def test_the_schema_accepts_what_init_writes(validator, folder):
    folder.coco_truth()
    folder.coco_found()
    assert folder.init("--sizes", "30", "--merge", "flyer=bird,plane").code == 0
    validator.validate(folder.spec())


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("min_score:", "minscore:"),
        ("max_miss_rate:", "max_mis_rate:"),
        ("format: voc-results", "format: voc_results"),
        ("  images: data", "  pictures: data"),
        ("max_side:", "max_size:"),
        ("iou: 0.01", "iou: 50"),
        ("max_misses: 0", "max_misses: -1"),
        ("max_misses_increase", "max_recall_increase"),
    ],
)
def test_the_schema_rejects_typos(validator, right, wrong):
    text = (EXAMPLE / "drones.detgate.yaml").read_text()
    assert right in text
    assert not validator.is_valid(yaml.safe_load(text.replace(right, wrong)))

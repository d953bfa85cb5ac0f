"""Specs as people type and save them mean what they seem to."""

import pytest

from pytest_detgate.spec import load_spec

REST = """
    sizes:
      small: {max_side: 10}
      large: rest
    gates:
      - class: 无人机
        size: small
        max_miss_rate: 50%
"""


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "  \n\n").rstrip().encode(),
        lambda text: f"%YAML 1.2\n---\n{text}...\n".encode(),
        lambda text: f"---\n{text}---\n".encode(),
        lambda text: text.replace("50%", "'50 %'").encode(),
        lambda text: text.replace("50%", "5e-1").encode(),
        lambda text: text.replace("path: truth", r"path: .\truth").encode(),
    ],
)
def test_the_same_result_however_it_is_saved(project, save):
    truths = {"a": ["无人机 0 0 10 10", "无人机 20 0 30 10"]}
    path = project.scene(truths, {"a": ["无人机 0.9 0 0 10 10"]}, REST)
    path.write_bytes(save(path.read_text(encoding="utf-8")))
    gate = project.gates()["无人机::small-max_miss_rate"]
    assert (gate.outcome, gate.value, gate.limit) == ("passed", 0.5, 0.5)


@pytest.mark.parametrize("name", ["no", "on", "010", "000123", "1.10", "null", "1e3", "12:30"])
def test_names_that_yaml_would_convert_stay_as_typed(project, name):
    rest = f"classes:\n  - {name}\ngates:\n  - class: {name}\n    max_misses: 0"
    project.scene({"a": [f"{name} 0 0 9 9"]}, {"a": [f"{name} 0.9 0 0 9 9"]}, rest)
    (gate,) = project.evaluate().gates
    assert (gate.class_name, gate.outcome) == (name, "passed")


@pytest.mark.parametrize(
    ("key", "spellings", "value"),
    [
        ("min_score", [".5", "+0.50", "5E-1", "' 0.5 '"], 0.5),
        ("keypoints", ["1_000", "01000", "+1000", "1000.0"], 1000),
        ("track_ids", ["true", "Yes", "ON", "y", "1"], True),
        ("track_ids", ["false", "No", "OFF", "n", "0"], False),
    ],
)
def test_the_spellings_of_numbers_and_booleans(project, key, spellings, value):
    for text in spellings:
        rest = f"baseline: {{format: yolo, path: a, {key}: {text}}}\ngates: [{{max_misses: 0}}]"
        assert getattr(load_spec(project.scene({}, {}, rest)).baseline, key) == value


def test_anchors_and_merge_keys(project):
    rest = """
        gates:
          - &strict {class: a, max_misses: 0, max_false_positives: 0}
          - {<<: *strict, class: b, max_misses: 3}
    """
    project.scene({"i": ["a 0 0 9 9", "b 0 0 9 9"]}, {"i": ["a 0.9 0 0 9 9"]}, rest)
    assert {name: gate.limit for name, gate in project.gates().items()} == {
        "a::max_misses": 0,
        "a::max_false_positives": 0,
        "b::max_misses": 3,
        "b::max_false_positives": 0,
    }


def test_paths_expand_and_are_relative_to_the_spec(project, monkeypatch, tmp_path):
    path = project.scene({"a": ["a 0 0 9 9"]}, {"a": ["a 0.9 0 0 9 9"]}, "gates: [{max_misses: 0}]")
    text = path.read_text().replace("path: truth", "path: ~/truth")
    path.write_text(text.replace("path: predictions", "path: '${RUN}ions'"))
    monkeypatch.setenv("RUN", "predict")
    monkeypatch.chdir(tmp_path)
    assert project.evaluate().passed

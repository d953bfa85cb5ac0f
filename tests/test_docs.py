"""The manual's specs load, its Python runs, and its links lead somewhere."""

import re
import textwrap
from pathlib import Path

import pytest
import yaml

from pytest_detgate.spec import load_spec
from tests.videos import target, write

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / name for name in ("README.md", "CHANGELOG.md", "benchmarks/README.md")]
PAGES += sorted((ROOT / "docs").glob("*.md"))
SURROUNDINGS = {
    "truth": {"format": "coco", "path": "truth.json"},
    "predictions": {"format": "coco", "path": "predictions.json"},
    "sizes": "coco",
    "slices": {"night": {"images": "night/*"}},
    "gates": [{"max_misses": 0}],
}


def blocks(language, pages=PAGES):
    for page in pages:
        text = page.read_text(encoding="utf-8")
        for found in re.finditer(rf"^ *```{language}\n(.*?)^ *```", text, re.DOTALL | re.MULTILINE):
            line = text.count("\n", 0, found.start()) + 1
            yield pytest.param(textwrap.dedent(found[1]), id=f"{page.name}:{line}")


@pytest.mark.parametrize("block", list(blocks("yaml")))
def test_every_spec_shown_loads(block, tmp_path, monkeypatch):
    shown = yaml.load(block, yaml.BaseLoader)
    assert isinstance(shown, dict)
    if re.match(r"# \S*(\.github|\.gitlab-ci|data\.ya?ml)", block):
        return  # Another kind of file, which its first line names.
    for variable in re.findall(r"\$\{(\w+)\}", block):
        monkeypatch.setenv(variable, "set")
    missing = {key: value for key, value in SURROUNDINGS.items() if key not in shown}
    if "candidates" in shown:
        del missing["predictions"]
    path = tmp_path / "shown.detgate.yaml"
    path.write_text(block + (yaml.dump(missing) if missing else ""), encoding="utf-8")
    assert load_spec(path).gates


@pytest.mark.parametrize("block", list(blocks("python", [ROOT / "docs/api.md"])))
def test_the_api_examples_run(block, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert "assert" in block
    exec(block, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("number", [0, 1], ids=["still images", "video"])
def test_the_readme_shows_the_real_failure(pytester, monkeypatch, number):
    commands = [block.values[0] for block in blocks("sh", [ROOT / "README.md"])]
    command = [text for text in commands if "--detgate-predictions" in text][number]
    shown = list(blocks("text", [ROOT / "README.md"]))[number].values[0]
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("COLUMNS", "80")
    arguments = [word for word in command.split() if "example_project" in word]
    result = pytester.runpytest_subprocess(*arguments, "-pno:cacheprovider")
    for excerpt in shown.split("[...]\n"):
        assert excerpt in result.stdout.str()


WORKED_TARGETS = re.findall(
    r"^\| `([Hm.]+)` \| `(\d of \d)` \| (\d) \| (.+?)(?: s)? \| (.+?) s \|$",
    (ROOT / "docs/video.md").read_text(encoding="utf-8"),
    re.MULTILINE,
)


@pytest.mark.parametrize("row", range(5))
def test_the_worked_examples_of_targets_are_right(project, row):
    letters, confirm, *shown = WORKED_TARGETS[row]
    limits = "max_missed_targets: 0, max_time_to_detect: 0s, max_dropout: 0s"
    write(project, [target("a", letters)], f"video: {{confirm: {confirm}}}\ngates: [{{{limits}}}]")
    values = [gate.value for gate in project.evaluate().gates]
    assert values == [float(text.replace("infinite", "inf")) for text in shown]

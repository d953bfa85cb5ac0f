"""The page on a team's week is followed as a reader would, on a copy of the example."""

import re
import shutil
from pathlib import Path

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(?:`(\S+)`:\n\n)?^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def save(path, text):
    """Writes a new file. In one that exists, each line replaces that with its key, or is added."""
    if not path.exists():
        path.write_text(text)
        return
    new = {line.partition(":")[0]: line for line in text.splitlines()}
    kept = [new.pop(line.partition(":")[0], line) for line in path.read_text().splitlines()]
    path.write_text("\n".join([*kept, *new.values(), ""]))


def test_the_commands_give_the_output_that_the_page_shows(project, monkeypatch):
    for folder in ("data", "predictions"):
        shutil.copytree(ROOT / "example_project" / folder, project.path / folder)
    monkeypatch.setenv("COLUMNS", "80")
    output, exit_codes = "", []
    for file, language, text in BLOCK.findall((ROOT / "docs/workflow.md").read_text("utf-8")):
        if file:
            save(project.path / file, text)
        elif language == "sh":
            for program, *arguments in map(str.split, text.splitlines()):
                if program == "cat":
                    output = (project.path / arguments[0]).read_text()
                else:
                    result = project.run(*arguments)
                    output = result.stdout.str()
                    exit_codes.append(result.ret)
        else:
            for excerpt in text.split("[...]\n"):
                assert excerpt.strip("\n") in output
    assert exit_codes == [0, 1, 1, 1, 0, 0]


def test_a_stored_baseline_does_not_call_its_low_scores_no_output(project):
    truths = {image: ["UAV 0 0 9 9"] for image in "ab"}
    detections = {"a": ["UAV 0.9 0 0 9 9"], "b": ["UAV 0.1 0 0 9 9"]}
    project.scene(truths, detections, "gates: [{max_new_misses: 0}]")
    project.evaluate(update=True)
    project.run().stdout.fnmatch_lines(
        ["predictions *; 1 detection, 0 images with no output*", "stored baseline *; 1 detection"]
    )

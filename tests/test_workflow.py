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

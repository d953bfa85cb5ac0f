"""Runs the tests or the example from a fresh clone, with nothing but Python installed.

    python tests/run.py [PYTEST ARGUMENTS]            the tests
    python tests/run.py example [PYTEST ARGUMENTS]    the example project

Each has a virtual environment of its own, which is made again when pyproject.toml changes.
Paths in the arguments are relative to the top of the clone.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def set_up(name, extra):
    """The Python of an environment that holds this clone and one of its extras."""
    folder = ROOT / f".venv-{name}"
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    stamp = folder / "installed-from"
    wanted = f"{ROOT} {sys.version}\n".encode() + (ROOT / "pyproject.toml").read_bytes()
    if not (python.exists() and stamp.exists() and stamp.read_bytes() == wanted):
        print(f"Setting up {folder.name}; later runs reuse it.", flush=True)
        venv.create(folder, clear=True, symlinks=os.name != "nt", with_pip=True)
        # The pip that comes with early releases of Python 3.10 cannot install an editable clone.
        for packages in (["pip>=21.3"], ["--editable", f".[{extra}]"]):
            install = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
            if subprocess.call([*install, *packages], cwd=ROOT):
                sys.exit("The set-up failed, for the reason that pip gives above.")
        stamp.write_bytes(wanted)
    return python


def main(arguments):
    if arguments[:1] == ["example"]:
        python = set_up("example", extra="html,video")
        arguments = ["-o", "testpaths=example_project", *arguments[1:]]
    else:
        python = set_up("tests", extra="test")
        arguments = ["-n", "auto", *arguments]
    return subprocess.call([python, "-m", "pytest", *arguments], cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

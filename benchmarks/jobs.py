"""Commands that are measured in turn, each in a process and a folder of its own."""

from __future__ import annotations

import json
import math
import mmap
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import yaml

ROOT = Path(__file__).parent.parent
SPEC = "gate.detgate.yaml"
STORED = "gate.detgate.baseline.json"
PYTEST = ("-m", "pytest", "-q")
WITHOUT_PLUGIN = ("-p", "no:detgate")


class BenchmarkError(Exception):
    """A command failed, or two of them disagree, so their times mean nothing."""


@dataclass(frozen=True)
class Job:
    arguments: tuple[str, ...]
    """For the Python interpreter."""
    files: dict[str, str] = field(default_factory=dict)
    """What its folder holds at the start."""
    status: int | None = 0
    """None allows gates to pass or to fail."""


@dataclass(frozen=True)
class Measured:
    seconds: float
    megabytes: float
    added_megabytes: float
    """The peak, less what a step's process held before the step."""
    values: dict[str, float]


def step(name, times=1, files=None, **arguments):
    return Job(("-m", "benchmarks.steps", name, str(times), json.dumps(arguments)), files or {})


def spec_file(spec):
    return {SPEC: yaml.safe_dump(json.loads(json.dumps(spec)))}  # The copy leaves no aliases.


def pytest_run(spec, *options, files=None, status=0):
    arguments = (*PYTEST, SPEC, "--detgate-json", "report.json", *options)
    return Job(arguments, spec_file(spec) | (files or {}), status)


def peer_run(**gate):
    test = (ROOT / "benchmarks" / "peer_gate.py").read_text()
    files = {"test_gate.py": test, "gate.json": json.dumps(gate)}
    return Job((*PYTEST, *WITHOUT_PLUGIN, "test_gate.py"), files)


def run(job, folder, mode="time"):
    for name, text in {"pytest.ini": "", **job.files}.items():
        (folder / name).write_text(text)
    unset = ("PYTEST_", "PYTHONDONTWRITEBYTECODE")  # An installed package has its bytecode.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(unset)}
    stopwatch = (sys.executable, "-m", "benchmarks.stopwatch", "stopwatch.json", mode)
    output = subprocess.run(
        (*stopwatch, sys.executable, *job.arguments),
        cwd=folder,
        env=environment | {"PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ).stdout
    found = _read(folder / "stopwatch.json") | _read(folder / "answer.json")
    if found.get("status") not in ((0, 1) if job.status is None else (job.status,)):
        raise BenchmarkError(
            f"python {' '.join(job.arguments)} exited with {found.get('status')}, "
            f"not {job.status}:\n{output[-3000:]}"
        )
    specs = _read(folder / "report.json").get("specs", ())
    gates = [gate for spec in specs for gate in spec["gates"]]
    if errors := [gate["id"] for gate in gates if gate["outcome"] == "error"]:
        raise BenchmarkError(f"{errors[0]} met an error:\n{output[-3000:]}")
    values = found.get("values", {gate["id"].split("::", 1)[1]: gate["value"] for gate in gates})
    added = max(found["peak"] - found.get("resident", 0), mmap.PAGESIZE)
    return Measured(found["seconds"], found["peak"] / 1e6, added / 1e6, values)


def written_by(job, name):
    """Runs a job, and gives the text of a file that it writes."""
    with tempfile.TemporaryDirectory() as folder:
        run(job, Path(folder))
        return Path(folder, name).read_text()


def stored_baseline(spec):
    """Gives the file that an update writes, as a job's `files`."""
    return {STORED: written_by(pytest_run(spec, "--detgate-update"), STORED)}


def _read(path):
    return json.loads(path.read_text()) if path.exists() else {}


def in_turn(jobs, repeats):
    """The first round gives the peak memory, and the best round the time."""
    rounds = {name: [] for name in jobs}
    for mode in ["memory"] + ["time"] * repeats:
        for name, job in jobs.items():
            with tempfile.TemporaryDirectory() as folder:
                rounds[name].append(run(job, Path(folder), mode))
    return {
        name: replace(results[0], seconds=min(result.seconds for result in results))
        for name, results in rounds.items()
    }


def check_agreement(results, expected=None):
    """Each result must hold the expected values, which are the first one's unless given."""
    expected = expected or next(iter(results.values())).values
    if not expected:
        raise BenchmarkError(f"{next(iter(results))} gave no counts.")
    for name, result in results.items():
        for key, value in expected.items():
            found = result.values.get(key)
            if None in (found, value) or not math.isclose(found, value, rel_tol=0, abs_tol=1e-9):
                raise BenchmarkError(f"{name} gives {found} for {key}, and another {value}.")
    return results

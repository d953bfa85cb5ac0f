"""Time detgate on seeded synthetic data, and print the results as Markdown."""

from __future__ import annotations

import argparse
import os
import platform
import re
import sys
import tempfile
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks import peers
from benchmarks.data import Data
from benchmarks.jobs import BenchmarkError, in_turn
from benchmarks.scenes import AWKWARD, WORKLOADS

# Each part is a function of that name in a module, and yields Markdown.
PARTS = {
    **dict.fromkeys(("matching", "runs", "folders", "ap", "full_ap", "awkward"), "against_peers"),
    "video": "on_video",
    **dict.fromkeys(("criteria", "features", "checks", "readers", "commands"), "against_itself"),
    "significance": "against_itself",
    "workflow": "workflow",
    "models": "models",
    "calibration": "calibration",
}
TIMED_PARTS = [name for name in PARTS if name != "calibration"]


@dataclass(frozen=True)
class Bench:
    folder: Path
    chosen: list[str]
    seed: int
    scale: float
    repeats: int

    def data(self, shape, model=0):
        return Data(self.folder, shape.scaled(self.scale), self.seed, model)

    def workloads(self, shapes):
        return ((name, self.data(shape)) for name, shape in shapes.items() if name in self.chosen)

    @property
    def briefly(self):
        """For steps that repeat within their process, and for figures that have no goal."""
        return replace(self, repeats=self.repeats // 2)

    def measure(self, jobs):
        return in_turn(jobs, self.repeats)


def _options(arguments):
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    shapes = [*WORKLOADS, *AWKWARD]
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=TIMED_PARTS, help="default: all but the last")
    add("--workloads", nargs="+", choices=shapes, default=shapes)
    add("--seed", type=int, default=0)
    add("--scale", type=float, default=1, help="multiplies every data set's size")
    add("--repeats", type=int, default=2, help="rounds after the first")
    add("--data", type=Path, metavar="FOLDER", help="keep the data here, and use it again")
    options = parser.parse_args(arguments)
    if not options.scale > 0 or min(options.seed, options.repeats) < 0:
        parser.error("--scale must be above 0, and --seed and --repeats 0 or more")
    return options


def _conditions(options):
    cpu_info = Path("/proc/cpuinfo")
    named = cpu_info.exists() and re.search(r"model name\s*: (.*)", cpu_info.read_text())
    packages = ["pytest-detgate", "pytest", "numpy", *map(peers.PEERS.get, peers.installed())]
    absent = [peer for peer in peers.PEERS if peer not in peers.installed()]
    return (
        f"{named[1] if named else platform.processor()}, {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB, {platform.system()}; "
        f"Python {platform.python_version()}, "
        + ", ".join(f"{name.replace('_', '-')} {version(name)}" for name in packages)
        + f".\nSynthetic data: `--seed {options.seed} --scale {options.scale:g} "
        f"--repeats {options.repeats}`.\n"
        + (f"Not installed, and left out of every ratio: {', '.join(absent)}.\n" if absent else "")
    )


def main(arguments=None):
    options = _options(arguments)
    print(_conditions(options), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(options.data or scratch).resolve()
        bench = Bench(folder, options.workloads, options.seed, options.scale, options.repeats)
        try:
            for name in options.parts:
                part = getattr(import_module(f"benchmarks.{PARTS[name]}"), name)
                for text in filter(None, part(bench)):
                    print(text, flush=True)
        except BenchmarkError as error:
            sys.exit(f"The part {name!r} failed: {error}")


if __name__ == "__main__":
    main()

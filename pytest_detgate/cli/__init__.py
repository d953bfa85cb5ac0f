"""The ``detgate`` command. It imports what a subcommand needs only when that is chosen."""

from __future__ import annotations

import argparse
import io
import json
import sys
from collections.abc import Sequence
from contextlib import suppress

from pytest_detgate.cli.flags import add_init_flags
from pytest_detgate.core.errors import DetgateError

_EXAMPLES = """examples:
  detgate init labels runs/val/predictions.json --min-score 0.25
  detgate schema > detgate.schema.json

To run the gates of a spec, use pytest."""

_INIT = """Write a first spec. Each limit is the value that your model has now.

init finds as many settings as it can from the files. If it needs more, it stops and says
which flags to add. It never overwrites a file, and it writes only a spec that passes."""

_INIT_EXAMPLES = """examples:
  detgate init instances_val.json results.json --min-score 0.25
  detgate init data.yaml runs/detect/val/labels --min-score 0.25 --sizes coco
  detgate init Anti-UAV/val results --fps 25
  detgate init Annotations results --min-score 0.4 --merge UAV=UAV_S,UAV_L --sizes 10 --iou 0.3
  detgate init Annotations boxes.csv --min-score 0.5 --truth-pixels edges \\
      --predictions-columns image,class,score,x,y,w,h"""


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    flags = parser.parse_args(arguments)
    if flags.version:
        from importlib.metadata import version

        print("detgate", version("pytest-detgate"))
    elif flags.command == "schema":
        from pytest_detgate.spec.schema import json_schema

        with suppress(BrokenPipeError):
            print(json.dumps(json_schema(), indent=2), flush=True)
    elif flags.command == "init":
        return _init(flags)
    else:
        parser.error("choose a command")
    return 0


def _init(flags: argparse.Namespace) -> int:
    from pytest_detgate.cli.init import init
    from pytest_detgate.reports.text import inert

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names may be in any script.
    try:
        print(inert(init(flags)))
    except DetgateError as error:
        print(inert(f"{error}\n\nNothing was written."), file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    as_written = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        prog="detgate",
        description="Helps to write specs for pytest-detgate.",
        epilog=_EXAMPLES,
        formatter_class=as_written,
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(dest="command", title="commands")
    init = commands.add_parser(
        "init",
        help="write a first spec for your labels and predictions",
        usage="%(prog)s TRUTH PREDICTIONS [options]",
        prog="detgate init",
        description=_INIT,
        epilog=_INIT_EXAMPLES,
        formatter_class=as_written,
    )
    add_init_flags(init)
    about_schema = "print the spec's JSON Schema, for completion in editors"
    commands.add_parser("schema", help=about_schema, description=about_schema.capitalize())
    return parser

"""Runs vmio and its peers alternately, and prints medians, spread, ratios and targets.

The exit status is 0 if every target is met, 1 if one is missed, and 2 if the run failed.
"""

import argparse
import importlib
import json
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from . import benchmarks, table
from .bench import ROOT, Bench, BenchError

DEFAULT_ROUNDS = 5


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    commands = parser.add_subparsers(dest="name", metavar="NAME", required=True)
    for found in pkgutil.iter_modules(benchmarks.__path__):
        module = importlib.import_module(f"{benchmarks.__name__}.{found.name}")
        about = module.__doc__ or ""
        command = commands.add_parser(found.name, help=about.split("\n")[0], description=about)
        command.set_defaults(run=module.run)
        command.add_argument("--json", type=Path, metavar="FILE", help="also write the rows here")
        command.add_argument("--rounds", type=positive, metavar="N",
                             default=getattr(module, "ROUNDS", DEFAULT_ROUNDS),
                             help="samples of each contender (default %(default)s)")
        command.add_argument("--dir", type=Path, default=Path("/var/tmp"),
                             help="a directory on the disk to measure (default %(default)s)")
        command.add_argument("--guest", action="store_true",
                             help="also measure the rows that need scripts/guest")
        if hasattr(module, "add_arguments"):
            module.add_arguments(command)
    return parser.parse_args()


def build() -> Path:
    tree = ROOT / "build-bench"
    setup = ["meson", "setup", str(tree), str(ROOT), "-Dtests=false"]
    for step in ([] if (tree / "build.ninja").exists() else [setup]) + [["ninja", "-C", str(tree)]]:
        done = subprocess.run(step, capture_output=True, text=True)
        if done.returncode:
            raise BenchError(f"the build failed:\n{done.stdout}{done.stderr}")
    return tree


def measure(arguments: argparse.Namespace) -> list[table.Row]:
    tree = build()
    rows = []
    with tempfile.TemporaryDirectory(prefix="vmio-bench.", dir=arguments.dir) as scratch:
        bench = Bench(tree, Path(scratch).resolve(), arguments.rounds, arguments.guest, arguments)
        print(table.HEADING)
        for row in arguments.run(bench):
            print(row, flush=True)
            rows.append(row)
    return rows


def main() -> int:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that mounts and files go
    try:
        rows = measure(arguments)
        load = os.getloadavg()[0]
        print(f"{arguments.rounds} rounds, Linux {os.uname().release}, load average {load:.1f}")
        if arguments.json:
            result = {"benchmark": arguments.name, "kernel": os.uname().release,
                      "load_average": load, "rows": [row.as_json() for row in rows]}
            arguments.json.write_text(json.dumps(result, indent=2) + "\n")
    except (BenchError, OSError, subprocess.SubprocessError, KeyboardInterrupt) as error:
        print(f"scripts/bench: {str(error) or 'interrupted'}", file=sys.stderr)
        return 2
    return 1 if any(row.met is False for row in rows) else 0


sys.exit(main())

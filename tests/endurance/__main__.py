"""Uses vmio hard, to see whether it loses data or hangs. VMIO_BUILD names the build directory."""
import argparse
import os
import random
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import cuts
import kills
import matrix
import soak

TRIALS = {"cuts": cuts, "kills": kills, "soak": soak, "sources": matrix}


def parse_arguments():
    parser = argparse.ArgumentParser(prog="endure", description=__doc__)
    names = parser.add_subparsers(dest="name", required=True)
    for name, trial in TRIALS.items():
        options = names.add_parser(name, help=trial.__doc__, description=trial.__doc__)
        options.add_argument("--seed", type=int, default=random.getrandbits(32),
                             help="fixes the choices, but not their timing (default: random)")
        trial.add_arguments(options)
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    if os.geteuid() != 0:
        sys.exit("endure: it needs root, to mount")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it unmounts
    sys.stdout.reconfigure(line_buffering=True)
    scratch = Path(tempfile.mkdtemp(prefix="vmio-endure-")).resolve()
    print(f"seed {arguments.seed}, in {scratch}")
    try:
        print(TRIALS[arguments.name].endure(arguments, scratch, random.Random(arguments.seed)))
    except AssertionError as fault:
        sys.exit(f"endure: {fault}\nThe files stay in {scratch}.")
    except KeyboardInterrupt:
        sys.exit(f"endure: interrupted\nThe files stay in {scratch}.")
    shutil.rmtree(scratch)


main()

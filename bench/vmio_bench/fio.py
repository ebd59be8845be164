"""fio, as the measure of what the device can do."""

import json
import os
import subprocess

from .bench import Bench
from .driver import Answer


def fio(bench: Bench, name: str, **options: int | str) -> Answer:
    """Runs one job of direct I/O on io_uring."""
    command = ["fio", "--name=peer", f"--filename={name}", "--direct=1", "--ioengine=io_uring",
               "--output-format=json", *(f"--{key}={value}" for key, value in options.items())]
    # Huge pages for its buffers, as vmio has: a device splits a request of many scattered pages.
    output = subprocess.check_output(command, cwd=bench.scratch,
                                     env={**os.environ, "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"})
    result = json.loads(output)["jobs"][0]["write" if "write" in str(options["rw"]) else "read"]
    return Answer(f"bytes={result['io_bytes']} calls={result['total_ios']} "
                  f"seconds={result['runtime'] / 1000}")

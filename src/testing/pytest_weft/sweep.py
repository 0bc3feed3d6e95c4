"""Ends a sandbox's fabrics and all that runs on their hosts.

Run as a program, it does so for a pytest that was killed, and removes the directory that is its
argument. So it imports nothing of this package.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

PATIENCE = 60
# Where a process's limit on file locks has the number of its host: see weft's src/ipc/mark.c.
HOST_SHIFT, HOST_BITS = 21, 13


def occupied_hosts() -> set[int]:
    """The numbers of the hosts that have a process, in any fabric."""
    numbers = set()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            mark = re.search(r"file locks +(\d+)", Path(f"/proc/{pid}/limits").read_text())
            if mark:
                numbers.add((int(mark[1]) >> HOST_SHIFT) % 2**HOST_BITS)
    return numbers


def end_fabrics(environment: Mapping[str, str]) -> None:
    """Those in the environment's WEFT_RUNTIME_DIR."""
    def weft(command: str, fabric: str, *arguments: str) -> bytes:
        return subprocess.run(["weft", command, "--fabric", fabric, *arguments], env=environment,
                              stdin=subprocess.DEVNULL, capture_output=True,
                              timeout=PATIENCE).stdout

    for directory in Path(environment["WEFT_RUNTIME_DIR"]).glob("*.weft-fabric"):
        status = json.loads(weft("status", directory.stem, "--json") or "{}")
        # Only a host's end reaches a server that has left its process group to be a daemon.
        occupied = occupied_hosts()
        for number, host in enumerate(status.get("hosts", []), 1):
            if number in occupied:
                weft("fault", directory.stem, "power-off", host["name"])
        weft("down", directory.stem)


if __name__ == "__main__":
    end_fabrics(os.environ)
    shutil.rmtree(sys.argv[1], ignore_errors=True)

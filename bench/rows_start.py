"""What a fabric costs when it does nothing."""

import json
import time
from pathlib import Path

from framework import WEFT, Probe, Row, fabric, pinned, program, run


def start_up(*options: str) -> Probe:
    command = ["run", "--private", *options, "--", "true"]

    def measure() -> float:
        start = time.perf_counter()
        run([WEFT, *command])
        return (time.perf_counter() - start) * 1000

    return Probe(" ".join(["weft", *command]), measure)


def idle_cpu() -> float:
    with fabric() as net:
        daemon = json.loads(run([WEFT, "status", "--json", "--fabric", net.name]))["pid"]
        used = []
        for pause in [1.1, 1]:
            time.sleep(pause)
            used.append(int(Path(f"/proc/{daemon}/schedstat").read_text().split()[0]))
    return (used[1] - used[0]) / 1e7


def exec_loop(name: str, way: str, *prefix: str) -> Probe:
    return Probe(name, lambda: float(run(pinned(0, [*prefix, program("exec_loop"), way, 2000]))))


UNDER_WEFT = [WEFT, "run", "--private", "--"]
HOOKED = exec_loop("/bin/true under weft run", "hooked", *UNDER_WEFT)

ROWS = [
    Row(start_up(), "ms", at_most=50),
    Row(start_up("--hosts", "256"), "ms", at_most=2000),
    Row(start_up("--hosts", "256", "--adapters", "8"), "ms", at_most=2000),
    Row(start_up("--hosts", "256", "--rails", "8"), "ms", at_most=2000),
    Row(HOOKED, "us", exec_loop("the same, past the exec hooks", "direct", *UNDER_WEFT),
        at_most=1.05),
    Row(HOOKED, "us", exec_loop("/bin/true without weft", "hooked")),
    Row(Probe("idle daemon", idle_cpu), "% CPU", at_most=0.01),
]

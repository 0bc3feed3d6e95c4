"""weft explore: a whole search, what each run adds, and how the runs grow with the traffic."""

import json
import subprocess
import tempfile
import time
from collections.abc import Mapping

from framework import TIMEOUT, WEFT, Command, Probe, Row, fabric, run

ALONE: Command = ["ibv_devinfo", "-v"]


def rping(count: int) -> Command:
    return ["sh", "-c", f"weft run --host h1 -- rping -s -C {count} & weft wait listening h1:7174"
                        f" && weft run --host h2 -- rping -c -a h1 -C {count} && wait $!"]


def explore(command: Command, *options: str) -> Mapping[str, float]:
    """The report's numbers, with the seconds as they look from outside."""
    with tempfile.NamedTemporaryFile("r") as report:
        start = time.perf_counter()
        result = subprocess.run([WEFT, "explore", "--json", report.name, *options, "--",
                                 *map(str, command)],
                                capture_output=True, text=True, timeout=5 * TIMEOUT)
        seconds = time.perf_counter() - start
        if result.returncode not in (0, 1):
            raise RuntimeError(f"weft explore failed:\n{result.stderr}")
        return {"runs": json.load(report)["runs"], "seconds": seconds}


def rping_figure(name: str, count: int, figure: str) -> Probe:
    return Probe(name, lambda: explore(rping(count))[figure])


def overhead(net: str) -> Probe:
    """Of a program that cannot hang, with one run at a time."""
    def measure() -> float:
        repeats = 20
        loop = f"for i in $(seq {repeats}); do {' '.join(map(str, ALONE))}; done"
        with fabric("--net", net) as running:
            start = time.perf_counter()
            run(running.on("h1", ["sh", "-c", loop]))
            own = (time.perf_counter() - start) / repeats
        report = explore(ALONE, "--net", net, "--jobs", "1")
        return (report["seconds"] / report["runs"] - own) * 1000

    return Probe(f"a run of weft explore --net {net}, beyond ibv_devinfo's own time", measure)


ROWS = [
    Row(rping_figure("weft explore, rping -C 3", 3, "seconds"), "s", at_most=60),
    Row(overhead("own"), "ms", at_most=50),
    Row(overhead("shared"), "ms", at_most=50),
    Row(rping_figure("its runs for rping -C 30", 30, "runs"), "runs",
        rping_figure("for rping -C 3", 3, "runs"), at_most=2),
]

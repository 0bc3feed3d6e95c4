"""How quickly the subnet follows a change."""

import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from framework import TIMEOUT, WEFT, Fabric, Probe, Row, fabric, run


def milliseconds_until(condition: Callable[[], bool]) -> float:
    start = time.perf_counter()
    while not condition():
        if time.perf_counter() - start > TIMEOUT:
            raise RuntimeError("the subnet did not get there")
        time.sleep(0.002)
    return (time.perf_counter() - start) * 1000


@contextmanager
def opensm(net: Fabric) -> Iterator[float]:
    """Runs OpenSM on h2 from when the subnet is up. Gives the time that this took."""
    with tempfile.TemporaryDirectory() as directory:
        log = Path(directory, "log")
        log.touch()
        command = net.on("h2", ["/usr/sbin/opensm", "-F", os.devnull, "-d2", "-f", log])
        places = {"OSM_TMP_DIR": directory, "OSM_CACHE_DIR": directory}
        with subprocess.Popen([str(word) for word in command], env=os.environ | places,
                              stdout=subprocess.DEVNULL) as process:
            try:
                yield milliseconds_until(lambda: "SUBNET UP" in log.read_text())
            finally:
                process.terminate()


def bring_up() -> float:
    with fabric("--hosts", "256", "--sm", "none") as net, opensm(net) as elapsed:
        return elapsed


def is_sm_clear() -> float:
    with fabric("--sm", "none") as net, opensm(net):
        status = json.loads(run([WEFT, "status", "--json", "--fabric", net.name]))
        query = net.on("h1", ["/usr/sbin/smpquery", "-D", "portinfo", "0,1,2"])
        os.kill(status["hosts"][1]["processes"][0]["pid"], signal.SIGKILL)
        return milliseconds_until(lambda: "IsSM\n" not in run(query))


def reroute() -> float:
    with fabric("--hosts", "256") as net:
        start = time.perf_counter()
        run([WEFT, "fault", "--fabric", net.name, "link-down", "s1:19"])
        return (time.perf_counter() - start) * 1000


ROWS = [
    Row(Probe("OpenSM brings up 256 hosts", bring_up), "ms"),
    Row(Probe("kill -9 of OpenSM until smpquery shows no IsSM", is_sm_clear), "ms", at_most=100),
    Row(Probe("weft fault link-down with its reroute, 256 hosts", reroute), "ms"),
]

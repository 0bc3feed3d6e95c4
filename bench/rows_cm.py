"""rdma_cm connections, one after another, each with its QP and a round trip."""

import re
import subprocess

from framework import BUILD, WEFT, Probe, Row, fabric, run
from released import released_weft
from rows_events import beside_busy


def rates(count: int, label: str, weft: str = WEFT) -> list[float]:
    """Connections a second, from the lines of cm_many's client that begin with `label`."""
    command = ["prlimit", "--nofile=1024", BUILD / "tests/programs/cm_many"]
    arguments = ["127.1.0.1", 7471, count]
    with fabric(weft=weft) as net:
        words = [str(word) for word in net.on("h1", [*command, "server", *arguments])]
        with subprocess.Popen(words, stdout=subprocess.PIPE) as server:
            assert server.stdout and server.stdout.readline()
            text = run(net.on("h2", [*command, "client", *arguments]))
            server.communicate()
    return [float(rate) for rate in re.findall(rf"^(?:{label}) \d+: (\d+)", text, re.M)]


def whole_lives(released: bool = False) -> Probe:
    def measure() -> float:
        both = rates(1000, "opened|closed", released_weft() if released else WEFT)
        return 1 / sum(1 / rate for rate in both)

    return Probe("rdma_cm, opening and closing" + ", last release" * released, measure)


def growth() -> float:
    thousands = rates(10_000, "up to")
    return thousands[0] / thousands[-1]


ROWS = [
    Row(whole_lives(), "connections/s", whole_lives(released=True), at_least=3),
    Row(beside_busy(whole_lives()), "connections/s", beside_busy(whole_lives(released=True)),
        at_least=1),
    Row(Probe("rdma_cm, cost of the last thousand of 10,000 connections", growth), "x the first",
        at_most=2),
]

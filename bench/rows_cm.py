"""Opening 10,000 rdma_cm connections, one after another, each with its QP and a round trip."""

import re
import subprocess

from framework import BUILD, Probe, Row, fabric, run

COUNT = 10_000

unused: list[list[float]] = []  # a run is long, so both rows take their figure from the same one


def rates() -> list[float]:
    """Connections a second, for each thousand."""
    command = ["prlimit", "--nofile=1024", BUILD / "tests/programs/cm_many"]
    arguments = ["127.1.0.1", 7471, COUNT]
    with fabric() as net:
        words = [str(word) for word in net.on("h1", [*command, "server", *arguments])]
        with subprocess.Popen(words, stdout=subprocess.PIPE) as server:
            assert server.stdout and server.stdout.readline()
            text = run(net.on("h2", [*command, "client", *arguments]))
            server.communicate()
    return [float(rate) for rate in re.findall(r"^up to \d+: (\d+)", text, re.M)]


def overall() -> float:
    unused.append(rates())
    return len(unused[-1]) / sum(1 / rate for rate in unused[-1])


def growth() -> float:
    thousands = unused.pop() if unused else rates()
    return thousands[0] / thousands[-1]


ROWS = [
    Row(Probe(f"rdma_cm, opening {COUNT:,} connections", overall), "connections/s"),
    Row(Probe("rdma_cm, cost of the last thousand connections", growth), "x the first", at_most=2),
]

"""`weft sockets` beside the kernel's TCP on loopback, and beside stock rsockets on weft."""

import json
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from framework import WEFT, Command, Probe, Row, fabric, free_port, pinned, program, run, serving

SERVER = "127.1.0.1"
SWITCH = [WEFT, "sockets", "--require-rdma", "--"]

Pair = Callable[[int], tuple[Command, Command]]


def over_tcp(pair: Pair) -> str:
    port = free_port()
    server, client = pair(port)
    with serving(server, port):
        return run(pinned(1, client))


def over_switch(pair: Pair) -> str:
    port = free_port()
    server, client = pair(port)
    with fabric() as net, serving(net.on("h1", [*SWITCH, *server]), port):
        return run(pinned(1, net.on("h2", [*SWITCH, *client])))


def over_rsockets(pair: Pair) -> str:
    library = next(Path("/usr/lib").glob("*/rsocket/librspreload.so"))
    preload = ["sh", "-c", f'LD_PRELOAD={library}:$LD_PRELOAD exec "$@"', "sh"]
    port = free_port()
    server, client = pair(port)
    with fabric() as net:
        def listens(port: int) -> bool:
            return f":{port}" in run([WEFT, "status", "--fabric", net.name])

        with serving(net.on("h1", [*preload, *server]), port, listens):
            return run(pinned(1, net.on("h2", [*preload, *client])))


def sockperf(port: int) -> tuple[Command, Command]:
    where = ["--tcp", "-i", SERVER, "-p", port]
    return (["sockperf", "server", *where],
            ["sockperf", "ping-pong", *where, "-t", 1, "--mps", 2_000_000])


def redis(port: int) -> tuple[Command, Command]:
    return (["redis-server", "--bind", SERVER, "--port", port, "--protected-mode", "no"],
            ["redis-benchmark", "-h", SERVER, "-p", port, "-c", 1, "-n", 50_000, "-t", "get", "-q"])


def iperf3(port: int) -> tuple[Command, Command]:
    return (["iperf3", "-s", "-B", SERVER, "-p", port],
            ["iperf3", "-c", SERVER, "-p", port, "-t", 1, "--json"])


def figure(pattern: str) -> Callable[[str], float]:
    return lambda text: float(re.findall(pattern, text)[-1])


def throughput(text: str) -> float:
    return float(json.loads(text)["end"]["sum_received"]["bits_per_second"]) / 1e9


@cache
def probe(name: str, carry: Callable[[Pair], str], pair: Pair,
          read: Callable[[str], float]) -> Probe:
    return Probe(name, lambda: read(carry(pair)))


def idle(name: str, column: int) -> Probe:
    def pair(port: int) -> tuple[Command, Command]:
        server = [program("idle_sockets"), port, 1000]
        return server, [*server, SERVER]

    return probe(f"weft sockets, 1,000 idle connections, {name}", over_switch, pair,
                 lambda text: float(text.split()[column]))


def beside(name: str, pair: Pair, read: Callable[[str], float], unit: str, rsockets: bool = True,
           at_most: float | None = None, at_least: float | None = None) -> list[Row]:
    ours = probe(f"weft sockets, {name}", over_switch, pair, read)
    rows = [Row(ours, unit, probe(f"TCP, {name}", over_tcp, pair, read), at_most, at_least)]
    if rsockets:
        rows.append(Row(ours, unit, probe(f"rsockets, {name}", over_rsockets, pair, read)))
    return rows


ROWS = [
    *beside("sockperf ping-pong", sockperf, figure(r"Latency is ([\d.]+)"), "us", at_most=0.2),
    # Debian's rsockets has no epoll, without which redis cannot run.
    *beside("redis-benchmark -c 1", redis, figure(r"([\d.]+) requests per second"), "requests/s",
            rsockets=False, at_least=2),
    *beside("iperf3", iperf3, throughput, "Gb/s", at_least=1),
    Row(idle("memory", 0), "KiB each", at_most=256),
    Row(idle("CPU", 1), "% CPU", at_most=0.2),
]

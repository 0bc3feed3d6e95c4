"""`weft sockets` beside the kernel's TCP on loopback, and beside stock rsockets on weft."""

import json
import re
from collections.abc import Callable
from functools import cache

from framework import WEFT, Command, Probe, Row, fabric, free_port, pinned, program, run, serving

SERVER = "127.1.0.1"

Pair = Callable[[int], tuple[Command, Command]]


def over_tcp(pair: Pair) -> str:
    port = free_port()
    server, client = pair(port)
    with serving(server, port):
        return run(pinned(1, client))


def over_switch(pair: Pair, options: Command = ("--require-rdma",)) -> str:
    port = free_port()
    server, client = pair(port)
    switch = [WEFT, "sockets", *options, "--"]
    with fabric() as net, serving(net.on("h1", [*switch, *server]), port):
        return run(pinned(1, net.on("h2", [*switch, *client])))


def over_switch_or_tcp(pair: Pair) -> str:
    return over_switch(pair, ())


def over_rsockets(pair: Pair) -> str:
    port = free_port()
    server, client = pair(port)
    with fabric() as net:
        def listens(port: int) -> bool:
            return f":{port}" in run([WEFT, "status", "--fabric", net.name])

        with serving(net.on("h1", server), port, listens):
            return run(pinned(1, net.on("h2", client)))


def sockperf(port: int) -> tuple[Command, Command]:
    where = ["--tcp", "-i", SERVER, "-p", port]
    return (["sockperf", "server", *where],
            ["sockperf", "ping-pong", *where, "-t", 1, "--mps", 2_000_000])


def redis(options: str) -> Pair:
    def pair(port: int) -> tuple[Command, Command]:
        return (["redis-server", "--bind", SERVER, "--port", port, "--protected-mode", "no"],
                ["redis-benchmark", "-h", SERVER, "-p", port, "-t", "get", "-q", *options.split()])

    return pair


def iperf3(port: int) -> tuple[Command, Command]:
    return (["iperf3", "-s", "-B", SERVER, "-p", port],
            ["iperf3", "-c", SERVER, "-p", port, "-t", 1, "--json"])


def rstream(options: str) -> Pair:
    def pair(port: int) -> tuple[Command, Command]:
        server = ["rstream", "-p", port, *options.split()]
        return server, [*server, "-s", SERVER]

    return pair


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


def beside_tcp(name: str, pair: Pair, read: Callable[[str], float], unit: str,
               at_most: float | None = None, at_least: float | None = None,
               carry: Callable[[Pair], str] = over_switch) -> Row:
    return Row(probe(f"weft sockets, {name}", carry, pair, read), unit,
               probe(f"TCP, {name}", over_tcp, pair, read), at_most, at_least)


def beside_rsockets(name: str, options: str, column: int, unit: str) -> Row:
    def read(text: str) -> float:
        return float(text.split()[column])

    return Row(probe(f"weft sockets, {name}", over_switch, rstream(f"-T s {options}"), read), unit,
               probe(f"rsockets, {name}", over_rsockets, rstream(options), read))


RATE = figure(r"([\d.]+) requests per second")

ROWS = [
    beside_tcp("sockperf ping-pong", sockperf, figure(r"Latency is ([\d.]+)"), "us", at_most=0.2),
    beside_tcp("redis-benchmark -c 1", redis("-c 1 -n 50000"), RATE, "requests/s", at_least=2),
    beside_tcp("redis-benchmark -c 50", redis("-c 50 -n 200000"), RATE, "requests/s"),
    beside_tcp("redis-benchmark, a connection each", redis("-c 1 -k 0 -n 5000"), RATE, "requests/s",
               at_least=0.8, carry=over_switch_or_tcp),
    beside_tcp("the same, --require-rdma", redis("-c 1 -k 0 -n 500"), RATE, "requests/s"),
    beside_tcp("iperf3", iperf3, throughput, "Gb/s", at_least=1),
    # None of those three runs under Debian's librspreload, so rsockets' own benchmark stands in.
    beside_rsockets("rstream, 64 B ping-pong", "-S 64 -C 1 -I 100000", -1, "us"),
    beside_rsockets("rstream, 128 KiB", "-S 131072 -C 2000 -I 4", -2, "Gb/s"),
    Row(idle("memory", 0), "KiB each", at_most=256),
    Row(idle("CPU", 1), "% CPU", at_most=0.2),
]

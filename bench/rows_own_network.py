"""--net own: its start, TCP beside a bare veth pair, and RDMA beside the shared network."""

import json
import time

from framework import Command, Probe, Row, fabric, pinned, run, serving
from probes import MIB, perftest
from rows_start import start_up
from rows_wire import PORT, SERVER, across

OWN = "--net own"
MTU = 4092  # that of ib0
IPERF: Command = ["iperf3", "-p", PORT]


def received(report: str) -> float:
    return float(json.loads(report)["end"]["sum_received"]["bits_per_second"]) / 8 / MIB


def client(server: str) -> Command:
    return [*IPERF, "-c", server, "-t", 2, "--json"]


def iperf(fault: str = "") -> Probe:
    def measure() -> float:
        with fabric(*OWN.split()) as net, serving(net.on("h1", [*IPERF, "-s"]), PORT):
            if fault:
                net.fault(fault)
            return received(run(pinned(1, net.on("h2", client("h1")))))

    return Probe(", ".join(filter(None, ["iperf3", OWN, fault])), measure)


def own_start_up(hosts: int) -> Probe:
    plain = start_up(*OWN.split(), "--hosts", str(hosts))

    def measure() -> float:
        milliseconds = plain.measure()
        # The kernel takes the namespaces apart afterwards, which would slow the next probe.
        time.sleep(1)
        return milliseconds

    return Probe(plain.name, measure)


VETH = Probe("iperf3 on a bare veth pair",
             lambda: received(across([*IPERF, "-s"], client(SERVER), MTU)))
LARGE = own_start_up(256)

ROWS = [
    Row(own_start_up(4), "ms", at_most=100),
    Row(LARGE, "ms", at_most=3000),
    Row(LARGE, "ms", own_start_up(64), at_most=4.4),
    Row(iperf(), "MiB/s", VETH, at_least=0.8),
    Row(iperf("lossy h1 drop=0.01%"), "MiB/s", VETH),
    Row(perftest("ib_send_lat", 8, "latency", options=OWN), "us",
        perftest("ib_send_lat", 8, "latency"), at_most=1.1),
    Row(perftest("ib_write_lat", 8, "latency", options=OWN), "us",
        perftest("ib_write_lat", 8, "latency"), at_most=1.1),
    *(Row(perftest(tool, MIB, "bandwidth", options=OWN), "MiB/s", perftest(tool, MIB, "bandwidth"),
          at_least=0.9) for tool in ["ib_send_bw", "ib_write_bw", "ib_read_bw"]),
]

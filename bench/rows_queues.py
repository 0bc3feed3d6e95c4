"""The other kinds of queue beside plain RC, and long SENDs beside shared memory."""

from framework import Probe, Row, fabric, program, run
from probes import BANDWIDTH, LATENCY, MIB, perftest, ucx

KIB = 1024


def queues(name: str, mode: str, count: int, messages: int) -> Probe:
    def measure() -> float:
        with fabric() as net:
            return float(run(net.on("h1", [program("queues"), mode, count, messages // count])))

    return Probe(name, measure)


def datagrams(count: int) -> Probe:
    return queues(f"UD to {count:,} destinations in turn", "ud", count, 2_000_000)


ROWS = [
    *(Row(perftest(f"ib_{operation}_lat", 8, LATENCY, "-c XRC", shared=shared), "us",
          perftest(f"ib_{operation}_lat", 8, LATENCY, shared=shared), at_most=1.5)
      for operation, shared in [("send", False), ("write", False), ("read", False),
                                ("write", True), ("read", True)]),
    Row(queues("an SRQ that feeds 4 CQs", "srq", 4, 400_000), "us",
        queues("plain RC, 4 CQs", "rc", 4, 400_000), at_most=1.5),
    Row(datagrams(4096), "us", datagrams(64), at_most=2),
    *(Row(perftest("ib_send_bw", size, BANDWIDTH), "MiB/s", ucx("tag_bw", size, BANDWIDTH),
          at_least=1.2 if size in [64 * KIB, MIB] else None)
      for size in [KIB, 16 * KIB, 64 * KIB, 256 * KIB, MIB, 4 * MIB, 8 * MIB]),
]

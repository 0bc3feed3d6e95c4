"""WRITE, READ and atomics by each way into a peer's memory."""

from framework import Row
from probes import BANDWIDTH, LATENCY, MIB, RATE, by_pid, perftest, ucx

ROWS = [
    Row(perftest("ib_write_lat", 8, LATENCY, shared=True), "us", ucx("ucp_put_lat", 8, LATENCY),
        at_most=1.0),
    Row(perftest("ib_write_bw", 8, RATE, shared=True), "M/s", ucx("ucp_put_bw", 8, RATE),
        at_least=0.7),
    Row(perftest("ib_read_lat", 8, LATENCY, shared=True), "us", ucx("ucp_get", 8, LATENCY),
        at_most=1.5),
    Row(perftest("ib_atomic_lat", 8, LATENCY, shared=True), "us", ucx("ucp_fadd", 8, LATENCY),
        at_most=1.5),
    *(Row(perftest(f"ib_{operation}_bw", MIB, BANDWIDTH, shared=True), "MiB/s",
          ucx("ucp_put_bw", MIB, BANDWIDTH), at_least=0.95) for operation in ["write", "read"]),
    *(Row(perftest(f"ib_{operation}_lat", 8, LATENCY), "us", by_pid(operation, 8, LATENCY),
          at_most=1.2) for operation in ["write", "read"]),
    *(Row(perftest(f"ib_{operation}_bw", size, BANDWIDTH), "MiB/s",
          by_pid("write", size, BANDWIDTH), at_least=0.9)
      for size in [64 * 1024, MIB] for operation in ["write", "read"]),
    # perftest moves on by a cache line for each request, so those of 64 bytes adjoin.
    *(Row(perftest("ib_write_bw", size, RATE, "-l 32 -Q 32"), "M/s",
          by_pid("write", size, RATE, 32), at_least=0.8) for size in [8, 64]),
    *(Row(perftest(f"ib_{operation}_lat", 8, LATENCY, "--odp"), "us",
          perftest(f"ib_{operation}_lat", 8, LATENCY), at_most=1.5)
      for operation in ["write", "read", "send"]),
]

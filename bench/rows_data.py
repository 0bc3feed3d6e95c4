"""perftest on weft, beside shared memory, TCP and the mem_fd."""

from framework import Row
from probes import MIB, mem_fd, perftest, tcp, ucx

LATENCY, BANDWIDTH, RATE = "latency", "bandwidth", "message_rate"
SEND = perftest("ib_send_lat", 8, LATENCY)
TAG = ucx("tag_lat", 8, LATENCY)

ROWS = [
    Row(SEND, "us", TAG, at_most=1.0),
    Row(perftest("ib_send_lat", 8, LATENCY, "--use-srq"), "us", TAG, at_most=1.25),
    Row(perftest("ib_send_lat", 8, LATENCY, "-c UD"), "us", TAG, at_most=1.25),
    Row(perftest("ib_send_lat", 8, LATENCY, idle_qps=10_000), "us", SEND, at_most=1.1),
    Row(SEND, "us", tcp(8, LATENCY)),
    Row(perftest("ib_send_bw", 8, RATE), "M/s", ucx("tag_bw", 8, RATE), at_least=1.0),
    *(Row(perftest("ib_send_bw", size, BANDWIDTH), "MiB/s", ucx("tag_bw", size, BANDWIDTH),
          at_least=1.0) for size in [64 * 1024, MIB]),
    Row(perftest("ib_send_bw", MIB, BANDWIDTH), "MiB/s", tcp(MIB, BANDWIDTH)),
    *(Row(perftest(f"ib_{operation}_lat", 8, LATENCY), "us", mem_fd(operation, 8, LATENCY),
          at_most=1.2) for operation in ["write", "read"]),
    *(Row(perftest(f"ib_{operation}_bw", MIB, BANDWIDTH), "MiB/s",
          mem_fd(operation, MIB, BANDWIDTH), at_least=0.9) for operation in ["write", "read"]),
    Row(perftest("ib_write_bw", 8, RATE, "-l 32 -Q 32"), "M/s", mem_fd("write", 8, RATE)),
    Row(perftest("ib_write_bw", 64 * 1024, BANDWIDTH, options="--no-shortcut"), "MiB/s",
        perftest("ib_write_bw", 64 * 1024, BANDWIDTH), at_least=0.5),
]

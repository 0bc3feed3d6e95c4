"""SENDs on weft, beside shared memory and TCP."""

from framework import Row
from probes import BANDWIDTH, LATENCY, MIB, RATE, perftest, tcp, ucx

SEND = perftest("ib_send_lat", 8, LATENCY)
TAG = ucx("tag_lat", 8, LATENCY)

ROWS = [
    Row(SEND, "us", TAG, at_most=0.9),
    Row(perftest("ib_send_lat", 8, LATENCY, "--use-srq"), "us", TAG, at_most=1.25),
    Row(perftest("ib_send_lat", 8, LATENCY, "-c UD"), "us", TAG, at_most=1.25),
    Row(perftest("ib_send_lat", 8, LATENCY, idle_qps=10_000), "us", SEND, at_most=1.1),
    Row(SEND, "us", tcp(8, LATENCY)),
    Row(perftest("ib_send_bw", 8, RATE), "M/s", ucx("tag_bw", 8, RATE), at_least=0.9),
    Row(perftest("ib_send_bw", MIB, BANDWIDTH), "MiB/s", tcp(MIB, BANDWIDTH)),
]

"""Verbs that are not on the data path, beside one bare round trip on a socket."""

from framework import Probe, Row, fabric, program, run

ROUND_TRIP = Probe("bare round trip", lambda: float(run([program("calls"), "round-trip"])))


def call(title: str, arguments: str, options: str = "") -> Probe:
    """`arguments` are those of programs/calls.c, and `options` the fabric's."""

    def measure() -> float:
        with fabric(*options.split()) as net:
            return float(run(net.on("h1", [program("calls"), *arguments.split()])))

    return Probe(", ".join(filter(None, [title, options])), measure)


ROWS = [
    Row(call(title, name, options), "us", ROUND_TRIP, at_most=0.05)
    for title, name, options in [
        ("ibv_query_port", "query-port", ""),
        ("ibv_query_device", "query-device", ""),
        ("ibv_query_gid_ex", "query-gid", "--link roce"),
        ("ibv_query_pkey", "query-pkey", ""),
        ("ibv_create_ah and ibv_destroy_ah", "address-handle", ""),
        ("ibv_create_ah and ibv_destroy_ah", "address-handle", "--link roce"),
    ]
]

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
REGISTER = "ibv_reg_mr and ibv_dereg_mr"
ROWS += [Row(call(f"{REGISTER}, 4 KiB", "region 4096 0"), "us", ROUND_TRIP, at_most=0.25)]
ROWS += [
    Row(call(f"{REGISTER}, 1 MiB, 5,000 more mappings{note}", f"region 1048576 5000 {flag}"), "us",
        call("without them", f"region 1048576 0 {flag}"), at_most=1.5)
    for note, flag in [("", ""), (", as before Linux 6.11", "no-lookup")]
]

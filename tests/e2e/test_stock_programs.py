"""Stock verbs programs, on both link layers and both paths, between two hosts and within one."""

import re

import pytest

from harness import free_port

PLACES = pytest.mark.parametrize("hosts", [("h1", "h2"), ("h3", "h3")], ids=["apart", "together"])
OPERATIONS = ["send", "write", "read", "atomic"]


def results(process):
    """perftest's rows, as (bytes, iterations, the third figure)."""
    rows = re.findall(r"^ (\d+) +(\d+) +\S+\s+([\d.]+)", process.output, re.M)
    return [(int(size), int(count), float(figure)) for size, count, figure in rows]


def bytes_sent(fabric, *hosts):
    return sum(4 * fabric.counters(host)["port_xmit_data"] for host in hosts)


def test_the_device_is_listed_and_described(each_link):
    host = each_link.host("h2")
    assert re.findall(r"(\w+)\s+([0-9a-f]{16})", each_link.run("h2", "ibv_devices").output) == [
        ("weft0", host["guid"][2:])]
    result = each_link.run("h2", "ibv_devinfo", "-v")
    facts = dict(re.findall(r"^\s*(\w+):\s+(.*)$", result.output, re.M))
    assert not result.errors
    assert facts["state"] == "PORT_ACTIVE (4)"
    assert facts["link_layer"] == ("Ethernet" if each_link.roce else "InfiniBand")
    assert int(facts["port_lid"]) == host["ports"][0]["lid"]
    assert ("::ffff:127.1.0.2, RoCE v2" in result.output) == each_link.roce


@PLACES
@pytest.mark.parametrize("flags", [[], ["-e"]], ids=["polling", "events"])
def test_pingpong(fabric, hosts, flags):
    gid = ["-g", 1] if fabric.roce else []
    for side in fabric.run_pair("ibv_rc_pingpong", "-c", "-n", 200, *gid, *flags, hosts=hosts):
        assert "1638400 bytes in" in side.output and "invalid data" not in side.output


@PLACES
def test_qperf(each_path, hosts):
    port = free_port()
    each_path.start(hosts[0], "qperf", "-lp", port).wait_listening(port)
    result = each_path.run(hosts[1], "qperf", "-lp", port, hosts[0], "-uu", "-t", 1,
                           "rc_lat", "rc_bw")
    figures = dict(re.findall(r"(latency|bw) += +(\d+)", result.output))
    assert int(figures["latency"]) > 0 and int(figures["bw"]) > 0


def perftest_cases():
    """Each tool and flag. -a, -b and -q go together where one run can take them."""
    for operation in OPERATIONS:
        sizes = [] if operation == "atomic" else ["-a"]
        yield f"ib_{operation}_lat", []
        yield f"ib_{operation}_bw", []
        yield f"ib_{operation}_bw", ["-b", "-q", "16"]
        if sizes:
            yield f"ib_{operation}_lat", sizes
            yield f"ib_{operation}_bw", sizes
        if operation != "write":
            yield f"ib_{operation}_lat", ["-e"]
            yield f"ib_{operation}_bw", ["-e"]


@PLACES
@pytest.mark.parametrize("tool, flags", perftest_cases(), ids=lambda value: "".join(value))
def test_perftest(fabric, hosts, tool, flags):
    count = 5 if "-a" in flags else 20
    server, client = fabric.run_pair(tool, "-F", "-n", count, *flags, hosts=hosts)
    rows = results(client)
    default = 8 if "atomic" in tool else 2 if tool.endswith("lat") else 65536
    assert [row[0] for row in rows] == ([2 << n for n in range(23)] if "-a" in flags else [default])
    assert all(row[1] >= count and row[2] > 0 for row in rows)
    if hosts[0] != hosts[1]:
        assert bytes_sent(fabric, *hosts) >= count * sum(row[0] for row in rows)

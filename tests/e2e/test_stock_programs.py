"""Stock verbs programs, on both link layers and both paths, between two hosts and within one."""

import itertools
import re

import pytest

from harness import free_port

PLACES = pytest.mark.parametrize("hosts", [("h1", "h2"), ("h3", "h3")], ids=["apart", "together"])
OPERATIONS = ["send", "write", "read", "atomic"]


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


@pytest.mark.parametrize("hosts", [("h1", "h2"),
                                   pytest.param(("h3", "h3"), marks=pytest.mark.exhaustive)],
                         ids=["apart", "together"])
def test_qperf(each_path, hosts):
    port = free_port()
    each_path.start(hosts[0], "qperf", "-lp", port).wait_listening(port)
    result = each_path.run(hosts[1], "qperf", "-lp", port, hosts[0], "-uu", "-t", 1,
                           "rc_lat", "rc_bw")
    figures = dict(re.findall(r"(latency|bw) += +(\d+)", result.output))
    assert int(figures["latency"]) > 0 and int(figures["bw"]) > 0


@pytest.mark.parametrize("command", ["ibv_xsrq_pingpong", "ib_write_bw -c XRC -F"])
def test_xrc_programs_keep_their_files_in_the_sandbox(sandbox, ib, command):
    """Left to themselves they use fixed names in /tmp, which other users may own."""
    for side in ib.run_pair("strace", "-e", "trace=open,openat", *command.split(), "-n", 5):
        [path] = re.findall(r'"(\S*xrc_domain\w*)", O_', side.errors)
        assert (sandbox.directory / path).parent == sandbox.directory


def perftest_commands():
    for operation in OPERATIONS:
        yield f"ib_{operation}_bw -b -q 16"
        for tool in [f"ib_{operation}_lat", f"ib_{operation}_bw"]:
            yield tool
            if operation != "atomic":
                yield f"{tool} -a"
            if operation != "write":
                yield f"{tool} -e"


def perftest_cases():
    """Every command in every setting.

    perftest spends a quarter of a second on each row, calibrating its clock. So `make test` takes
    the settings in turn, on both paths, and leaves the rest to `make test EXHAUSTIVE=1`.
    """
    settings = list(itertools.product(["ib", "roce"], PLACES.args[1]))
    for number, command in enumerate(perftest_commands()):
        for (link, hosts), path in itertools.product(settings, ["shortcut", "engine"]):
            usual = (link, hosts) == settings[number % len(settings)]
            if "-a" in command:
                usual &= (command, path) in [("ib_send_bw -a", "shortcut"),
                                             ("ib_read_bw -a", "engine")]
            yield pytest.param(link, path, hosts, command.split(),
                               id="-".join([command.replace(" ", ""), link, path, *hosts]),
                               marks=[] if usual else pytest.mark.exhaustive)


@pytest.mark.parametrize("link, path, hosts, command", perftest_cases(), indirect=["link", "path"])
def test_perftest(fabric, hosts, command):
    count = 5 if "-a" in command else 20
    _, client = fabric.run_pair(*command, "-F", "-n", count, hosts=hosts)
    rows = re.findall(r"^ (\d+) +(\d+) ", client.output, re.M)
    default = 8 if "atomic" in command[0] else 2 if command[0].endswith("lat") else 65536
    sizes = [2 << n for n in range(23)] if "-a" in command else [default]
    assert [int(size) for size, done in rows if int(done) >= count] == sizes
    if hosts[0] != hosts[1]:
        assert bytes_sent(fabric, *hosts) >= count * sum(sizes)

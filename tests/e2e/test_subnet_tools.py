"""infiniband-diags under either SM, on a replayed cluster."""

import re

import pytest

from harness import wait_until
from harness.subnet import OpenSM, fields, lid_of, port_of, topology_file

RACK1, RACK2 = "0x0002c90300b20000", "0x0002c90300b30000"


@pytest.fixture(params=["embedded", "none"], ids=["embedded", "opensm"])
def cluster(request, sandbox):
    fabric = sandbox.fabric("--topology", topology_file(sandbox, "cluster"), "--sm", request.param)
    if request.param == "none":
        OpenSM(fabric, "node2").wait_up()
    fabric.ask = lambda *command, **options: fabric.run("node1", *command, **options).output
    fabric.lid = {host: lid_of(fabric, host) for host in ["node1", "node2", "node10"]}
    for name, path in [("rack1", "0,1"), ("rack2", "0,1,35")]:
        fabric.lid[name] = int(fields(fabric.ask("smpquery", "-D", "portinfo", path, 0))["Lid"])
    fabric.sm = fabric.lid["rack1" if request.param == "embedded" else "node2"]
    return fabric


def test_local_state(cluster):
    first, second = cluster.ask("ibstat").split("Port 2:")
    for line in ["State: Active", "Physical state: LinkUp", "Rate: 100", f"SM lid: {cluster.sm}\n",
                 f"Base lid: {cluster.lid['node1']}\n", "Port GUID: 0x0002c90300a10011"]:
        assert line in first
    assert "State: Active" in second and "Port GUID: 0x0002c90300a10012" in second

    first, second = cluster.run("node2", "ibstatus").output.split("port 2 status")
    assert "4: ACTIVE" in first and "56 Gb/sec (4X FDR)" in first
    assert "fe80:0000:0000:0000:0002:c903:00a1:0021" in first
    assert "1: DOWN" in second and "2: Polling" in second


def test_discovery_replays_as_the_same_fabric(cluster, sandbox):
    found = cluster.ask("ibnetdiscover")
    replay = sandbox.fabric("--topology", sandbox.write("found.topo", found))
    assert replay.weft("topology").output == cluster.weft("topology").output
    again = replay.run("node1", "ibnetdiscover").output
    assert again.split("# Initiated")[1] == found.split("# Initiated")[1]

    links = [line for line in cluster.ask("iblinkinfo", "-l").splitlines() if "LinkUp" in line]
    assert len(links) == 12 and all("Active" in line for line in links)
    assert sum("2X        53.125 Gbps" in line for line in links) == 2


def test_routes(cluster):
    lid = cluster.lid
    trace = cluster.ask("ibtracert", lid["node2"], lid["node10"])
    assert re.findall(r"-> (\w+) port \{(\w+)\}", trace) == [
        ("switch", RACK1), ("switch", RACK2), ("ca", "0x0002c90300a100a0")]
    table = {int(entry, 16): int(port) for entry, port in
             re.findall(r"^0x(\w{4}) (\d+) ", cluster.ask("ibroute", lid["rack1"]), re.M)}
    assert [table[lid[name]] for name in ["rack1", "node1", "node2"]] == [0, 1, 2]
    assert {table[lid["node10"]], table[port_of(cluster, "node1", 2)["lid"]]} == {35, 36}


def test_queries(cluster):
    lid = cluster.lid
    node = fields(cluster.ask("smpquery", "nodeinfo", lid["node2"]))
    assert (node["NumPorts"], node["PortGuid"]) == ("2", "0x0002c90300a10021")
    assert "node10 mlx5_0" in cluster.ask("smpquery", "-G", "nodedesc", "0x2c90300a100a0")
    assert "node10 mlx5_0" in cluster.ask("smpquery", "-c", "nodedesc", lid["rack1"], "0,36,7")
    assert "0: 0xffff 0x0000" in cluster.ask("smpquery", "pkeys", lid["node2"])
    switch = fields(cluster.ask("smpquery", "switchinfo", lid["rack2"]))
    assert int(switch["LinearFdbTop"]) >= max(lid.values())
    assert re.search(rf"sm lid {cluster.sm} .* SMINFO_MASTER", cluster.ask("sminfo"))

    assert cluster.ask("saquery").count("NodeRecord dump") == 6
    assert cluster.ask("saquery", "-O", lid["node10"]).strip() == "node10 mlx5_0"
    assert cluster.ask("saquery", "LR").count("LinkRecord dump") == 12
    assert int(fields(cluster.ask("saquery", "-s"))["EndPortLid"]) == cluster.sm
    port = fields(cluster.ask("saquery", "PIR", f"{lid['rack2']}/7"))
    assert (port["LinkState"], port["LinkWidthActive"]) == ("Active", "2X")
    path = fields(cluster.ask("saquery", "--src-to-dst", f"{lid['node2']}:{lid['node10']}"))
    assert [path[name] for name in ["dgid", "pkey", "mtu", "rate", "pkt_life"]] == [
        "fe80::2:c903:a1:a0", "0xFFFF", "0x85", "0x8C", "0x92"]
    assert fields(cluster.ask("saquery", "-g"))["MGID"] == "ff12:401b:ffff::ffff:ffff"


def test_ibping(cluster):
    lid = cluster.lid["node10"]
    cluster.start("node10", "ibping", "-S")
    wait_until(lambda: "Pong" in cluster.ask("ibping", "-c", 1, "-t", 100, lid, status=None))
    assert "50 received, 0% packet loss" in cluster.ask("ibping", "-f", "-c", 50, lid)


def test_ibportstate_and_ibqueryerrors(cluster):
    rack2 = cluster.lid["rack2"]
    assert "0 bad nodes found" in cluster.ask("ibqueryerrors")
    cluster.ask("ibportstate", rack2, 7, "disable")
    state = fields(cluster.ask("ibportstate", rack2, 7))
    assert (state["LinkState"], state["PhysLinkState"]) == ("Down", "Disabled")
    assert port_of(cluster, "node10")["state"] == "down"

    cluster.ask("ibportstate", rack2, 7, "width", 1)
    cluster.ask("ibportstate", rack2, 7, "enable")
    wait_until(lambda: port_of(cluster, "node10")["state"] == "active", "the port")
    assert "(1X HDR)" in cluster.run("node10", "ibstatus").output
    errors = cluster.ask("ibqueryerrors", status=1)
    assert re.search(r"b30000 port 7: \[LinkDownedCounter == \d\]", errors)
    cluster.ask("ibqueryerrors", "--clear-errors", status=1)
    assert "0 bad nodes found" in cluster.ask("ibqueryerrors")


def test_counters_count_data(each_path):
    """The transfer is 10 MB. Headers and the queries themselves add a little."""
    def words(lid, port, *options):
        counters = fields(each_path.run("h4", "perfquery", *options, lid, port).output)
        return int(counters["PortXmitData"]), int(counters["PortRcvData"])

    each_path.run_pair("ib_write_bw", "-s", 10000, "-n", 1000)
    sent = words(2, 1)[0]
    assert 2500000 < sent < 2600000
    for counted in [words(5, 2)[1], words(5, 1, "-x")[0], words(1, 1, "-x")[1]]:
        assert abs(counted - sent) < 3000
    assert max(words(5, 3)) < 3000

    each_path.run("h4", "perfquery", "-R", 2, 1)
    assert words(2, 1)[0] < 1000 and words(2, 1, "-x")[0] >= sent

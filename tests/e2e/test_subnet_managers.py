"""Stock OpenSM, the embedded SM, and what happens to data and subscribers when things change."""

import re

import pytest

from harness import free_port, wait_until
from harness.cm import Shell
from harness.subnet import OpenSM, fields, lid_of, port_of, topology_file

RDMA_PS_UDP = 0x111
QUICK_STANDBY = {"sminfo_polling_timeout": 100, "polling_retry_number": 2}


def pingpong(fabric, *hosts):
    server, client = fabric.run_pair("ibv_rc_pingpong", "-n", 20, "-c", hosts=hosts)
    assert "20 iters" in client.output and "invalid data" not in server.output


def master_lid(fabric, host="h1"):
    """The LID of the host's SM, if that answers as master."""
    answer = fabric.run(host, "sminfo", "-t", 100, status=None).output
    match = re.search(r"sm lid (\d+) .* SMINFO_MASTER", answer)
    return match and int(match[1])


def is_sm(fabric, path):
    return "IsSM\n" in fabric.run("h1", "smpquery", "-D", "portinfo", path).output


@pytest.fixture(params=["embedded", "opensm"])
def managed(request, sandbox):
    """Makes a fabric under either SM. OpenSM runs on h2."""
    def make(*options):
        if request.param == "embedded":
            return sandbox.fabric(*options)
        fabric = sandbox.fabric("--sm", "none", *options)
        OpenSM(fabric, "h2").wait_up()
        return fabric
    return make


@pytest.mark.parametrize("shape, far", [("switch", "h4"), ("fat-tree", "h256"), ("ring", "h3")])
def test_opensm_brings_up(sandbox, shape, far):
    cabling = {"switch": [], "fat-tree": ["--hosts", 256],
               "ring": ["--topology", topology_file(sandbox, "ring")]}[shape]
    fabric = sandbox.fabric("--sm", "none", *cabling)
    assert {host["ports"][0]["state"] for host in fabric.status()["hosts"]} == {"init"}
    failed = fabric.run("h1", "ibv_rc_pingpong", "-p", free_port(), status=1)
    assert "Couldn't get local LID" in failed.errors

    opensm = OpenSM(fabric, "h2").wait_up()
    ports = [host["ports"][0] for host in fabric.status()["hosts"]]
    assert {port["state"] for port in ports} == {"active"}
    assert len({port["lid"] for port in ports}) == len(ports)
    pingpong(fabric, "h1", far)
    assert opensm.errors == []


def test_partitions_keep_hosts_apart(sandbox, path):
    fabric = sandbox.fabric("--sm", "none", *path)
    guid = {host["name"]: hex(int(host["guid"], 16) + 1) for host in fabric.status()["hosts"]}
    partitions = sandbox.write("partitions.conf", (
        "Default=0x7fff : ALL=limited, SELF=full;\n"
        f"red=0x0a, indx0 : {guid['h1']}=full, {guid['h2']}=full;\n"
        f"blue=0x0b, indx0 : {guid['h3']}=full;\n"))
    opensm = OpenSM(fabric, "h4", partition_config_file=partitions).wait_up()
    table = fabric.run("h1", "cat", "/sys/class/infiniband/weft0/ports/1/pkeys/0")
    assert table.output == "0x800a\n"
    pingpong(fabric, "h1", "h2")

    server, client = fabric.start_pair("ibv_rc_pingpong", hosts=("h3", "h1"))
    assert "transport retry counter exceeded" in client.finish(1).errors
    switch = fields(fabric.run("h4", "smpquery", "-D", "portinfo", "0,1", 0).output)["Lid"]
    counters = fields(fabric.run("h4", "perfquery", switch, 3).output)
    assert int(counters["PortXmitConstraintErrors"]) > 0
    assert opensm.errors == []


def test_lmc_and_prefix_reach_the_hosts(sandbox):
    fabric = sandbox.fabric("--sm", "none")
    opensm = OpenSM(fabric, "h2", "--qos", lmc=2, subnet_prefix="0xfec0000000000007").wait_up()
    described = fabric.run("h3", "ibv_devinfo", "-v").output
    assert re.search(r"port_lmc:\s+0x02", described)
    assert re.search(r"GID\[\s*0\]:\s+fec0:0000:0000:0007:", described)
    answer = fabric.run("h1", "smpquery", "nodedesc", lid_of(fabric, "h3") + 3)
    assert "h3 weft0" in answer.output
    pingpong(fabric, "h1", "h3")
    assert opensm.errors == []


@pytest.mark.parametrize("cabling, host, other", [("ring", "h2", "h3"),
                                                  ("cluster", "node2", "node10")])
def test_the_embedded_sm_hands_over_and_takes_back(sandbox, cabling, host, other):
    fabric = sandbox.fabric("--topology", topology_file(sandbox, cabling))
    lids = [entry["ports"][0]["lid"] for entry in fabric.status()["hosts"]]
    embedded = master_lid(fabric, other)
    opensm = OpenSM(fabric, host).wait_up()
    assert master_lid(fabric, other) == lid_of(fabric, host)
    assert opensm.errors == []

    opensm.process.kill()
    wait_until(lambda: master_lid(fabric, other) == embedded, "the embedded SM")
    assert [entry["ports"][0]["lid"] for entry in fabric.status()["hosts"]] == lids
    paths = fabric.run(other, "saquery", "--src-to-dst", f"{lids[0]}:{lids[1]}")
    assert "PathRecord" in paths.output


@pytest.mark.parametrize("sm", ["none", "embedded"])
def test_a_standby_takes_over_from_a_killed_opensm(sandbox, sm):
    fabric = sandbox.fabric("--sm", sm)
    master = OpenSM(fabric, "h2", sm_priority=5).wait_up()
    standby = OpenSM(fabric, "h3", **QUICK_STANDBY).wait_for("STANDBY")
    server, client = fabric.start_pair("ib_write_bw", "-D", 3600, "-s", 4096, hosts=("h1", "h4"))
    assert is_sm(fabric, "0,1,2")

    master.process.kill()
    assert not is_sm(fabric, "0,1,2")
    standby.wait_up()
    assert master_lid(fabric) == lid_of(fabric, "h3")
    sent = fabric.counters("h4")["port_xmit_data"]
    client.wait_until(lambda: fabric.counters("h4")["port_xmit_data"] > sent + 100000, "traffic")


def test_is_sm_is_clear_once_the_process_has_gone(sandbox):
    """Nothing has to notice the death later: the daemon sees it before any request after it."""
    fabric = sandbox.fabric("--sm", "none")
    first = OpenSM(fabric, "h2").wait_up()
    first.process.kill()
    assert not is_sm(fabric, "0,1,2")

    second = OpenSM(fabric, "h3", log_flags="0x07").wait_up()
    assert "Requesting SMInfo" not in second.log
    # Nobody has repressed the trap for the change of IsSM, so it is repeated until the second does.
    assert [line for line in second.errors if not re.search("log_trap_info.* num:144 ", line)] == []


def test_a_crashed_host_keeps_is_sm_and_the_embedded_sm_stands_in(ib):
    embedded = master_lid(ib)
    OpenSM(ib, "h2").wait_up()
    ib.fault("crash h2")
    wait_until(lambda: master_lid(ib) == embedded, "the embedded SM")
    assert is_sm(ib, "0,1,2")
    ib.fault("resume h2")
    wait_until(lambda: master_lid(ib) == lid_of(ib, "h2"), "OpenSM to be master again")


def route(fabric, source, destination):
    """The switches on the way."""
    trace = fabric.run(source, "ibtracert", lid_of(fabric, source), lid_of(fabric, destination))
    return re.findall(r'-> switch .* "(\w+)"', trace.output)


def test_a_transfer_outlives_a_spine_link(managed, sandbox, path):
    fabric = managed("--topology", topology_file(sandbox, "two-spines"), *path)
    spine = route(fabric, "h1", "h3")[1]
    server, client = fabric.start_pair("ib_write_bw", "-D", 3, "-s", 65536, "-u", 16,
                                       hosts=("h3", "h1"))
    client.wait_until(lambda: fabric.counters("h1")["port_xmit_packets"] > 2000, "traffic")
    fabric.fault(f"link-down {spine}:1")
    at_cut = fabric.counters("h3")["port_rcv_data"]
    client.finish()
    server.finish()
    assert fabric.counters("h3")["port_rcv_data"] > at_cut + 1000000
    assert route(fabric, "h1", "h3") == ["leaf1", ({"spine1", "spine2"} - {spine}).pop(), "leaf2"]


def test_a_subscriber_hears_of_a_host(managed):
    fabric = managed()
    gid = port_of(fabric, "h3")["gids"][0]
    lid = lid_of(fabric, "h3")
    subscriber = fabric.start("h1", "trap_subscriber")
    subscriber.wait_for("subscribed")
    fabric.fault("link-down h3")
    subscriber.wait_for(f"trap 65 {gid} ")
    fabric.fault("link-up h3")
    subscriber.wait_for(f"trap 64 {gid} ")
    wait_until(lambda: port_of(fabric, "h3")["state"] == "active", "the port")
    assert lid_of(fabric, "h3") == lid
    assert set(re.findall(r"trap \d+ (\S+)", subscriber.output)) == {gid}


def test_a_subscriber_hears_of_groups(managed):
    fabric = managed()
    subscriber = fabric.start("h1", "trap_subscriber")
    subscriber.wait_for("subscribed")
    members = [Shell(fabric, host).create(space=RDMA_PS_UDP) for host in ["h3", "h4"]]
    for member, address in zip(members, ["127.1.0.3", "127.1.0.4"]):
        member.bind(address=address)
        member.qp()
        member.join(address="239.1.2.3")
        member.expect("MULTICAST_JOIN")
    group = subscriber.wait_for(r"trap 66 (ff\S+)")[1]
    switch = fields(fabric.run("h1", "smpquery", "-D", "portinfo", "0,1", 0).output)["Lid"]
    wait_until(lambda: fabric.run("h1", "ibroute", "-M", switch).output.count(" x") == 2, "a tree")
    members[0].send_to(members[1])
    for member in members:
        member.shell.process.kill()
    subscriber.wait_for(f"trap 67 {group} ")


def test_a_subscriber_follows_a_new_sm(ib):
    subscriber = ib.start("h1", "trap_subscriber")
    subscriber.wait_for("subscribed")
    OpenSM(ib, "h2").wait_up()
    wait_until(lambda: ib.run("h3", "saquery", "--smkey", 1, "IIR").output.count("trap_num") == 4,
               "its subscriptions")
    ib.fault("link-down h4")
    subscriber.wait_for("trap 65")

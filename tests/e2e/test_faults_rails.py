"""Faults on one rail, on switches, on addresses and on locked memory."""

import errno
import re
import time
from contextlib import closing
from pathlib import Path

import pytest

from harness.cm import Shell, establish
from harness.probe import (DEVICE_FATAL, GID_CHANGE, LID_CHANGE, PORT_ACTIVE, PORT_ERR, QP_FATAL,
                           RETRY_EXCEEDED, Probe, probe_pair)
from harness.sandbox import Sandbox

CAP_IPC_LOCK = 14
TWO_SPINES = """\
Switch 4 "spine1"
Switch 4 "spine2"
Switch 4 "leaf1"
[1] "h1"[1]
[2] "h3"[1]
[3] "spine1"[1]
[4] "spine2"[1]
Switch 4 "leaf2"
[1] "h2"[1]
[3] "spine1"[2]
[4] "spine2"[2]
Ca 1 "h1"
Ca 1 "h2"
Ca 1 "h3"
"""


def two_spines(sandbox, *options):
    return sandbox.fabric("--topology", sandbox.write("spines.net", TWO_SPINES), *options)


def active(fabric):
    return [fault["spec"] for fault in fabric.status()["faults"] if fault["state"] == "active"]


def works(fabric, hosts=("h1", "h2"), **options):
    near, far = probe_pair(fabric, hosts, **options)
    return near.do("write") == [1] == far.word()


def assert_rdma_cm_works(fabric):
    client, server = Shell(fabric, "h2"), Shell(fabric, "h1")
    server.listen()
    connection = client.resolve()
    connection.send_to(establish(connection, server))


def write_bulk(probe, length):
    assert probe.bulk(length) == [0]
    return probe.completions(1)


def table(probe):
    words = probe.gids()
    return {index: (version, gid) for index, version, gid in zip(*[iter(words)] * 3)}


@pytest.mark.parametrize("spec", ["lossy h1/weft1 drop=100%", "drop h1:2 opcode=WRITE",
                                  "partition h1/weft1:1 h2"])
def test_one_rail_goes_silent(sandbox, link, path, spec):
    fabric = sandbox.fabric("--link", link, *path, "--rails", 2)
    (good, good_far), (bad, bad_far) = (probe_pair(fabric, device=device) for device in (0, 1))
    assert good.do("write") == bad.do("write") == [1]
    fabric.fault(spec)
    before = fabric.counters("h1")["shortcut_messages"]
    assert bad.do("write") == [RETRY_EXCEEDED]
    assert [good.do("write") for _ in range(3)] == [[2], [3], [4]]
    assert (good_far.word(), bad_far.word(), bad.events()) == ([4], [1], [])
    assert (fabric.counters("h1")["shortcut_messages"] > before) == fabric.shortcut
    fabric.fault(f"clear {spec}")
    assert works(fabric, device=1)


@pytest.mark.parametrize("spec, event", [
    ("qp-error h1:2", QP_FATAL), ("device-fatal h1/weft1", DEVICE_FATAL),
    ("device-remove h1/weft1", DEVICE_FATAL), ("link-down h1/weft1", PORT_ERR)])
def test_a_fault_spares_the_other_device(sandbox, spec, event):
    fabric = sandbox.fabric("--adapters", 2)
    (good, _), (bad, _) = (probe_pair(fabric, device=device) for device in (0, 1))
    fabric.fault(spec)
    assert bad.events(1)[0] == event
    assert (good.do("write"), good.events()) == ([1], [])
    fabric.wait("active", "h1:1")


def test_calls_fail_on_one_device(sandbox):
    fabric = sandbox.fabric("--adapters", 2)
    (good, _), (bad, _) = (probe_pair(fabric, device=device) for device in (0, 1))
    fabric.fault("fail h1/weft1 call=ibv_reg_mr")
    fabric.fault("fail h1/weft1 call=ibv_post_send errno=EIO")
    assert good.register() + good.write() == [0, 0]
    assert bad.register() + bad.write() == [errno.ENOMEM, errno.EIO]


def test_clear_ends_just_what_it_names(sandbox):
    fabric = sandbox.fabric("--adapters", 2)
    specs = ["lossy h1/weft0 drop=1%", "lossy h1/weft1 drop=1%", "drop h2 opcode=ACK",
             "drop h2 opcode=REP", "partition h1 h2", "partition h3 h4"]
    for spec in [*specs, "link-down h3", "device-remove h4"]:
        fabric.fault(spec)
    for spec in ["lossy H1:2", "drop h2 opcode=rep", "partition h2 h1", "link-down h3/weft1",
                 "device-remove h4/weft0"]:
        assert fabric.fault(f"clear {spec}").errors == ""
    assert "changed nothing" in fabric.fault("clear lossy h2").errors
    assert active(fabric) == [specs[0], specs[2], specs[5]]
    assert [port["state"] for host in ("h3", "h4") for port in fabric.host(host)["ports"]] == [
        "down", "active", "active", "down"]
    fabric.fault("clear partition")
    assert active(fabric) == [specs[0], specs[2]]


def test_a_partition_of_one_way(each_path):
    near, far = probe_pair(each_path)
    each_path.fault("partition h1 h2 oneway")
    assert far.do("write") == near.do("write") == [RETRY_EXCEEDED]
    assert (near.word(), far.word()) == ([1], [0])


def test_a_rate_spreads_packets_over_time(each_path):
    near, far = probe_pair(each_path, timeout=20)
    each_path.fault("lossy h1 rate=8Mb/s")
    start = time.monotonic()
    assert write_bulk(near, 200_000) == [1] == far.byte(199_999)
    assert time.monotonic() - start > 0.2


@pytest.mark.parametrize("spines", [["spine1", "spine2"], ["spine2", "spine1"]])
def test_traffic_goes_round_a_switch_with_no_power(sandbox, link, spines):
    """The embedded SM is on one of them."""
    fabric = two_spines(sandbox, "--link", link)
    near, far = probe_pair(fabric)
    fabric.fault(f"power-off {spines[0]}")
    assert near.do("write") == [1]
    fabric.fault(f"power-on {spines[0]}")
    fabric.fault(f"power-off {spines[1]}")
    assert near.do("write") == [2] == far.word()
    fabric.fault(f"power-off {spines[0]}")
    assert near.do("write") == [RETRY_EXCEEDED] and near.events().count(PORT_ERR) == 0


def test_the_only_switch_loses_power_and_returns(fabric):
    near, far = probe_pair(fabric)
    assert near.do("write") == [1]
    fabric.fault("power-off s1")
    assert near.events(1) == far.events(1) == [PORT_ERR]
    fabric.fault("power-on s1")
    assert PORT_ACTIVE in near.events(1)
    assert near.do("write") == [2] == far.word()


def test_memlock_counts_regions_and_queues(sandbox):
    fabric = sandbox.fabric("--profile", "connectx")
    probe = Probe(fabric, "h1", under=["prlimit", f"--memlock={2 << 20}"])
    other = Probe(fabric, "h2", under=["prlimit", "--memlock=0"])
    assert probe.pin(1 << 20) + probe.queues(8192) == [0] * 4
    fabric.fault("memlock h1")
    assert probe.pin(1 << 20) == [errno.ENOMEM]
    assert [probe.pin(512 << 10) for _ in range(3)] == [[0]] * 3
    assert probe.queues(8192) + probe.queues(16) == [errno.ENOMEM] * 3 + [0] * 3
    assert any("ulimit -l" in event["text"] for event in fabric.events(kind="call"))
    assert other.pin(1) == [0]
    fabric.fault("memlock h2")
    assert other.pin(1) == [errno.EPERM]
    fabric.fault("memlock h1 limit=1MiB")
    assert probe.pin(1) == [errno.ENOMEM]
    fabric.fault("clear memlock h1")
    assert probe.pin(1 << 20) == [0]


def has_cap_ipc_lock():
    """Root in a container mostly lacks it."""
    capabilities = re.search(r"CapEff:\s(\w+)", Path("/proc/self/status").read_text())[1]
    return (int(capabilities, 16) >> CAP_IPC_LOCK & 1
            and "4294967295" in Path("/proc/self/uid_map").read_text())


@pytest.mark.skipif(not has_cap_ipc_lock(), reason="the tests' user lacks CAP_IPC_LOCK")
def test_cap_ipc_lock_lifts_a_processs_own_limit(build_copy):
    with closing(Sandbox(build_copy, as_root=True)) as sandbox:
        fabric = sandbox.fabric()
        capable, incapable, contained = (
            Probe(fabric, "h1", under=["prlimit", "--memlock=0", *under])
            for under in [[], ["setpriv", "--bounding-set=-ipc_lock", "--inh-caps=-ipc_lock"],
                          ["unshare", "--map-root-user"]])
        fabric.fault("memlock h1")
        assert incapable.pin(1) == contained.pin(1) == [errno.EPERM]
        assert capable.pin(1 << 20) == [0]
        fabric.fault("memlock h1 limit=64KiB")
        assert capable.pin(1 << 20) == [errno.ENOMEM]


@pytest.mark.parametrize("profile, before, after", [
    ("weft", {1: "v2", 3: "v2"}, {1: "v2", 4: "v2"}),
    ("connectx", {2: "v1", 3: "v2"}, {2: "v1", 4: "v2"})])
def test_an_address_returns_to_an_entry_that_no_qp_holds(sandbox, path, profile, before, after):
    fabric = sandbox.fabric("--link", "roce", *path, "--profile", profile)
    near, far = probe_pair(fabric, gid=[3], retries=0)
    address, link_local = "::ffff:127.1.0.1", table(near)[0][1]
    fixed = {0: ("v2", link_local)} if profile == "weft" else {0: ("v1", link_local),
                                                               1: ("v2", link_local)}

    def assert_table(versions):
        expected = fixed | {index: (version, address) for index, version in versions.items()}
        assert table(near) == expected
        types = fabric.run("h1", "sh", "-c",
                           "cd /sys/class/infiniband/*/ports/1/gid_attrs/types && grep . *").output
        assert {int(line.split(":")[0]): line[-2:] for line in types.splitlines()} == {
            index: version for index, (version, _) in expected.items()}

    assert link_local.startswith("fe80:")
    assert_table(before)
    assert near.do("write") == [1]
    fabric.fault("gid-move h1")
    assert (near.events(1), far.events()) == ([GID_CHANGE], [])
    assert_table(after)
    assert near.do("write") == [RETRY_EXCEEDED] and far.word() == [1]
    assert fabric.events(cause="source_gid_gone")

    stale = Probe(fabric, "h1")
    assert stale.use(3) == ["::"] and stale.connect(*far.address) == [errno.ENODATA]
    assert_rdma_cm_works(fabric)


@pytest.mark.parametrize("profile, error", [("weft", 0), ("connectx", errno.ETIMEDOUT)])
def test_rtr_to_an_address_that_does_not_resolve(sandbox, profile, error):
    fabric = sandbox.fabric("--link", "roce", "--profile", profile)
    fabric.fault("power-off h2")
    for index, gid, expected in [(3, "::ffff:127.1.0.99", error), (3, "::ffff:127.1.0.2", error),
                                 (3, "::ffff:127.1.0.3", 0), (0, "fe80::99", 0)]:
        probe = Probe(fabric, "h1")
        probe.use(index)
        assert probe.connect(99, 0, gid, 0, 0, 14, 7) == [expected], gid


def test_a_new_lid_parts_old_connections(sandbox, path):
    fabric = sandbox.fabric(*path)
    near, far = probe_pair(fabric)
    assert near.do("write") == [1]
    fabric.fault("lid-change h2")
    assert (far.events(1), near.events()) == ([LID_CHANGE], [])
    assert far.port()[0] not in (0, far.address[1])
    assert near.do("write") == [RETRY_EXCEEDED] and far.word() == [1]
    assert works(fabric)


def test_bound_ids_hear_of_an_address_change(sandbox, link):
    fabric = sandbox.fabric("--link", link)
    client, server = Shell(fabric, "h2"), Shell(fabric, "h1")
    server.listen()
    passive = establish(client.resolve(), server)
    fabric.fault("address-change h1")
    passive.expect("ADDR_CHANGE")
    server.expect_nothing(0)
    client.expect_nothing(0)
    again = client.resolve()
    again.send_to(establish(again, server))


def test_a_packet_dies_at_a_link_with_a_smaller_mtu(sandbox, link, path):
    fabric = sandbox.fabric("--link", link, *path)
    near, far = probe_pair(fabric)
    assert write_bulk(near, 2048) == [1]
    fabric.fault("mtu s1:2 size=512")
    assert far.port()[1] == (4096 if fabric.roce else 512)
    assert write_bulk(near, 512) + write_bulk(near, 513) == [2, RETRY_EXCEEDED]
    assert far.byte(0) + far.byte(512) == [2, 1]
    assert "the link takes 512" in fabric.events(cause="link_mtu")[0]["text"]
    fabric.fault("clear")
    fabric.fault("mtu h1 size=1024")
    assert (near.port()[1], far.port()[1]) == (1024, 4096)
    if not fabric.roce:
        record = fabric.run("h2", "saquery", "--src-to-dst", f"{far.address[1]}:{near.address[1]}")
        assert re.search(r"mtu\.+0x83", record.output)


def test_only_ip_with_hops_to_spare_leaves_a_routed_leaf(sandbox, path):
    fabric = two_spines(sandbox, "--routed", *path)
    assert works(fabric, ("h1", "h3"), gid=[0, 1]) and works(fabric, gid=[3, 4])
    for gid, cause in [([0, 64], "not_routable"), ([3, 3], "hop_limit")]:
        assert not works(fabric, gid=gid) and fabric.events(cause=cause)
    assert_rdma_cm_works(fabric)


def test_roce_v1_is_not_routed(sandbox):
    fabric = two_spines(sandbox, "--routed", "--profile", "connectx")
    assert works(fabric, ("h1", "h3"), gid=[2, 64]) and works(fabric, gid=[3, 64])
    assert not works(fabric, gid=[2, 64], retries=0)
    refused = sandbox.run("weft", "run", "--private", "--routed", "--link", "ib", "--", "true",
                          status=125)
    assert "--routed is for RoCE" in refused.errors

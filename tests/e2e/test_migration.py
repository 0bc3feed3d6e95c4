"""Automatic path migration, between hosts with two ports."""

import errno
import ipaddress
import struct

import pytest

from harness.cm import PORT, Shell, establish
from harness.subnet import OpenSM, port_of, topology_file
from harness.tshark import decode

MIGRATED, REARM, ARMED = range(3)
PATH_MIG, OPTION_ACK_TIMEOUT = 6, 3
REQ, REP, RTU, DREQ, DREP, LAP, APR = 0x10, 0x13, 0x14, 0x15, 0x16, 0x19, 0x1A

# Sends one CM MAD from port 1, as the CM of another operating system would.
SEND_MAD = """
import fcntl, os, struct, sys
fd = os.open("/dev/infiniband/umad0", os.O_RDWR)
fcntl.ioctl(fd, 0xc01c1b01, struct.pack("=IQQBBB3xBx", 0, 0, 0, 1, 7, 2, 0))
header = bytes(20) + struct.pack(">IIH", 1, 0x80010000, int(sys.argv[1]))
os.write(fd, header.ljust(56, bytes(1)) + bytes.fromhex(sys.argv[2]).ljust(256, bytes(1)))
"""


def two_ports(sandbox, *options):
    return sandbox.fabric("--topology", topology_file(sandbox, "two-ports"), *options)


@pytest.fixture
def fabric(sandbox, link, path):
    return two_ports(sandbox, "--link", link, *path)


def test_qps_outlast_a_cut_cable_and_come_back(fabric):
    program = fabric.start("h1", "failover", weft=["--explain"])
    ports = []

    def carried(port):
        counters = fabric.counters("h2", port)
        return counters["shortcut_messages" if fabric.shortcut else "engine_messages"]

    def both_armed_on(port):
        ports.extend([port, port])
        program.wait_until(lambda: len(program.output.splitlines()) == len(ports), f"port {port}")
        assert program.output.splitlines() == [f"armed on port {each}" for each in ports]
        [process] = fabric.host("h2")["processes"]
        assert [qp["migration"] for qp in process["qps"]] == ["ARMED"]
        assert fabric.weft("status").output.count(" RTS,ARMED ") == 2
        before = carried(port)
        program.wait_until(lambda: carried(port) > before, "traffic")

    both_armed_on(1)
    fabric.fault("link-down h1:1")
    both_armed_on(2)
    fabric.fault("link-up h1:1")
    program.send("m")
    both_armed_on(1)
    fabric.fault("link-down h2:1")
    both_armed_on(2)
    program.send("q")
    errors = program.finish().errors
    assert not fabric.events(kind="completion")
    assert len(fabric.events(event="IBV_EVENT_PATH_MIG")) == 6
    assert fabric.events(cause="migration_ordered") and fabric.events(cause="peer_migrated")
    assert "to its alternate path (port 2 to " in errors and "its retries ran out" in errors


def test_the_verbs(fabric):
    errors = fabric.run("h1", "verbs_migration", weft=["--explain"]).errors
    assert (fabric.counters("h1", 2)["shortcut_messages"] > 0) == fabric.shortcut
    for words in ["IBV_EVENT_PATH_MIG_ERR: QP", "must be the reverse of the other's",
                  "it was never armed", "not been rearmed since", "only the adapter sets"]:
        assert words in errors


@pytest.mark.parametrize("profile", ["connectx", "strict"])
def test_other_profiles_refuse_it_on_roce_as_linux_does(sandbox, link, profile):
    fabric = two_ports(sandbox, "--link", link, "--profile", profile)
    output = fabric.run("h1", "verbs_migration", "it_is_advertised_where_it_works").output
    assert f"an alternate path gives {errno.EINVAL if fabric.roce else 0}\n" in output


def test_the_alternate_path_may_be_another_lid_of_the_same_port(sandbox):
    fabric = sandbox.fabric("--sm", "none")
    OpenSM(fabric, "h2", lmc=2).wait_up()
    fabric.run("h1", "verbs_migration")


def send_cm(fabric, host, to, attribute, body):
    mad = struct.pack(">4B4xQH6x", 1, 7, 2, 3, 1, attribute) + body
    fabric.run(host, "/usr/bin/python3", "-c", SEND_MAD, port_of(fabric, to)["lid"], mad.hex())


def path(fabric, host, to, number):
    """What a REQ or LAP says of the path between two ports of this number, with timeout 11."""
    ends = [port_of(fabric, each, number) for each in [host, to]]
    return (struct.pack(">HH", *(end["lid"] for end in ends))
            + b"".join(ipaddress.ip_address(end["gids"][0]).packed for end in ends)
            + bytes([0] * 6 + [0x08, 11 << 3]))


def test_a_lap_prepares_an_rdma_cm_connection_to_migrate(sandbox):
    fabric = two_ports(sandbox, "--capture", "cm.pcap")
    server, client = Shell(fabric, "h1"), Shell(fabric, "h2")
    server.listen()
    active = client.resolve()
    active.option(name=OPTION_ACK_TIMEOUT, value=10)
    passive = establish(active, server)
    fabric.status()  # the capture is whole once the daemon has been idle
    ids = decode(sandbox, "cm.pcap", "infiniband.cm.rep", "infiniband.cm.rep.remotecommid",
                 where="infiniband.cm.rep")[0]
    ids = dict(zip(["h1", "h2"], (int(each, 16) for each in ids)))
    for end, host, peer in [(passive, "h1", "h2"), (active, "h2", "h1")]:
        send_cm(fabric, peer, host, LAP,
                struct.pack(">II4xI4x", ids[peer], ids[host], end.query()["qpn"] << 8)
                + path(fabric, peer, host, 2))
        fabric.wait_for_event(cause="alternate-path", host=host)
        end.rearm()
    active.send_to(passive)
    assert active.query()["migration"] == passive.query()["migration"] == ARMED

    fabric.fault("link-down h1:1")
    active.send_to(passive, "detour")
    for end in active, passive:
        assert {"port": 2, "timeout": 11, "migration": MIGRATED}.items() <= end.query().items()
        end.notify(event=PATH_MIG)
    active.disconnect()
    passive.expect("DISCONNECTED")
    passive.disconnect()
    active.expect("DISCONNECTED")
    passive.notify(errno.EINVAL, event=PATH_MIG)
    lids = {(host, number): port_of(fabric, host, number)["lid"]
            for host in ["h1", "h2"] for number in [1, 2]}
    fabric.down()

    packets = decode(sandbox, "cm.pcap", "infiniband.mad.attributeid", "infiniband.lrh.slid",
                     "infiniband.bth.m", "_ws.malformed",
                     where="infiniband.mad.mgmtclass == 7 || infiniband.bth.opcode == 4")
    assert not any(malformed for *_, malformed in packets)
    assert [(int(attribute, 16), int(lid)) for attribute, lid, *_ in packets if attribute][3:] == [
        (LAP, lids["h2", 1]), (APR, lids["h1", 1]), (LAP, lids["h1", 1]), (APR, lids["h2", 1]),
        (DREQ, lids["h2", 2]), (DREP, lids["h1", 2])]
    assert {(int(lid), bit in ["1", "True"]) for attribute, lid, bit, _ in packets
            if not attribute} == {(lids["h2", 1], False), (lids["h2", 2], True)}


def test_the_alternate_path_of_a_req_reaches_the_qp(sandbox):
    fabric = two_ports(sandbox)
    server = Shell(fabric, "h1")
    server.listen()
    addresses = b"\x00\x40\x12\x34" + b"".join(bytes(12) + bytes([127, 1, 0, n]) for n in [2, 1])

    def request(number, alternate):
        send_cm(fabric, "h2", "h1", REQ,
                struct.pack(">I4xQQ8xI7xB3xBHBB", number, 0x01060000 + PORT, 1, number << 8,
                            20 << 3, 20 << 3 | 7, 0xFFFF, 0x37, 0xF0)
                + path(fabric, "h2", "h1", 1) + alternate + addresses)

    request(1, path(fabric, "h1", "h2", 2))
    assert "alternate path has a GID" in fabric.wait_for_event(cause="bad-message")["text"]
    request(2, path(fabric, "h2", "h1", 2))
    passive, event = server.request()
    passive.qp()
    passive.accept()
    assert event["qpn"] == 2
    assert {"paths": 2, "port": 1, "migration": REARM, "alt_port": 2,
            "alt_dlid": port_of(fabric, "h2", 2)["lid"]}.items() <= passive.query().items()


def test_rdma_set_option_ignores_an_alternate_path_and_says_so(ib):
    server, client = Shell(ib, "h1"), Shell(ib, "h2")
    server.listen()
    known, active = client.resolve(), client.create()
    active.resolve(address="127.1.0.1", port=PORT)
    active.expect("ADDR_RESOLVED")
    active.copy_route(other=known.number, alternate=1)
    active.expect("ROUTE_RESOLVED")
    for end in active, establish(active, server):
        assert {"paths": 1, "alt_port": 0}.items() <= end.query().items()
    assert ib.events(cause="alternate-ignored")

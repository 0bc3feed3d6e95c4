"""--net own: faults act on IP as they do on RDMA.

A datagram is shown to be lost without waiting for it: one that is sent later arrives first.
"""

import time
from pathlib import Path

import pytest

from harness import wait_until
from harness.ip import Peer, diverted
from harness.subnet import OpenSM, topology_file

ESTABLISHED = 1


@pytest.fixture
def own(sandbox, link):
    return sandbox.fabric("--net", "own", "--link", link)


def carrier(peer):
    name = peer("socket.if_nameindex()[-1][1]")
    return peer(f"open('/sys/class/net/{name}/carrier').read()") == "1\n"


def lose(fabric, sender, receiver, **event):
    sender(f"tell({receiver.host!r}, 'is lost')")
    fabric.wait_for_event(kind="ip-drop", host=sender.host, **event)


def test_a_partition_drops_what_crosses_it_until_it_is_cleared(own):
    one, two, three = (Peer(own, host) for host in ["h1", "h2", "h3"])
    one.connect(two)
    own.fault("partition h1,h4 h2")
    assert diverted(own) == ["h2"] and carrier(two)
    lose(own, one, two, cause="fault")
    lose(own, two, one, cause="fault")
    three.reaches(one)
    three.reaches(two)
    two.begin("receive(100)")
    sent = one("send(100)")
    wait_until(lambda: own.status()["faults"][0]["fired"] >= 3)
    own.fault("clear")
    assert diverted(own) == [] and two.result() == sent


def test_a_pulled_cable_takes_the_carrier_away(own):
    one, two = Peer(own, "h1"), Peer(own, "h2")
    one.connect(two)
    own.fault("link-down h2")
    assert carrier(one) and not carrier(two)
    two("tell('h1', 'is lost')")
    lose(own, one, two, cause="link_down")
    two.reaches(two)
    own.fault("link-up h2")
    two.reaches(one)
    one.reaches(two)
    one.transfer(two, 1000)


@pytest.mark.parametrize("spec, cause", [("lossy h2/weft1 drop=100%", "fault"),
                                         ("partition h1/weft1 h2", "fault"),
                                         ("link-down h2/weft1", "link_down")])
def test_a_fault_on_one_rail_spares_the_ip_of_the_other(sandbox, link, spec, cause):
    fabric = sandbox.fabric("--net", "own", "--link", link, "--rails", 2)
    one, two = Peer(fabric, "h1"), Peer(fabric, "h2")
    fabric.fault(spec)
    one("tell('h2-p1', 'is lost')")
    fabric.wait_for_event(kind="ip-drop", host="h1", cause=cause)
    assert (one.reaches(two), two.reaches(one)) == ("198.18.0.1", "198.18.0.2")
    fabric.fault("clear")
    assert one.reaches(two, "h2-p1") == "198.18.32.1" and diverted(fabric) == []


def test_ip_follows_the_switches(sandbox, link):
    fabric = sandbox.fabric("--net", "own", "--link", link, "--topology",
                            topology_file(sandbox, "two-spines"))
    one, two, three = (Peer(fabric, host) for host in ["h1", "h2", "h3"])
    fabric.fault("link-down leaf1:7")
    assert diverted(fabric) == []
    one.reaches(three)
    fabric.fault("link-down leaf1:8")
    lose(fabric, one, three)
    lose(fabric, two, three)
    lose(fabric, three, two)
    one.reaches(two)
    assert len(diverted(fabric)) == 2
    fabric.fault("link-up leaf1:7")
    one.reaches(three)
    one.reaches(two)
    assert diverted(fabric) == []


def test_there_is_no_carrier_before_a_subnet_manager_has_run(sandbox):
    fabric = sandbox.fabric("--net", "own", "--sm", "none")
    one, two = Peer(fabric, "h1"), Peer(fabric, "h2")
    assert not carrier(one)
    OpenSM(fabric, "h1").wait_up()
    one.reaches(two)
    assert diverted(fabric) == []


def test_ip_keeps_to_a_subnet_managers_partitions(sandbox):
    """Limited members reach a full one, but not each other."""
    fabric = sandbox.fabric("--net", "own", "--sm", "none")
    guid = fabric.run("h1", "ibstat", "-p").output.strip()
    partitions = sandbox.write("partitions", f"Default=0x7fff: ALL=limited, {guid}=full;")
    OpenSM(fabric, "h1", partition_config_file=partitions).wait_up()
    one, two, three = (Peer(fabric, host) for host in ["h1", "h2", "h3"])
    lose(fabric, two, three, cause="wrong_pkey")
    lose(fabric, three, two, cause="wrong_pkey")
    one.reaches(three)
    two.reaches(one)


def test_tcp_survives_a_lossy_link_whose_faults_strike_single_packets(own):
    one, two = Peer(own, "h1"), Peer(own, "h2")
    one.connect(two)
    own.fault("lossy h2 drop=2% corrupt=1% duplicate=2% reorder=2% delay=100us")
    one.transfer(two, 4 << 20)
    packets = own.status()["faults"][0]["packets"]
    assert all(packets[effect] for effect in ["dropped", "corrupted", "duplicated", "reordered"])
    assert packets["delayed"] > (4 << 20) // 4200


def test_lossy_loses_duplicates_and_delays_datagrams(own):
    one, two = Peer(own, "h1"), Peer(own, "h2")
    own.fault("lossy h2 drop=100%")
    lose(own, one, two, cause="fault")
    own.fault("lossy h2 duplicate=100%")
    one.reaches(two)
    assert two("hear()")[0] == "arrives"
    own.fault("lossy h2 delay=200ms")
    start = time.monotonic()
    two(f"tell('h1', {'x' * 20000!r})")
    assert one("hear()")[0] == "x" * 20000 and time.monotonic() - start >= 0.2


def test_a_crashed_host_is_silent_and_then_goes_on(own):
    one, two = Peer(own, "h1"), Peer(own, "h2")
    one.connect(two)
    own.fault("crash h2")
    lose(own, one, two, cause="host_down")
    sent = one("send(100)")
    assert one("__import__('fcntl').ioctl(stream, 0x5411, bytes(4))")[0] == 100  # SIOCOUTQ
    own.fault("resume h2")
    assert two("receive(100)") == sent
    one.reaches(two)


@pytest.mark.parametrize("faults", [["power-off h2", "power-on h2"], ["reboot h2"],
                                    ["crash h2", "reboot h2"]], ids=" ".join)
def test_a_host_that_loses_power_says_no_goodbye_and_forgets_its_connections(own, faults):
    one, two = Peer(own, "h1"), Peer(own, "h2")
    one.connect(two)
    own.fault(faults[0])
    for fault in faults[1:]:
        own.fault(fault)
    two.process.finish(None)
    two = Peer(own, "h2")
    table = Path(f"/proc/{two.process.pid}/net/tcp").read_text()
    assert len(table.splitlines()) == 2, "a heading and the new listener"
    assert one("state()") == ESTABLISHED
    one("send(1)")
    assert one("receive(1)") == "ECONNRESET"
    one.connect(two)

"""--explain: the culprit behind a timeout, rdma_cm's failures, and quiet when all is well."""

import re
import signal

import pytest

from harness import free_port
from harness.cm import start_listener
from harness.probe import RETRY_EXCEEDED, Probe, probe_pair

MAPPED = r"::ffff:127\.1\.0\.\d"


def told(process):
    """The program may have left a line of its own unfinished."""
    return "\n".join(re.findall("weft: (.*)", process.errors))


@pytest.mark.parametrize("link, fault, words", [
    ("ib", "power-off h2", "h2 port 1, where the link is down, because h2 is powered off"),
    ("roce", "power-off h2", "the link is down, because h2 is powered off"),
    ("ib", "power-off s1", "the link is down, because s1 is powered off"),
    ("ib", "device-remove h2", "because the adapter of h2 has been removed"),
    ("ib", "lid-change h2", r"that address was h2's, whose LID has changed from \d+ to \d+"),
    ("roce", "gid-move h1", rf"\(entry 1 was {MAPPED}, which is now entry \d+\)"),
    ("ib", "lossy h2 delay=2s", "the fault `lossy h2 delay=2s` delayed its last packet by 2 s"),
    ("ib", "qp-error h2", "is in the error state, because of a fatal async event"),
    ("ib", None, r"it went with fault_probe \(pid \d+\), which ended \d+ .?s ago"),
])
def test_a_timeout_names_the_culprit(sandbox, link, fault, words):
    fabric = sandbox.fabric("--link", link)
    near, far = probe_pair(fabric)
    if fault:
        fabric.fault(fault)
    else:
        far.process.kill()
        near.process.wait_until(lambda: not fabric.host("h2")["processes"])
    assert near.write(1) == [0]
    entry = fabric.wait_for_event(status="IBV_WC_RETRY_EXC_ERR")
    assert re.search(words, entry["text"]), entry["text"]


def test_a_timeout_says_that_a_lid_is_a_switchs(ib):
    near = Probe(ib, "h1")
    [lid] = re.findall(r"lid (\d+)", ib.run("h1", "ibswitches").output)
    assert near.connect(near.qpn, lid, *near.address[2:], 8, 1) == [0]
    assert near.do("write") == [RETRY_EXCEEDED]
    assert "the address is a switch's" in ib.events(kind="completion")[0]["text"]


def test_a_timeout_gives_both_gids(sandbox):
    fabric = sandbox.fabric("--link", "roce")
    near, far, third = (Probe(fabric, host) for host in ["h1", "h2", "h3"])
    assert near.connect(*far.address, 8, 1) == far.connect(*third.address, 8, 1) == [0]
    assert near.do("write") == [RETRY_EXCEEDED]
    assert f"another GID (to {third.address[2]}, and the packet is from {near.address[2]})" in (
        fabric.events(kind="completion")[0]["text"])


def test_an_address_that_cannot_be_resolved_is_an_error(ib):
    ib.fault("link-down h2")
    client = ib.run("h1", *"rping -c -a h2 -C 1".split(), weft=["--explain"], status=255)
    assert re.search(r"cannot resolve .*: the link is down at port 1 of h2 .*ETIMEDOUT",
                     told(client))


def test_a_refused_gid_index_is_an_error(ib):
    server = ib.run("h1", "ibv_rc_pingpong", "-g", 99, "-p", free_port(), weft=["--explain"],
                    status=1)
    assert re.search("ibv_query_gid .* EINVAL: the GID index is 99; the table", told(server))


def test_a_clean_disconnect_and_a_search_for_a_limit_are_quiet(ib):
    server = start_listener(ib, "h1", *"rping -s -C 1".split(), weft=["--explain"])
    client = ib.run("h2", *"rping -c -a h1 -C 1".split(), weft=["--explain"])
    search = ib.run("h1", "fi_info", "-p", "verbs", weft=["--explain"])
    assert told(server.finish()) == told(client) == told(search) == ""
    assert {entry["kind"] for entry in ib.events(hint=True)} == {"completion", "call"}


def test_a_limit_is_told_if_the_program_then_fails(ib):
    server = ib.run("h1", "ibv_rc_pingpong", "-r", 10**8, "-p", free_port(), weft=["--explain"],
                    status=1)
    assert re.fullmatch("earlier: ibv_create_cq .* cqe is 100000001; it must be .*", told(server))


def test_a_failed_call_of_rdma_cm_has_its_errno_and_reason(ib):
    start_listener(ib, "h1", "rping", "-s")
    second = ib.run("h1", "rping", "-s", weft=["--explain"], status=255)
    assert re.search(r"rdma_bind_addr at rping.* EADDRNOTAVAIL: another id on h1 has port 7174",
                     told(second))


def test_a_call_that_a_fault_fails_has_its_line(ib):
    run = ib.run("h1", "misuse", "advised", status=-signal.SIGABRT,
                 weft=["--explain", "--fault", "fail h1 call=ibv_reg_mr"])
    assert re.search(r"ibv_reg_mr fails with ENOMEM, .* called at rig.c:\d+", told(run))

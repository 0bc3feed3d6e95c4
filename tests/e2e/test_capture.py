"""--capture, judged by tshark."""

import stat

import pytest

from harness.cm import run_cm_pair
from harness.subnet import topology_file
from harness.tshark import decode


def test_data_and_mads_decode(sandbox, link):
    fabric = sandbox.fabric("--link", link, "--capture", "all.pcap")
    options = ["-v", "-C", 1, "-S", 9001]
    run_cm_pair(fabric, ["rping", "-s", *options], ["rping", "-c", "-a", "h1", *options])
    fabric.run_pair("ibv_ud_pingpong", "-n", 2, *(["-g", 1] if fabric.roce else ["-g", 0]))
    fabric.run_pair("ib_atomic_lat", "-F", "-n", 5)
    fabric.down()

    packets = decode(sandbox, "all.pcap", "infiniband.bth.opcode", "infiniband.mad.mgmtclass",
                     "infiniband.mad.attributeid", "_ws.malformed")
    assert not any(malformed for *_, malformed in packets)
    assert {int(opcode) for opcode, *_ in packets} == {
        0x04, 0x06, 0x07, 0x08, 0x0c, 0x0d, 0x0e, 0x0f, 0x11, 0x12, 0x14, 0x64}
    assert {kind for _, kind, *_ in packets if kind} >= (
        {"0x07"} if fabric.roce else {"0x07", "0x03", "0x81"})
    handshake = [int(attribute, 16) for _, kind, attribute, _ in packets if kind == "0x07"]
    assert handshake[:4] == [0x10, 0x13, 0x14, 0x15]  # REQ, REP, RTU, DREQ
    assert b"rdma-ping-0: ABCDEF" in (sandbox.directory / "all.pcap").read_bytes()
    assert stat.S_IMODE((sandbox.directory / "all.pcap").stat().st_mode) == 0o600


def test_the_file_is_whole_while_the_fabric_runs(sandbox):
    fabric = sandbox.fabric("--link", "roce", "--capture", "live.pcap")
    fabric.run_pair("ibv_rc_pingpong", "-g", 1, "-n", 3, "-s", 8)
    count = fabric.status()["capture"]["packets"]
    assert len(decode(sandbox, "live.pcap", "ip.src")) == count == 12


def test_a_full_disk_ends_the_capture_and_nothing_else(sandbox):
    (sandbox.directory / "small").mkdir()
    script = """mount -t tmpfs -o size=400k tmpfs small
        weft run --private --link roce --capture small/full.pcap -- sh -ec '
            remote_peer serve h1 >server & weft wait --timeout 1min listening h1:7480
            weft run --host h2 -- remote_peer connect h1 write read write read; wait'
        cp small/full.pcap ."""
    run = sandbox.run("unshare", "--map-root-user", "--mount", "sh", "-ec", script)
    assert run.output.count("success") == 4
    assert "No space left on device" in run.errors
    assert len(decode(sandbox, "full.pcap", "ip.src")) > 10


@pytest.mark.parametrize("name, words", [("missing/x.pcap", "No such file"),
                                         ("/dev/full", "No space left")])
def test_a_file_that_cannot_be_written_is_refused(sandbox, name, words):
    run = sandbox.run("weft", "run", "--private", "--capture", name, "--", "true", status=125)
    assert name in run.errors and words in run.errors


@pytest.mark.parametrize("name", ["ring.topo", "../home/ring.topo", "soft", "hard"])
def test_the_topology_file_is_not_overwritten(sandbox, name):
    cabling = topology_file(sandbox, "ring")
    text = cabling.read_text()
    (sandbox.directory / "soft").symlink_to(cabling)
    (sandbox.directory / "hard").hardlink_to(cabling)
    run = sandbox.run("weft", "run", "--topology", "ring.topo", "--capture", name, "--", "true",
                      status=125)
    assert "would overwrite the --topology file" in run.errors and cabling.read_text() == text

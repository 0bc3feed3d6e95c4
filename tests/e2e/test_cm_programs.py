"""The stock programs that connect through rdma_cm, on both link layers."""

import json
import random
import re

import pytest

from harness import free_port
from harness.cm import run_cm_pair, start_listener
from harness.packages import version


def received_bytes(fabric, host):
    return 4 * fabric.counters(host)["port_rcv_data"]


def test_rping(fabric):
    options = ["-V", "-v", "-C", 20, "-S", 5000]
    server, client = run_cm_pair(fabric, ["rping", "-s", *options],
                                 ["rping", "-c", "-a", "h1", *options])
    assert "ping data: rdma-ping-19: " in client.output
    assert "server ping data: rdma-ping-19: " in server.output


def test_rping_moving_its_own_qps(each_link):
    options = ["-q", "-V", "-v", "-C", 3]
    _, client = run_cm_pair(each_link, ["rping", "-s", "-a", "::", *options],
                            ["rping", "-c", "-a", "h1", *options])
    assert "ping data: rdma-ping-2: " in client.output


def test_ucmatose(each_link):
    options = ["-c", 8, "-C", 20, "-S", 2000, "-m"]
    for side in run_cm_pair(each_link, ["ucmatose", *options], ["ucmatose", "-s", "h1", *options]):
        assert "data transfers complete" in side.output and "return status 0" in side.output


def test_udaddy(each_link):
    options = ["-c", 4, "-C", 20]
    for side in run_cm_pair(each_link, ["udaddy", *options], ["udaddy", "-s", "h1", *options]):
        assert "data transfers complete" in side.output and "return status 0" in side.output


def test_mckey(each_link):
    """It gives the switches three seconds, which is also when the receivers join."""
    command = ["stdbuf", "-oL", "mckey", "-m", "239.1.2.3", "-C", 20]
    receivers = [each_link.start(host, *command, "-b", host) for host in ["h1", "h3"]]
    for receiver in receivers:
        receiver.wait_for("joined dgid")
    each_link.run("h2", *command, "-s")
    for receiver in receivers:
        assert "data transfers complete" in receiver.finish().output


def test_cmtime(each_link):
    port = free_port()
    server = start_listener(each_link, "h1", "cmtime", "-p", port, "-c", 200)
    if version("rdmacm-utils") > (44, 0):
        server.wait_listening(port)  # its two ends keep in step over TCP
    client = each_link.run("h2", "cmtime", "-s", "h1", "-p", port, "-c", 200)
    assert re.search(r"^disconnect[ :]+\d", client.output, re.M)
    assert "error" not in client.output + client.errors


@pytest.mark.parametrize("prefix, options", [("rdma_", []), ("rdma_x", ["-c", "r"]),
                                             ("rdma_x", ["-c", "x"])], ids=["rc", "xrc-rc", "xrc"])
def test_rdma_server_and_client(each_link, prefix, options):
    for side in run_cm_pair(each_link, [f"{prefix}server", *options],
                            [f"{prefix}client", "-s", "h1", *options]):
        assert "end 0" in side.output


@pytest.mark.parametrize("program", ["rstream", "riostream"])
def test_rsockets(fabric, program):
    options = ["-T", "v", "-S", 100000, "-C", 10, "-I", 3]
    _, client = run_cm_pair(fabric, [program, *options], [program, "-s", "h1", *options])
    assert re.search(r"^custom +97k +10 +3 +5.7m ", client.output, re.M)
    assert "verification failed" not in client.output
    assert received_bytes(fabric, "h1") > 3000000


def test_datagram_rsockets_answer_a_client_that_is_bound_to_no_address(ib):
    """udpong would do, but it gives an answer only a millisecond. The client needs a port before
    its first message, since librdmacm puts that port, even 0, into all that go by RDMA."""
    prelude = f"""
import struct
from ctypes import CDLL, byref, c_int, create_string_buffer
rs = CDLL("librdmacm.so.1")
fd = rs.rsocket(2, 2, 0)
server = struct.pack("=H", 2) + struct.pack(">H4B8x", {free_port()}, 127, 1, 0, 1)
data, peer = create_string_buffer(100), create_string_buffer(16)
"""
    server = ib.start("h1", "python3", "-uc", prelude + """
assert not rs.rbind(fd, server, 16)
print("bound")
while rs.rrecvfrom(fd, data, 100, 0, peer, byref(c_int(16))) == 100:
    assert rs.rsendto(fd, data.raw.upper(), 100, 0, peer, 16) == 100
""")
    server.wait_for("bound")
    ib.run("h2", "python3", "-c", prelude + """
assert not rs.rbind(fd, struct.pack("=H14x", 2), 16)
for letter in b"a", b"b", b"c":
    assert rs.rsendto(fd, letter * 100, 100, 0, server, 16) == 100
    assert rs.rrecv(fd, data, 100, 0) == 100 and data.raw == letter.upper() * 100
""")
    assert received_bytes(ib, "h2") >= 300


def test_rcopy(each_link, sandbox):
    content = random.Random(1).randbytes(3_000_001)
    sandbox.write("original", content)
    start_listener(each_link, "h1", "rcopy")
    each_link.run("h2", "rcopy", "original", "h1:copy")
    assert (sandbox.directory / "copy").read_bytes() == content


@pytest.mark.parametrize("program", ["ib_send_bw", "ib_write_bw", "ib_read_bw", "ib_atomic_bw"])
def test_perftest(each_link, program):
    command = [program, "-R", "-F", "-n", 200]
    _, client = run_cm_pair(each_link, command, [*command, "h1"])
    size = int(re.search(r"^ *(\d+) +200 ", client.output, re.M)[1])
    assert received_bytes(each_link, "h1") + received_bytes(each_link, "h2") >= 200 * size


def test_perftest_is_woken_though_it_arms_its_cq_after_posting(each_path):
    command = ["ib_read_bw", "-e", "-Q", 1, "-R", "-F", "-n", 200]
    _, client = run_cm_pair(each_path, command, [*command, "h1"])
    assert re.search(r"^ 65536 +200 ", client.output, re.M)


def test_qperf(each_link):
    port = free_port()
    each_link.start("h1", "qperf", "-lp", port).wait_listening(port)
    tests = ["rc_bw", "rc_rdma_read_lat"]
    client = each_link.run("h2", "qperf", "-lp", port, "-cm1", "-t", 1, "h1", *tests)
    assert len(re.findall(r"^ +(bw|latency) += +[1-9]", client.output, re.M)) == len(tests)


@pytest.mark.parametrize("verb", ["write", "read", "send"])
def test_fio(each_link, verb):
    """It allows no RNR retry, so its server needs a receive for every block."""
    command = ["fio", "--name=job", "--ioengine=rdma", "--port=7471", "--bs=64k", "--size=2m",
               "--thread", "--output-format=json", "--output"]
    run_cm_pair(each_link, [*command, "server.json", "--rw=read", "--iodepth=32"],
                [*command, "client.json", "--rw=write", "--iodepth=4", "--hostname=h1",
                 f"--verb={verb}"])
    job = json.loads((each_link.sandbox.directory / "client.json").read_text())["jobs"][0]
    assert (job["error"], job["write"]["io_bytes"]) == (0, 2 << 20)
    assert received_bytes(each_link, "h2" if verb == "read" else "h1") >= 2 << 20

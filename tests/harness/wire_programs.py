"""What works across the wire. A check takes the server, the client and the server's address."""

import re
from functools import partial

from harness.network import Guest, run_across

PINGPONG_PORT = 18515


def rping(server, client, address, count=5):
    options = ["-V", "-v", "-C", count, "-S", 5000, "-a", address]
    for side in run_across(server, client, ["rping", "-s", *options], ["rping", "-c", *options]):
        assert f"ping data: rdma-ping-{count - 1}: " in side.output


def cm_example(program, server, client, address):
    command = [program, "-c", 2, "-C", 10]
    for side in run_across(server, client, [*command, "-b", address], [*command, "-s", address]):
        assert "data transfers complete" in side.output and "return status 0" in side.output


def rstream(server, client, address):
    command = ["rstream", "-T", "v", "-T", "b", "-S", 100000, "-C", 3, "-I", 2]
    for side in run_across(server, client, [*command, "-b", address], [*command, "-s", address]):
        assert re.search(r"^custom +97k +3 +2 +1.1m ", side.output, re.M)
        assert "verification failed" not in side.output


def pingpong(service, server, client, address):
    size = 1000 if service == "ud" else 9000
    command = [f"ibv_{service}_pingpong", "-c", "-e", "-g", 1, "-n", 20, "-r", 30, "-s", size]
    for side in run_across(server, client, command, [*command, address], PINGPONG_PORT):
        assert f"{2 * 20 * size} bytes in" in side.output and "invalid data" not in side.output


def perftest(operation, server, client, address):
    size = 8 if operation == "atomic" else 20000
    command = [f"ib_{operation}_bw", "-R", "-F", "-n", 50, *(["-s", size] if size > 8 else [])]
    # With -R the client may ask for its second connection before the server listens for it, and
    # then crashes. A delay gives the server a lead; the slow guest needs the request lost.
    if isinstance(server, Guest):
        client.fabric.fault("drop h1 opcode=REQ nth=2")
    elif not isinstance(client, Guest):
        client.fabric.fault("lossy h1 delay=40ms")
    _, side = run_across(server, client, command, [*command, address])
    assert re.search(rf"^ {size} +50 +[\d.]+ +[\d.]+", side.output, re.M)


PROGRAMS = {
    "rping": rping,
    "ucmatose": partial(cm_example, "ucmatose"),
    "udaddy": partial(cm_example, "udaddy"),
    "rstream": rstream,
    **{f"ibv_{name}_pingpong": partial(pingpong, name) for name in ["rc", "uc", "ud"]},
    **{f"ib_{name}_bw": partial(perftest, name) for name in ["send", "write", "read", "atomic"]},
}


def remote_peer(server, client, address, role, *steps):
    first = server.launch("remote_peer", role, address)
    first.wait_for("listening")
    second = client.launch("remote_peer", "connect", address, *steps).finish()
    return first.finish().output, second.output


def memory_operations(*ends):
    server, client = remote_peer(*ends, "serve", "write", "add", "read")
    assert "add: success, first word 1," in client and "read: success, first word 101," in client
    assert "RDMA_CM_EVENT_DISCONNECTED, first word 101" in server


def reject(*ends):
    assert "RDMA_CM_EVENT_REJECTED, status 28: sorry" in remote_peer(*ends, "reject")[1]


def rnr(*ends):
    """The server allows one retry, which comes after rdma_cm's 655 ms."""
    _, client = remote_peer(*ends, "serve", "send")
    assert float(re.search(r"send: RNR retry counter exceeded, .* (\S+) s", client)[1]) > 0.6


def access_error(*ends):
    server, client = remote_peer(*ends, "serve", "bad-rkey", "write")
    assert "bad-rkey: remote access error" in client and "write: Work Request Flushed" in client
    assert "first word 0" in server


OUTCOMES = {check.__name__: check for check in [memory_operations, reject, rnr, access_error]}

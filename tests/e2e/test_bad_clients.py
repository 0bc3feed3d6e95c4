"""A client that breaks the control protocol harms only itself; another user gets nowhere."""

import os
import re
import signal

import pytest

from harness import wait_until
from harness.raw_client import start_client


def descriptors(fabric):
    return len(os.listdir(f"/proc/{fabric.pid}/fd"))


@pytest.mark.parametrize("script, words", [
    ("link = dial(); link.send(b'GET')", "no message"),
    ("link = dial(); link.send(bytes(9000))", "no message"),
    ("link = dial(); send(link, VERBS)", "not expected"),
    ("link = dial(); send(link, HELLO, b'0.0.1+old')", "another build"),
    ("link = greeted(); send(link, JSON, b'{\"request\": 5')", "no request"),
    ("link = greeted(); send(link, TREE, b'h1')", "not expected"),
    ("link = greeted(); send(link, ATTACH, b'h1\\0', os.pipe())", "malformed"),
    ("link = greeted(); send(link, ATTACH, b'h1\\0')", "malformed"),
    ("link = attached(); send(link, 99, b'', [0, 1, 2])", "type 99"),
    ("link = attached(); send(link, VERBS, bytes(513))", "513 bytes"),
    ("link = attached(); send(link, DEVICE, b'x')", "too short"),
])
def test_bad_input_ends_the_client_with_a_reason(ib, script, words):
    before = descriptors(ib)
    start_client(ib, script + "\nexpect_end(link)").finish()
    assert [words in event["text"] for event in ib.events(kind="client")] == [True]
    wait_until(lambda: descriptors(ib) <= before, "its descriptors to be closed")


def test_nonsense_in_a_mailbox_ends_the_client(ib):
    start_client(ib, """
import errno, mmap
link = attached()
send(link, MAILBOX)
mailbox = mmap.mmap(receive(link)[2][0], 0)
try:
    while send(link, MAILBOX) or (reply := receive(link)):
        assert reply[0] == -errno.EEXIST
        mailbox[:] = b"\\xff" * len(mailbox)
except ConnectionError:
    pass
""").finish()
    assert ["no message" in event["text"] for event in ib.events(kind="client")] == [True]


def test_clients_that_do_not_read_hold_nobody_up(ib):
    client = start_client(ib, """
silent, program, command = dial(), attached(), greeted()
try:
    for _ in range(100000):
        send(program, DEVICE, bytes(80))
except OSError:
    pass
try:
    for _ in range(100000):
        send(command, JSON, b'{"request": "status"}')
except OSError:
    pass
input("stuck\\n")
""")
    client.wait_for("stuck")
    ib.run_pair("ibv_rc_pingpong", "-c", "-n", 10)
    assert "cannot take a reply" in ib.events(kind="client", host="h1")[0]["text"]


def test_random_requests_leave_other_programs_alone(ib):
    server, client = ib.start_pair("ibv_rc_pingpong", "-c", "-e", "-n", 20000, hosts=("h1", "h2"))
    client.wait_until(lambda: len(ib.events(cause="attached")) == 2, "both to attach")
    client.stop()
    start_client(ib, """
random.seed(1)
victim = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
def noise(size):
    return b"".join(struct.pack("I", random.choice([0, 0, 1, 1, 2, 3, random.getrandbits(5),
                                                    random.getrandbits(32)]))
                    for _ in range(size // 4))
for _ in range(300):
    link = attached(victim.pid)
    send(link, DEVICE, bytes(80) + random.choice([b"rdma_cm", b"umad0"]))
    fds = receive(link)[2]
    for _ in range(30):
        if random.random() < 0.5:
            size = random.randrange(8, 400, 8)
            data = struct.pack("IHH", random.randrange(24), size - 8, 400) + noise(size - 8)
            send(link, DEVICE, struct.pack("Ii8xQQQ40x", random.randrange(1, 6), -1, 0, size, 0)
                 + data, fds)
        else:
            send(link, VERBS, noise(random.randrange(513)), fds * random.randrange(2))
        if not (reply := receive(link)):
            break
        for fd in reply[2]:
            os.close(fd)
    for fd in fds:
        os.close(fd)
""").finish()
    client.resume()
    assert "20000 iters" in client.finish().output and "invalid" not in server.finish().output


def test_a_storm_of_events_is_counted_not_listed(ib):
    start_client(ib, """
for _ in range(2000):
    link = dial()
    link.send(b"?")
    expect_end(link)
""").finish()
    entries = ib.events(kind="client")
    assert sum(entry["count"] for entry in entries) == 2000 and len(entries) < 100


def test_silent_connections_do_not_keep_commands_from_a_full_daemon(sandbox):
    sandbox.run("sh", "-c", "ulimit -n 40; weft up --fabric f1")
    fabric = sandbox.fabric()
    hog = start_client(fabric, "links = [dial() for _ in range(28)]; input('full\\n')")
    hog.wait_for("full")
    assert fabric.events(cause="no-descriptors")
    assert "out of descriptors" in fabric.run("h1", "true", status=125).errors
    hog.kill()
    wait_until(lambda: descriptors(fabric) < 20, "the descriptors to be closed")
    fabric.run("h1", "true")


def test_builds_that_differ_refuse_each_other(sandbox, ib):
    version = ib.status()["version"].encode()
    other = version[:-3] + b"xyz"
    library = (sandbox.build / "lib/weft/libweft-preload.so").read_bytes()
    sandbox.write("other.so", library.replace(version, other))
    preload = sandbox.environment.get("LD_PRELOAD", "") + ":./other.so"
    result = ib.run("h1", "env", f"LD_PRELOAD={preload}", "ibv_devinfo", status=None)
    assert result.status and re.search(
        f"this is weft {re.escape(other.decode())}, but the fabric's daemon is weft "
        f"{re.escape(version.decode())}", result.errors)


@pytest.mark.skipif(os.getuid() != 0, reason="only root can be two users")
def test_another_user_cannot_reach_a_fabric(sandbox, ib):
    directory = ib.status()["directory"]
    sandbox.runtime.parent.chmod(0o755)
    stranger = {"user": 65533, "group": 65533}
    under = {"WEFT_FABRIC": ib.name, "WEFT_FABRIC_DIR": directory, "WEFT_HOST": "h1"}
    assert "PermissionError" in start_client(ib, "dial()", **stranger).finish(1).errors
    for command in ["status", "down"]:
        result = sandbox.run("weft", command, env=under, status=1, **stranger)
        assert "another user" in result.errors

    os.chmod(directory, 0o777)
    os.chmod(f"{directory}/control", 0o777)
    start_client(ib, "assert receive(link := dial())[0] == -13; expect_end(link)",
                 **stranger).finish()
    assert ib.events(cause="other-user")


def test_a_stopped_follower_holds_nobody_up(sandbox, ib):
    follower = sandbox.start("weft", "events", "--fabric", ib.name, "--follow")
    follower.wait_for("has started")
    follower.signal(signal.SIGSTOP)
    start_client(ib, """
for _ in range(600):
    if not os.fork():
        attached()
        os._exit(0)
    os.wait()
""").finish()
    follower.resume()
    follower.wait_until(lambda: follower.output.count("has gone") == 600, "every event")

"""Each failure reaches a socket's user as the errno that docs/sockets.md gives, and only those."""

import json
import time
from pathlib import Path

import pytest

from harness import free_port, wait_until
from harness.process import process_state
from harness.sockets import PYTHON, Switch, script

TIMEOUT = 0.4
OPTIONS = ["--require-rdma", "--timeout", f"{TIMEOUT}s"]
WAITERS = ["reader", "second reader", "writer", "epoll", "idle"]


def start_victim(fabric, options=OPTIONS):
    """The victim is on h1 and its peer on h2. Returns them once every thread has blocked."""
    port = free_port()
    peer = Switch(fabric, "h2", *options).start(*script(fabric.sandbox, "peer.py"), port)
    peer.wait_listening(port).port = port
    victim = Switch(fabric, "h1", *options).start(*script(fabric.sandbox, "victim.py"), "h2", port)
    victim.wait_for("connected")
    threads = list(Path(f"/proc/{victim.pid}/task").iterdir())
    for _ in range(3):
        victim.wait_until(lambda: all(process_state(thread.name) == "S" for thread in threads))
    return victim, peer


def assert_fails_with(victim, error):
    victim.send("join")
    results = json.loads(victim.finish().output.splitlines()[-1])
    assert results.pop("afterwards") == [[None, "ENOTCONN", "EPIPE", "None"]] * 4
    assert results == dict.fromkeys(WAITERS, error)


@pytest.mark.parametrize("fault, error", [
    ("crash h2", "ETIMEDOUT"),
    ("power-off h2", "ETIMEDOUT"),
    ("link-down h2", "ETIMEDOUT"),
    ("link-down h1", "ETIMEDOUT"),
    ("qp-error h1", "ECONNABORTED"),
    ("qp-error h2", "ECONNRESET"),
    ("cq-overrun h1", "ENOBUFS"),
    ("cq-overrun h2", "ECONNRESET"),
    ("device-fatal h1", "ENODEV"),
    ("device-fatal h2", "ECONNRESET"),
    ("device-remove h1", "ENODEV"),
])
def test_a_fault_wakes_everyone_with_its_errno(each_path, fault, error):
    victim, _ = start_victim(each_path)
    each_path.fault(fault)
    assert_fails_with(victim, error)


def test_a_reboot_within_the_timeout_is_a_reset(each_path):
    victim, _ = start_victim(each_path, ["--require-rdma", "--timeout", "4s"])
    each_path.fault("reboot h2")
    assert_fails_with(victim, "ECONNRESET")


def test_a_crash_is_found_by_default_on_roce_too(roce):
    victim, _ = start_victim(roce, ["--require-rdma"])
    roce.fault("crash h2")
    assert_fails_with(victim, "ETIMEDOUT")


def test_a_killed_peer_is_end_of_file_unless_it_left_data_unread(each_path):
    victim, peer = start_victim(each_path)
    peer.kill()
    victim.send("join")
    results = json.loads(victim.finish().output.splitlines()[-1])
    assert results.pop("writer") in ("ECONNRESET", "EPIPE")
    assert [results[name] for name in ["reader", "second reader", "idle"]] == ["b''"] * 3
    assert not results["epoll"]


@pytest.mark.parametrize("fault", ["link-down h2", "crash h2"])
def test_a_peer_killed_behind_a_failed_path_is_no_end_of_file(each_path, fault):
    victim, peer = start_victim(each_path)
    each_path.fault(fault)
    peer.kill()
    assert_fails_with(victim, "ETIMEDOUT")


def test_the_fabrics_death_is_a_device_failure(ib):
    victim, peer = start_victim(ib)
    peer.stop()
    ib.kill_daemon()
    assert_fails_with(victim, "ENODEV")


@pytest.mark.parametrize("fault", ["qp-error h2", "cq-overrun h2"])
def test_a_server_takes_new_clients_after_a_fault(ib, sandbox, fault):
    victim, peer = start_victim(ib)
    ib.fault(fault)
    assert_fails_with(victim, "ECONNRESET")
    Switch(ib, "h1", *OPTIONS).run(*script(sandbox, "echo.py"), "h2", peer.port, 2, 100000)


def start_late_client(fabric, port, ending):
    """A client that, given a line of input, writes and then runs the statement `ending`."""
    program = f"""
import socket, sys
connection = socket.create_connection(("h2", int(sys.argv[1])))
connection.send(b"e"), connection.recv(1)
print("connected", flush=True), input()
connection.send(b"lost")
{ending}
"""
    client = Switch(fabric, "h1", "--timeout", "1s").start(PYTHON, "-c", program, port)
    client.wait_for("connected")
    return client


def start_late_writer(fabric, ending, peer_options=OPTIONS):
    port = free_port()
    peer = Switch(fabric, "h2", *peer_options).start(*script(fabric.sandbox, "peer.py"), port)
    peer.wait_listening(port)
    return start_late_client(fabric, port, ending), peer


def test_a_write_and_close_over_a_dead_link_are_not_delivered_by_tcp(ib):
    client, peer = start_late_writer(ib, "connection.close()", ["--timeout", "off"])
    ib.fault("link-down h2")
    client.send()
    client.finish()
    peer.wait_for("timed out")


def test_a_reboot_is_a_reset_even_if_a_send_times_out_first(ib):
    client, _ = start_late_writer(ib, "connection.recv(1)")
    ib.fault("reboot h2")
    client.send()
    assert "ConnectionResetError" in client.finish(1).errors


def test_a_short_loss_of_the_link_is_ridden_out(ib):
    client, _ = start_late_writer(ib, "print(connection.recv(4))", [])
    ib.fault("link-up h2 after=300ms")
    ib.fault("link-down h2")
    client.send()
    assert "b'lost'" in client.finish().output


def test_a_write_that_is_not_acknowledged_outlives_its_process(sandbox):
    program = """
import socket, sys
connection = socket.create_server(("", int(sys.argv[1]))).accept()[0]
connection.send(connection.recv(1))
print(connection.recv(9, socket.MSG_WAITALL), connection.recv(1))
"""
    fabric, port = sandbox.fabric("--no-shortcut"), free_port()
    peer = Switch(fabric, "h2").start(PYTHON, "-c", program, port).wait_listening(port)
    client = start_late_client(fabric, port, "import os; os.kill(os.getpid(), 9)")
    writer = Path(f"/proc/{client.pid}")
    with fabric.daemon_stopped():
        client.send()
        wait_until(lambda: not writer.exists(), "the writer to die")
    assert "b'lost' b''" in peer.finish().output


def test_a_remote_error_is_a_reset(each_path, sandbox):
    """The peer is stopped, so the client has only its own completion to go by."""
    program = """
import ctypes, os, select, signal, socket, sys
connection = socket.create_server(("", int(sys.argv[1]))).accept()[0]
connection.send(connection.recv(1))
input()
assert ctypes.CDLL(None).make_newest_region_read_only() == 0
select.select([connection], [], [], 0)  # orders that before what the service thread does next
os.kill(os.getpid(), signal.SIGSTOP)
connection.recv(4)
"""
    port = free_port()
    peer = Switch(each_path, "h2", *OPTIONS).start(
        "sh", "-c", 'LD_PRELOAD=$0:$LD_PRELOAD exec "$@"',
        sandbox.build / "tests/sockets/librevoke.so", PYTHON, "-c", program, port)
    peer.wait_listening(port)
    client = start_late_client(each_path, port, "connection.recv(4)")
    peer.send()
    peer.wait_until(lambda: process_state(peer.pid) == "T")
    client.send()
    assert "ConnectionResetError" in client.finish(1).errors
    peer.resume()
    assert "ConnectionAbortedError" in peer.finish(1).errors


def assert_no_alarm(victim):
    time.sleep(4 * TIMEOUT)
    victim.finish()


def test_a_stopped_peer_is_no_alarm(ib):
    victim, peer = start_victim(ib)
    peer.stop()
    assert_no_alarm(victim)


def test_having_been_stopped_is_no_alarm(ib):
    victim, _ = start_victim(ib)
    victim.stop()
    time.sleep(2 * TIMEOUT)
    victim.resume()
    assert_no_alarm(victim)


def test_busy_cores_are_no_alarm(ib, sandbox):
    victim, _ = start_victim(ib)
    for _ in range(2):
        sandbox.start("timeout", 3, "sh", "-c", "while :; do :; done")
    assert_no_alarm(victim)


def test_one_percent_loss_is_no_alarm_and_loses_no_byte(each_link, sandbox):
    victim, peer = start_victim(each_link)
    echo = Switch(each_link, "h1", *OPTIONS).start(*script(sandbox, "echo.py"), "h2", peer.port, 1,
                                                   1 << 21)
    echo.wait_for("round 1")
    each_link.fault("lossy h2 drop=1%")
    echo.send()
    assert_no_alarm(victim)
    echo.finish().wait_for("round 2")


@pytest.mark.parametrize("host, call", [
    ("h1", "ibv_open_device"), ("h2", "ibv_create_cq"), ("h1", "ibv_reg_mr"), ("h2", "ibv_reg_mr"),
    ("h1", "ibv_create_qp"), ("h2", "ibv_modify_qp"),
])
def test_a_want_of_resources_leaves_one_connection_on_tcp(ib, sandbox, host, call):
    port = free_port()
    Switch(ib, "h2").start(*script(sandbox, "peer.py"), port).wait_listening(port)
    # librdmacm opens the device first.
    ib.fault(f"fail {host} call={call} nth={2 if call == 'ibv_open_device' else 1}")
    clients = Switch(ib, "h1")
    clients.run(*script(sandbox, "echo.py"), "h2", port, 2, 100000)
    assert clients.totals()["tcp_connections"] == clients.totals()["rdma_connections"] == 1


@pytest.mark.parametrize("call", ["ibv_post_send", "ibv_poll_cq"])
def test_a_verb_that_fails_is_no_empty_poll(ib, call):
    client, _ = start_late_writer(ib, "connection.recv(4)")
    ib.fault(f"fail h1 call={call}")
    client.send()
    assert "Input/output error" in client.finish(1).errors


def test_running_out_of_descriptors_breaks_nothing(ib):
    client, _ = start_late_writer(ib, """
import os, resource, select, time
resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
epoll = select.epoll()
try:
    while True:
        os.dup(0)
except OSError:
    time.sleep(1.5)
epoll.register(connection, select.EPOLLIN)
assert epoll.poll() and connection.recv(4) == b"lost"
assert select.select([connection], [], [], 0.01) == ([], [], [])
connection.send(b"more")
assert connection.recv(4) == b"more"
connection.close()
""")
    client.send()
    client.finish()


def test_exit_does_not_wait_for_a_stopped_peer(ib):
    client, peer = start_late_writer(ib, "connection.sendall(bytes(1 << 20))")
    peer.stop()
    client.send()
    client.finish()


def test_a_client_that_is_stopped_during_the_switch_gets_tcp_and_the_next_rdma(each_path, sandbox):
    program = """
import os, signal, socket, sys
connection = socket.create_connection(("h2", int(sys.argv[1])))
connection.send(b"early")
print("connected", flush=True)
os.kill(os.getpid(), signal.SIGSTOP)
connection.send(b" and late")
print(connection.recv(14, socket.MSG_WAITALL))
"""
    port = free_port()
    peer = Switch(each_path, "h2").start(*script(sandbox, "peer.py"), port).wait_listening(port)
    peer.stop()
    clients = Switch(each_path, "h1")
    client = clients.start(PYTHON, "-c", program, port)
    client.wait_until(lambda: process_state(client.pid) == "T")
    peer.resume()
    peer.wait_for("^e$")
    client.resume()
    assert "early and late" in client.finish().output
    assert clients.totals()["tcp_connections"] == 1
    others = Switch(each_path, "h1")
    others.run(*script(sandbox, "echo.py"), "h2", port, 1, 1000)
    assert others.totals()["rdma_connections"] == 1

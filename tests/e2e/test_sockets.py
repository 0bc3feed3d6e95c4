"""`weft sockets` does what the kernel's TCP does, on RDMA when both ends can."""

import json
import os
import random
import socket
import time

import pytest

from harness import SANITIZED, free_port
from harness.sockets import PYTHON, Switch, script

STRICT = "--require-rdma"
SEEDS = range(1, 1 + int(os.environ.get("WEFT_SOCKETS_SEEDS", 1)))


def scenarios(which):
    return ["socket_scenarios", "127.1.0.1", which]


def test_scenarios_give_the_kernels_results(each_path, sandbox):
    switch = Switch(each_path, "h1")
    # Each scenario has a time limit of its own, and a sanitizer doubles their sum.
    ours = switch.run(*scenarios("all"), timeout=200)
    assert ours.output == sandbox.run(*scenarios("all")).output
    assert switch.totals()["rdma_received"] > 40e6


def test_scenarios_give_the_same_on_young_connections(ib, sandbox):
    ours = Switch(ib, "h1").run(*scenarios("all"), "young", timeout=200)
    assert ours.output == sandbox.run(*scenarios("all")).output


@pytest.mark.parametrize("options", [["--link", "roce"], ["--no-shortcut"]], ids=" ".join)
def test_scenarios_give_the_same_with_rdma_required(sandbox, options):
    switch = Switch(sandbox.fabric(*options), "h1", STRICT)
    ours = switch.run(*scenarios("rdma"))
    assert ours.output == sandbox.run(*scenarios("rdma")).output
    assert ours.errors == ""
    assert switch.totals()["rdma_received"] > 40e6 and not switch.totals()["tcp_received"]


@pytest.mark.exhaustive
def test_scenarios_give_the_same_while_the_daemon_stutters(sandbox):
    """As on a busy machine, where a message may take tens of milliseconds."""
    fabric = sandbox.fabric("--no-shortcut")
    ours = Switch(fabric, "h1", STRICT).start(*scenarios("rdma"))
    dice = random.Random(1)
    while ours.status is None:
        with fabric.daemon_stopped():
            time.sleep(dice.choice([0.002, 0.01, 0.03]))
        time.sleep(dice.choice([0.0001, 0.001, 0.005]))
    assert ours.finish().output == sandbox.run(*scenarios("rdma")).output


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("use", ["owning", "sharing"])
def test_random_calls_lose_and_repeat_nothing(each_path, use, seed):
    options = [STRICT] if use == "owning" else []
    servers, clients = Switch(each_path, "h1", *options), Switch(each_path, "h2", *options)
    plan = ["127.1.0.1", seed, 25, use]
    server = servers.start("socket_random", "serve", *plan)
    client = clients.run("socket_random", server.wait_for(r"port (\d+)")[1], *plan)
    for switch, process in [(clients, client), (servers, server.finish())]:
        sent, received = map(int, process.wait_for(r"sent (\d+) received (\d+)").groups())
        totals = switch.totals()
        assert totals["rdma_received"] + totals["tcp_received"] == received
        if use == "owning":
            switch.assert_all_on_rdma(sent, received)
        else:
            assert totals["rdma_received"] and totals["returned_connections"]


def test_bytes_for_a_closed_peer_do_not_count_as_carried_by_tcp(ib):
    switch = Switch(ib, "h1", STRICT)
    assert 'write(p.client, "x", 1): 1' in switch.run(*scenarios("writing_to_a_closed_peer")).output
    switch.assert_all_on_rdma()


def start_peer(start, sandbox):
    port = free_port()
    return start(*script(sandbox, "peer.py"), port).wait_listening(port), port


@pytest.mark.parametrize("address", ["127.0.0.1", "localhost", "0.0.0.0", "::ffff:127.1.0.1", "h1"])
def test_every_name_of_this_host_reaches_rdma(ib, sandbox, address):
    _, port = start_peer(Switch(ib, "h1").start, sandbox)
    clients = Switch(ib, "h1", STRICT)
    clients.run(*script(sandbox, "echo.py"), address, port, 1, 1000)
    clients.assert_all_on_rdma(1000, 1000)


def test_the_ports_counters_agree_with_the_report(each_link, sandbox):
    _, port = start_peer(Switch(each_link, "h1").start, sandbox)
    clients = Switch(each_link, "h2")
    clients.run(*script(sandbox, "echo.py"), "h1", port, 1, 1 << 22)
    clients.assert_all_on_rdma(1 << 22, 1 << 22)
    assert each_link.counters("h2")["port_xmit_data"] * 4 > 1 << 22


@pytest.mark.parametrize("switched", ["client", "server"])
def test_a_plain_peer_sees_no_extra_byte(ib, sandbox, switched):
    switch = Switch(ib, "h2")
    server, port = start_peer(switch.start if switched == "server" else sandbox.start, sandbox)
    run = switch.run if switched == "client" else sandbox.run
    run(*script(sandbox, "echo.py"), "127.1.0.2", port, 3, 500000)
    if switched == "client":
        [report] = switch.reports()
        assert report["tcp_sent"] == report["tcp_received"] == 3 * 500001
        assert (report["tcp_connections"], report["rdma_connections"]) == (3, 0)
        assert report["tcp_reason"] == "the server did not ask for RDMA"


def test_an_address_off_the_fabric_stays_on_tcp(ib, sandbox):
    _, port = start_peer(Switch(ib, "h1").start, sandbox)
    echo = [*script(sandbox, "echo.py"), "127.1.0.200", port, 1, 1000]
    Switch(ib, "h2").run(*echo)
    refused = Switch(ib, "h2", STRICT).run(*echo, status=1)
    assert f"127.1.0.200:{port} must use RDMA, but RDMA has no route" in refused.errors


def test_required_rdma_sends_nothing_to_a_plain_server(ib, sandbox):
    with socket.create_server(("127.1.0.1", 0)) as listener:
        listener.settimeout(30)
        client = Switch(ib, "h2", STRICT).start(*script(sandbox, "echo.py"), "h1",
                                                listener.getsockname()[1], 1, 10)
        with listener.accept()[0] as connection:
            connection.sendall(b"e")
            assert "Protocol not supported" in client.finish(1).errors
            with pytest.raises(ConnectionResetError):
                connection.recv(1)
    assert "the server did not ask for RDMA" in client.errors


def test_required_rdma_takes_nothing_from_a_plain_client(ib, sandbox):
    server, port = start_peer(Switch(ib, "h1", STRICT).start, sandbox)
    sandbox.run(*script(sandbox, "echo.py"), "127.1.0.1", port, 1, 10, status=1)
    server.wait_for("the client did not offer RDMA")
    server.wait_for("Protocol not supported")


def test_required_rdma_refuses_a_return_to_tcp(ib):
    run = Switch(ib, "h1", STRICT).run(*scenarios("parent_and_child_take_turns"), status=1)
    assert "must use RDMA, but" in run.errors


def test_required_rdma_lets_stdio_read_what_came_by_rdma_and_write_nothing(ib):
    run = Switch(ib, "h1", STRICT).run(*scenarios("stdio_on_a_socket"))
    assert "must use RDMA, but it was given to stdio" in run.errors
    assert "fclose(file): EPROTONOSUPPORT" in run.output and "WAITALL): ECONNRESET" in run.output


def test_required_rdma_fails_a_connection_only_if_its_heir_uses_it(ib):
    program = """
import os, socket
listener = socket.create_server(("127.1.0.1", 0))
client = socket.create_connection(listener.getsockname())
server = listener.accept()[0]
os.dup2(server.fileno(), 9)
for command in ["true", "cat <&9"]:
    server.send(b"a")
    print(client.recv(1), os.system(command) == 0)
"""
    result = Switch(ib, "h1", STRICT).run(PYTHON, "-c", program)
    assert result.output == "b'a' True\nb'a' False\n"
    assert "must use RDMA, but another program inherited it" in result.errors


BYPASS = """
import ctypes, socket
listener = socket.create_server(("127.1.0.1", 0))
client = socket.create_connection(listener.getsockname())
server = listener.accept()[0]
server.send(b"a"), client.recv(1)
ctypes.CDLL("libc.so.6").write(client.fileno(), b"behind its back", 15)
server.recv(1)
"""


def test_a_write_that_bypasses_the_switch_is_an_error(ib):
    assert "Protocol error" in Switch(ib, "h1").run(PYTHON, "-c", BYPASS, status=1).errors


LATE_RESET = """
import ctypes, os, select, socket, struct, threading
listener = socket.create_server(("127.1.0.1", 0))
client = socket.create_connection(listener.getsockname())
server = listener.accept()[0]
server.send(b"a"), client.recv(1)
heard, bell = os.pipe()
ctypes.CDLL(None).hold_next_send(bell)
writer = threading.Thread(target=lambda: print(0 < client.send(bytes(1 << 26)) < 1 << 26))
writer.start()
server.recv(1)
server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 2)
while heard not in select.select([heard, server], [], [])[0]:
    server.recv(1 << 16)
server.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
server.close()
writer.join()
client.recv(1)
"""


def preloading(sandbox, name):
    """Runs the words that follow with one of tests/sockets behind the switch."""
    library = sandbox.build / f"tests/sockets/lib{name}.so"
    return ["sh", "-c", 'LD_PRELOAD=$LD_PRELOAD:$0 exec "$@"', library]


def test_a_reset_that_ends_a_write_handed_to_tcp_is_kept_for_the_next_call(each_path, sandbox):
    result = Switch(each_path, "h1").run(*preloading(sandbox, "late_send"),
                                         PYTHON, "-c", LATE_RESET, status=1)
    assert result.output == "True\n" and "ConnectionResetError" in result.errors


LATE_ROOM = """
import ctypes, signal, socket
listener = socket.create_server(("127.1.0.1", 0))
client = socket.create_connection(listener.getsockname())
server = listener.accept()[0]
server.send(b"a"), client.recv(1)
sent = bytes(range(256)) * 400
signal.alarm(30)
ctypes.CDLL(None).make_room_late(True)
client.sendall(sent)
print(ctypes.CDLL(None).make_room_late(False) > 0, server.makefile("rb").read(len(sent)) == sent)
"""


def test_a_writer_gets_the_room_that_comes_just_as_it_finds_none(each_path, sandbox):
    """It writes more than RDMA holds before anybody reads, so only the kernel's room can help."""
    result = Switch(each_path, "h1").run(*preloading(sandbox, "late_room"), PYTHON, "-c", LATE_ROOM)
    assert result.output == "True True\n"


EARLY_SIGNAL = """
import ctypes, select, signal, socket
listener = socket.create_server(("127.1.0.1", 0))
client = socket.create_connection(listener.getsockname())
server = listener.accept()[0]
loop = select.epoll()
loop.register(server, select.EPOLLIN)
signal.alarm(30)
client.send(b"a"), server.recv(1), loop.poll(0.01)
ctypes.CDLL(None).use_before_next_sleep(client.fileno())
print(len(loop.poll()), server.recv(1))
"""


def test_a_handler_that_sleeps_just_before_epoll_wait_does_costs_it_no_event(each_path, sandbox):
    result = Switch(each_path, "h1", STRICT).run(*preloading(sandbox, "early_signal"),
                                                 PYTHON, "-c", EARLY_SIGNAL)
    assert result.output == "1 b'x'\n"


# The child answers only once its parent sleeps.
SLEEPER = """
import os, pathlib, re, select, socket, sys
listener = socket.create_server(("127.1.0.1", 0))
parent = pathlib.Path(f"/proc/{os.getpid()}")
if not os.fork():
    server = listener.accept()[0]
    while server.recv(1):
        while "S (sleeping)" not in (parent / "status").read_text():
            os.sched_yield()
        server.send(b"a")
    sys.exit()
client = socket.create_connection(listener.getsockname())
waiter = getattr(select, sys.argv[1], None)
if waiter:
    waiter = waiter()
    waiter.register(client, select.POLLIN)
def exchange_and_count_wakes(times):
    for _ in range(times):
        client.send(b"q"), waiter and waiter.poll(), client.recv(1)
    return sum(int(re.search(r"\\svoluntary_ctxt_switches:\\s*(\\d+)", path.read_text())[1])
               for path in parent.glob("task/*/status") if path.parent.name != parent.name)
print(-exchange_and_count_wakes(10) + exchange_and_count_wakes(200))
"""


@pytest.mark.parametrize("call", ["recv", "poll", "epoll"])
def test_a_message_wakes_a_lone_sleeper_and_no_other_thread(ib, call):
    assert int(Switch(ib, "h1", STRICT).run(PYTHON, "-c", SLEEPER, call).output) < 100


def test_bytes_held_back_for_required_rdma_never_end_in_silence(ib):
    program = """
import os, signal, socket
listener = socket.create_server(("127.1.0.1", 0))
if not os.fork():
    client = socket.create_connection(listener.getsockname())
    client.send(b"held")
    print(client.getsockopt(socket.SOL_SOCKET, socket.SO_LINGER), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
os.wait()
listener.accept()[0].recv(4)
"""
    result = Switch(ib, "h1", STRICT).run(PYTHON, "-c", program, status=1)
    assert result.output == "0\n" and "ConnectionResetError" in result.errors


def test_a_connection_that_has_been_busy_keeps_under_256_kib(ib, sandbox):
    _, port = start_peer(Switch(ib, "h1").start, sandbox)
    client = Switch(ib, "h2", STRICT).run(*script(sandbox, "echo.py"), "h1", port, 200, 1 << 18)
    assert int(client.wait_for(r"(\d+) KiB each")[1]) <= (2048 if SANITIZED else 256)


def test_it_brings_up_a_fabric_when_there_is_none(sandbox):
    result = sandbox.run("weft", "sockets", "--fabric", "mine", STRICT, "--report", "-", "--",
                         *scenarios("half_close"))
    assert json.loads(result.errors)["rdma_connections"] == 2
    assert sandbox.running_fabrics() == []


@pytest.mark.parametrize("arguments, status, complaint", [
    ([], 125, "give the program"),
    (["--timeout", "5", "true"], 125, "with its unit"),
    (["--timeout", "1ms", "true"], 125, "from 10ms"),
    (["--report", "/nonexistent/file", "true"], 125, "No such file"),
    (["--", "nonexistent"], 127, "command not found"),
])
def test_bad_command_lines(sandbox, arguments, status, complaint):
    assert complaint in sandbox.run("weft", "sockets", *arguments, status=status).errors


def test_a_late_server_still_gets_rdma(ib):
    switch = Switch(ib, "h1")
    switch.run(*scenarios("bulk_before_the_server_looks"))
    assert switch.totals()["rdma_connections"] == 2 and switch.totals()["rdma_received"] > 1 << 20

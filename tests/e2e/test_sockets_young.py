"""After short connections, `weft sockets` moves one only once that pays, and still guards it."""

import os

import pytest

from harness import free_port
from harness.interpreter import Interpreter
from harness.sockets import Switch

SEEDS = range(1, 1 + int(os.environ.get("WEFT_SOCKETS_SEEDS", 1)))
# What the kernel's socket has received, by TCP_INFO.
ON_TCP = "int.from_bytes({}.getsockopt(IPPROTO_TCP, TCP_INFO, 136)[128:], sys.byteorder)"

# pour() goes on until much has gone past the kernel's socket.
STREAMS = """
def pour(connection):
    acknowledged = sent = 0
    while sent < acknowledged + (16 << 20):
        sent += connection.send(bytes(1 << 20))
        info = connection.getsockopt(IPPROTO_TCP, TCP_INFO, 128)
        acknowledged = int.from_bytes(info[120:], sys.byteorder)
    connection.close()
def drain(connection):
    space = bytearray(1 << 20)
    while connection.recv_into(space):
        pass
"""

SERVER = STREAMS + """
import threading
def echo(connection):
    try:
        while data := connection.recv(1 << 16):
            connection.sendall(data)
    except OSError as error:
        errors.append(errno.errorcode[error.errno])
    connection.close()
def serve():
    while True:
        connection = listener.accept()[0]
        if greets:
            connection.send(b"hello")
        threading.Thread(target=echo, args=[connection], daemon=True).start()
errors, greets = [], False
threading.Thread(target=serve, daemon=True).start()
"""

CLIENT = STREAMS + """
def exchange(connection):
    connection.send(b"x")
    return connection.recv(1)
def connect_young():
    while True:
        connection = create_connection(address)
        assert exchange(connection) == b"x"
        if connection.getsockname()[1] % 2 == 0:
            return connection
        connection.close()
"""


class Ends:
    """An echo server on h2 and a client on h1."""

    def __init__(self, fabric, server=(), client=()):
        """Each end's options, or None for a plain one."""
        self.fabric = fabric
        self.port = free_port()
        self.servers, self.server = self.start("h2", server)
        self.server.do(f"listener = listen('h2', {self.port}); exec({SERVER!r})")
        self.clients, self.client = self.start_client(client)

    def start(self, host, options):
        switch = Switch(self.fabric, host, *options or [])
        wrapper = [] if options is None else switch.prefix
        return switch, Interpreter.on(self.fabric, host, *wrapper)

    def start_client(self, options):
        switch, client = self.start("h1", options)
        client.do(f"address = 'h2', {self.port}; exec({CLIENT!r})")
        return switch, client

    def client_report(self):
        self.client.process.send("sys.exit()")
        self.client.process.finish()
        return self.clients.totals()

    def await_rdma(self, name):
        on_tcp = ON_TCP.format(name)
        self.client.wait_until(f"before = {on_tcp}; exchange({name}) and {on_tcp} == before")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_late_move_loses_and_repeats_nothing(each_path, seed):
    servers, clients = Switch(each_path, "h1"), Switch(each_path, "h2")
    plan = ["127.1.0.1", seed, 25, "young"]
    server = servers.start("socket_random", "serve", *plan)
    client = clients.run("socket_random", server.wait_for(r"port (\d+)")[1], *plan)
    server.finish()
    moved_at_once = 25 - int(client.wait_for(r"(\d+) even ports")[1])
    for switch in servers, clients:
        # The last is the parent's, which has only the short connections.
        children = switch.reports()[:-1]
        assert sum(report["rdma_connections"] for report in children) > moved_at_once


def test_the_kernel_passes_that_test_too(sandbox):
    plan = ["127.0.0.1", 1, 10, "young"]
    server = sandbox.start("socket_random", "serve", *plan)
    sandbox.run("socket_random", server.wait_for(r"port (\d+)")[1], *plan)
    server.finish()


@pytest.mark.parametrize("server, client, moved", [
    ([], [], range(2, 50)),
    (None, [], [0]),
    ([], ["--require-rdma"], [100]),
    (["--require-rdma"], [], [100]),
], ids=["neither requires", "plain server", "client requires", "server requires"])
def test_short_connections_stay_on_tcp_unless_rdma_is_required(ib, server, client, moved):
    ends = Ends(ib, server, client)
    assert ends.client("{exchange(create_connection(address)) for _ in range(100)}") == {b"x"}
    report = ends.client_report()
    assert report["rdma_connections"] in moved
    assert report["rdma_connections"] + report["tcp_connections"] == 100


def test_so_do_those_that_the_server_closes(ib):
    ends = Ends(ib)
    ends.server.do("greets, echo = True, socket.close")
    ends.client.do("fetch = lambda: create_connection(address).makefile().read()")
    assert ends.client("{fetch() for _ in range(100)}") == {"hello"}
    assert ends.client_report()["rdma_connections"] < 50


def test_attempts_to_reach_a_server_do_not_count_as_short_connections(ib):
    ends = Ends(ib, ["--require-rdma"])
    ends.server.process.stop()
    ends.client.do("[create_connection(address).close() for _ in range(5)]")
    ends.server.process.resume()
    assert ends.client("exchange(create_connection(address))") == b"x"


def test_a_server_that_speaks_first_finds_a_client_that_requires_rdma(ib):
    ends = Ends(ib)
    ends.client.do("connect_young().close()")
    ends.server.do("greets = True")
    _, strict = ends.start_client(["--require-rdma"])
    assert strict("create_connection(address).recv(5)") == b"hello"


def test_a_young_connection_moves_when_it_is_busy_or_old(each_path):
    ends = Ends(each_path)
    ends.client.do("idle, busy = connect_young(), connect_young()")
    ends.await_rdma("busy")
    # The greeting.
    ends.client.wait_until(f"{ON_TCP.format('idle')} > 1")
    ends.await_rdma("idle")
    each_path.fault("qp-error h2")
    assert ends.client.wait_until("news(idle)") == "ECONNRESET"


@pytest.mark.parametrize("writer", ["client", "server"])
def test_a_stream_that_never_pauses_is_moved_too(ib, writer):
    ends = Ends(ib)
    ends.client.do("connect_young().close()")
    ends.server.do(f"echo = {'pour' if writer == 'server' else 'drain'}")
    ends.client.do("young = create_connection(address)")
    ends.client.do(f"{'pour' if writer == 'client' else 'drain'}(young)")
    report = ends.client_report()
    assert report["rdma_sent"] + report["rdma_received"] > 1 << 20, report


def test_a_client_that_chooses_an_even_port_is_moved_too(ib):
    ends = Ends(ib)
    ends.client.do("taken = create_connection(address); host, port = taken.getsockname()")
    ends.client.do("chosen = create_connection(address, source_address=(host, port - 1))")
    ends.await_rdma("chosen")


@pytest.mark.parametrize("fault, use, error", [
    ("crash h2", "young.setsockopt(SOL_SOCKET, SO_KEEPALIVE, 1)", "ETIMEDOUT"),
    ("power-off h2", "young.shutdown(SHUT_WR)", "ETIMEDOUT"),
    ("reboot h2", "None", "ECONNRESET"),
])
def test_a_young_client_finds_a_dead_server(ib, fault, use, error):
    ends = Ends(ib, client=["--timeout", "3s"])
    ends.client.do("young = connect_young(); young.send(b'unread'); select.select([young], [], [])")
    ends.server.process.stop()
    ends.client.do(use)
    ib.fault(fault)
    ends.client.do("waiter = select.poll(); waiter.register(young, 0); waiter.poll()")
    assert ends.client("news(young), news(young)") == (b"unread", error)


def test_a_young_server_finds_a_dead_client(ib):
    ends = Ends(ib)
    ends.client.do("young = connect_young()")
    ends.client.process.stop()
    ib.fault("crash h1")
    assert ends.server.wait_until("errors") == ["ETIMEDOUT"]


def test_a_young_connection_outlasts_a_failed_path_and_a_stopped_peer(ib):
    ends = Ends(ib, *[["--timeout", "100ms"]] * 2)
    ends.client.do("connect_young().close()")
    ib.fault("link-down h2")
    ends.client.do("young = create_connection(address); exchange(young)")
    ends.server.process.stop()
    ends.client.do("young.settimeout(4); sent = young.send(bytes(1 << 26))")
    assert ends.client("select.select([young], [], [], 4)[0]") == []
    ends.server.process.resume()
    assert ends.client("len(young.makefile('rb').read(sent)) == sent")
    assert ends.server("errors") == []


def test_a_plain_peer_gets_no_guard(ib):
    ends = Ends(ib, None, ["--timeout", "100ms"])
    ends.client.do("young = connect_young()")
    ib.fault("crash h2")
    assert ends.client("select.select([young], [], [], 4)[0]") == []
    ib.fault("resume h2")
    assert ends.client("exchange(young)") == b"x"

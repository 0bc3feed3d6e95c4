"""What TCP between hosts does on the machine's network, and when a host dies."""

import pytest

from harness.interpreter import Interpreter
from harness.process import free_port
from harness.sockets import Switch


class Pair:
    """A server on h2 and a client on h1, with two connections: `idle` and `busy` at both ends."""

    def __init__(self, fabric, bound="h2", dialled="h2", wrapper=()):
        self.server = Interpreter.on(fabric, "h2", *wrapper)
        self.client = Interpreter.on(fabric, "h1", *wrapper)
        self.address = dialled, free_port()
        self.server.do(f"listener = listen({bound!r}, {self.address[1]})")
        for name in ["idle", "busy"]:
            self.client.do(f"{name} = create_connection({self.address}); {name}.send(b'a')")
            assert self.server(f"{name} = listener.accept()[0]; {name}.recv(1)") == b"a"

    def assert_silent(self, closed_port=True):
        client, (host, port) = self.client, self.address
        family = "AF_INET6" if ":" in host else "AF_INET"
        client.do(f"new = dial({host!r}, {port}, {family}); busy.send(b'b')")
        client.do(f"closed = dial({host!r}, {free_port() if closed_port else port}, {family})")
        client.wait_until("tcp_info(busy)['retries']")
        assert client("[tcp_info(s)['state'] for s in [idle, busy, new, closed]]") == [
            "open", "open", "dialling", "dialling"]
        assert client("news(idle), news(busy)") == (None, None)


def test_a_killed_process_closes_its_connections(ib):
    pair = Pair(ib)
    pair.server.process.kill()
    assert pair.client("idle.recv(1)") == b""
    pair.client.do("busy.send(b'b')")
    pair.client.wait_until("tcp_info(busy)['state'] == 'closed'")
    pair.client.do(f"new = dial(*{pair.address})")
    assert pair.client.wait_until("news(new)") == "ECONNREFUSED"


def test_a_pulled_cable_leaves_tcp_alone(ib):
    pair = Pair(ib)
    ib.fault("link-down h2")
    pair.client.do(f"busy.send(b'b'); new = create_connection({pair.address}); new.send(b'c')")
    assert pair.server("busy.recv(1), listener.accept()[0].recv(1)") == (b"b", b"c")
    assert pair.client("news(idle)") is None


@pytest.mark.parametrize("device", [False, True], ids=["plain", "with a device"])
def test_a_crashed_host_is_silent_until_it_resumes(ib, device):
    pair = Pair(ib)
    pair.server.do("idle.setsockopt(SOL_SOCKET, SO_KEEPALIVE, 1)")
    if device:
        pair.server.do("open_device()")
    assert ib.fault("crash h2").errors == ""
    pair.assert_silent()
    ib.fault("resume h2")
    assert pair.server("busy.recv(1), idle.getsockopt(SOL_SOCKET, SO_KEEPALIVE)") == (b"b", 1)
    pair.server.do("listener.accept()[0].send(b'c'); idle.close()")
    assert pair.client.wait_until("news(new)") == b"c"
    assert pair.client.wait_until("news(closed)") == "ECONNREFUSED"
    assert pair.client("idle.recv(1)") == b""


@pytest.mark.parametrize("faults, device", [
    (["power-off"], False), (["power-off"], True), (["crash", "power-off"], True)], ids=str)
def test_a_host_that_is_off_is_silent_and_then_has_forgotten(ib, faults, device):
    pair = Pair(ib)
    if device:
        pair.server.do("open_device()")
    for fault in faults:
        assert ib.fault(f"{fault} h2").errors == ""
    pair.assert_silent()
    ib.fault("power-on h2")
    assert [pair.client.wait_until(f"news({name})") for name in ["busy", "new", "closed"]] == [
        "ECONNRESET", "ECONNREFUSED", "ECONNREFUSED"]
    assert pair.client("news(idle)") is None
    pair.client.do("idle.send(b'c')")
    assert pair.client.wait_until("news(idle)") == "ECONNRESET"


def test_after_a_reboot_the_port_is_free_and_an_idle_peer_has_heard_nothing(ib):
    pair = Pair(ib)
    ib.fault("reboot h2")
    Interpreter.on(ib, "h2").do(f"plain = socket(); plain.bind({pair.address})")
    assert pair.client("news(idle), tcp_info(idle)['state']") == (None, "open")
    pair.client.do("idle.send(b'b')")
    assert pair.client.wait_until("news(idle)") == "ECONNRESET"


@pytest.mark.parametrize("bound, dialled", [("", "h2"), ("::1", "::1"), ("h2", "::ffff:127.1.0.2")])
def test_every_kind_of_address_is_silenced(ib, bound, dialled):
    pair = Pair(ib, bound, dialled)
    ib.fault("power-off h2")
    pair.assert_silent(closed_port=dialled != "::1")
    ib.fault("power-on h2")
    assert pair.client("news(idle)") is None


def test_a_process_that_is_killed_on_a_crashed_host_closes_nothing_until_it_resumes(ib):
    pair = Pair(ib)
    ib.fault("crash h2")
    pair.server.process.kill()
    pair.assert_silent()
    ib.fault("resume h2")
    assert pair.client("idle.recv(1)") == b""


def test_a_dead_client_is_silent_too(ib):
    pair = Pair(ib)
    ib.fault("power-off h1")
    pair.server.do("busy.send(b'b')")
    pair.server.wait_until("tcp_info(busy)['retries']")
    assert pair.server("news(idle), news(busy)") == (None, None)


def test_a_connection_that_was_not_accepted_is_named_or_silenced(ib):
    pair = Pair(ib)
    port = pair.client(f"busy = create_connection({pair.address}); busy.getsockname()[1]")
    assert ib.fault("crash h2").errors == (
        f"weft: the connection from 127.1.0.2:{pair.address[1]} to 127.1.0.1:{port}, of python3 "
        f"(process {pair.server.pid}), is not silent: it has not been accepted yet\n")
    assert ib.fault("power-off h2").errors == ""
    pair.assert_silent()


def test_a_socket_that_another_host_shares_goes_on_and_is_named(ib):
    owner = Interpreter.on(ib, "h1")
    port = owner("listener = listen('h1'); listener.getsockname()[1]")
    owner("subprocess.Popen(['weft', 'run', '--host', 'h2', '--', 'sh', '-c', 'echo&&cat'], "
          "stdin=-1, stdout=-1, pass_fds=[listener.fileno()]).stdout.readline()")
    assert f"the listener on 127.1.0.1:{port}, of " in ib.fault("power-off h2").errors
    assert owner(f"create_connection(('h1', {port})).send(b'a'); listener.accept()[0].recv(1)")


def test_what_cannot_be_silenced_is_named(sandbox):
    sandbox.run("without_tracing", "weft", "up", "--fabric", "f1")
    fabric = sandbox.fabric()
    pair = Pair(fabric)
    hidden = Interpreter.on(fabric, "h2")
    hidden.do("ctypes.CDLL(None).prctl(4, 0)")  # PR_SET_DUMPABLE
    here, port = f"127.1.0.2:{pair.address[1]}", pair.client("idle.getsockname()[1]")
    for errors in [fabric.fault("crash h2").errors,
                   fabric.run("h1", "true", weft=["--fault", "power-off h2"]).errors]:
        assert f"the listener on {here}, of python3" in errors and "SYS_PTRACE" in errors
        assert f"the connection from {here} to 127.1.0.1:{port}, of python3" in errors
        assert f"(process {hidden.pid}) are not silent" in errors
        assert len(errors.splitlines()) == 4
    assert fabric.events(cause="out-of-reach", host="h2")


@pytest.mark.parametrize("wrapper", [[], ["weft", "sockets", "--"]], ids=["tcp", "weft sockets"])
def test_a_connection_comes_from_its_hosts_address(each_link, wrapper):
    pair = Pair(each_link, wrapper=wrapper)
    assert pair.server("idle.getpeername()[0]") == "127.1.0.1"
    pair.client.do(f"mapped = create_connection(('::ffff:127.1.0.2', {pair.address[1]}))")
    assert pair.server("listener.accept()[1][0]") == "127.1.0.1"


def test_other_sources_are_kept(ib):
    node = Interpreter.on(ib, "h3")
    node.do("there, here = listen('h1'), listen('127.0.0.1')")
    assert node("create_connection(here.getsockname()).getsockname()[0]") == "127.0.0.1"
    assert node("create_connection(there.getsockname(), source_address=('127.0.0.9', 0))"
                ".getsockname()[0]") == "127.0.0.9"


@pytest.mark.parametrize("fault", ["crash", "power-off"])
def test_under_weft_sockets_a_dead_host_is_silent_until_the_timeout(each_path, fault):
    options = Switch(each_path, "h1", "--require-rdma", "--timeout", "1s").prefix
    pair = Pair(each_path, wrapper=options)
    assert each_path.fault(f"{fault} h2").errors == ""
    pair.client.do(f"new = dial(*{pair.address})")
    assert pair.client.wait_until("news(idle)") == "ETIMEDOUT"
    assert pair.client("tcp_info(new)['state']") == "dialling"


def test_weft_sockets_hides_the_keepalives_by_which_it_finds_a_reboot(ib):
    pair = Pair(ib, wrapper=Switch(ib, "h1", "--require-rdma").prefix)
    pair.client.do("options = lambda s: (s.getsockopt(SOL_SOCKET, SO_KEEPALIVE), "
                   "s.getsockopt(IPPROTO_TCP, TCP_KEEPIDLE))")
    pair.client.do("busy.setsockopt(SOL_SOCKET, SO_KEEPALIVE, 1)")
    _, usual = pair.client("options(socket())")
    assert pair.client("options(idle), options(busy)") == ((0, usual), (1, usual))

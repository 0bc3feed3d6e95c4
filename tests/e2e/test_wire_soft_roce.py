"""weft against the Linux kernel's Soft-RoCE, which runs in a QEMU guest."""

import pytest

from harness import Sandbox
from harness.network import Guest, Machine
from harness.wire_programs import OUTCOMES, PROGRAMS, memory_operations

pytestmark = pytest.mark.xdist_group("guest")

CHECKS = PROGRAMS | OUTCOMES


@pytest.fixture(scope="module")
def sandbox(build_copy):
    box = Sandbox(build_copy)
    yield box
    box.close()


@pytest.fixture(scope="module")
def machine(sandbox):
    return Machine(sandbox, 1)


@pytest.fixture(scope="module")
def guest(machine):
    return Guest(machine)


@pytest.fixture
def weft(machine, guest, request):
    yield machine.bring_up(getattr(machine, getattr(request, "param", "ipv4")))
    dropped = machine.fabric.status()["wire"]["dropped"]
    machine.fabric.down()
    assert not any(dropped.values()), dropped


@pytest.mark.parametrize("check", CHECKS)
def test_weft_as_client(sandbox, weft, guest, check):
    CHECKS[check](guest, weft, guest.ipv4)


@pytest.mark.parametrize("check", CHECKS)
def test_weft_as_server(sandbox, weft, guest, check):
    CHECKS[check](weft, guest, weft.ipv4)


@pytest.mark.parametrize("weft", ["ipv6"], indirect=True)
def test_ipv6(sandbox, weft, guest):
    memory_operations(guest, weft, guest.ipv6)
    memory_operations(weft, guest, weft.ipv6)


def test_the_watch_sees_the_kernel_up_and_then_frozen(sandbox, weft, guest):
    watcher = weft.launch("weft", "watch", "--json", "--timeout", "2s", guest.ipv4)
    watcher.wait_for('"up"')
    assert '"down"' not in watcher.output
    guest.freeze()
    try:
        watcher.wait_for('"down"')
    finally:
        guest.thaw()


def test_the_sockets_switch_runs_on_the_kernels_rdma(sandbox, weft, guest):
    """Outside `weft run`, as on a real adapter; the other end is on weft."""
    switch = ["weft", "sockets", "--require-rdma", "--timeout", "30s", "--"]
    server = weft.launch(*switch, "socket_random", "serve", weft.ipv4, 1, 2, "owning")
    port = server.wait_for(r"port (\d+)")[1]
    guest.launch(*switch, "socket_random", port, weft.ipv4, 1, 2, "owning").finish()
    server.finish()


def test_the_watch_is_answered_by_a_real_kernel(weft, guest):
    watcher = weft.launch("weft", "watch", "--timeout", "1s", guest.ipv4)
    watcher.wait_for("is up")
    guest.freeze()
    try:
        watcher.wait_for("is down")
    finally:
        guest.thaw()
    watcher.wait_for("is down.*\n.*is up")

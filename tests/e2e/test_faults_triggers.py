"""Triggers that name one point of a run, and `kill`."""

import errno
import signal

import pytest

from harness.cm import PORT, Shell, establish
from harness.probe import ERR, FLUSHED, QP_FATAL, RETRY_EXCEEDED, RTS, Probe, probe_pair


def states(fabric):
    return [fault["state"] for fault in fabric.status()["faults"]]


@pytest.mark.parametrize("fault, completed, delivered", [
    ("link-down h2 after=10msgs unacked", 9, 10),
    ("partition h1 h2 after=SEND:10 unacked by=h1 to=h2", 9, 10),
    ("partition h1 h2 after=SEND:10 lost", 9, 9),
    ("link-down h1 after=SEND:10 to=h2", 10, 10),
])
def test_the_fate_of_the_last_message(each_path, fault, completed, delivered):
    near, far = probe_pair(each_path)
    far.receive(20)
    each_path.fault(fault)
    assert near.do("send", 20) == [*range(1, completed + 1), RETRY_EXCEEDED,
                                   *[FLUSHED] * (19 - completed)]
    assert far.completions() == [*range(1, delivered + 1)]


def test_an_unacked_atomic_has_taken_effect_once(fabric):
    near, far = probe_pair(fabric)
    fabric.fault("partition h1 h2 after=ATOMIC:2 unacked")
    assert near.do("write") + near.do("add", 3) == [1, 1, RETRY_EXCEEDED, FLUSHED]
    assert far.word() == [201]


@pytest.mark.parametrize("trigger, landed", [("64KiB", 65536), ("1500B by=h1", 2048),
                                             ("WRITE:1 cut", 1024)])
def test_a_cut_leaves_part_of_a_message(each_path, trigger, landed):
    near, far = probe_pair(each_path)
    each_path.fault(f"link-down h2 after={trigger}")
    assert near.bulk() + near.completions(1) == [0, RETRY_EXCEEDED]
    assert far.byte(landed - 1) + far.byte(landed) == [1, 0]


@pytest.mark.parametrize("kind, fate, delivered", [("rc", "lost", [1, 2, 3]),
                                                   ("rc", "unacked", [1, 2, 3]),
                                                   ("uc", "lost", [1, 3])])
def test_a_drop_with_no_opcode_loses_one_packet(each_path, kind, fate, delivered):
    near, far = probe_pair(each_path, kind=kind)
    far.receive(3)
    each_path.fault(f"drop h1 after=SEND:2 {fate}")
    # The third waits, since its ACK would stand for the second's too.
    assert near.do("send", 2) + near.do("send") == [1, 2, 3]
    assert far.completions(len(delivered)) == delivered
    assert (each_path.counters("h1")["retransmissions"] > 0) == (kind == "rc")


def test_only_the_named_flow_counts(each_path):
    near, far = probe_pair(each_path)
    other, _ = probe_pair(each_path, ("h1", "h3"))
    each_path.fault("link-down h4 after=WRITE:2 by=h1 to=h2")
    assert far.do("write", 3) == other.do("write", 3) == [1, 2, 3]
    assert near.do("read", 2) + near.do("write") == [0, 0, 3]
    assert states(each_path) == ["waiting"]
    assert near.do("write") == [4]
    assert states(each_path) == ["over"]


def test_a_call_returns_only_after_its_fault(each_path):
    near, far = probe_pair(each_path)
    each_path.fault("qp-error h2 after=ibv_reg_mr:2 by=h1")
    each_path.fault("fail h1 call=ibv_reg_mr after=ibv_reg_mr:2")
    assert far.register(2) + near.register() + far.state() == [0, 0, 0, RTS]
    assert near.register(2) == [0, errno.ENOMEM]
    assert far.state() + far.events() == [ERR, QP_FATAL]


def test_a_held_call_still_gets_its_descriptors(ib):
    ib.fault("link-down h4 after=ibv_open_device by=h1")
    ib.fault("link-down h3 after=rdma_create_event_channel by=h2")
    near, _ = probe_pair(ib)
    assert near.do("write") == [1]
    Shell(ib, "h2").resolve()
    assert states(ib) == ["over", "over"]


def test_a_post_meets_its_own_fault(each_path):
    near, far = probe_pair(each_path)
    assert near.do("write", 2) == [1, 2]
    each_path.fault("link-down h2 after=ibv_post_send:3 by=h1")
    assert near.do("write", 4) == [3, 4, RETRY_EXCEEDED, FLUSHED]
    assert far.word() == [4]


@pytest.mark.parametrize("fault", ["kill", "power-off"])
def test_a_program_dies_inside_its_call(ib, fault):
    probe = Probe(ib, "h1")
    ib.fault(f"{fault} h1 after=ibv_reg_mr:2")
    assert probe.register() == [0]
    printed = probe.process.output
    probe.process.send("register")
    assert probe.process.finish(-signal.SIGKILL).output == printed


def test_kill_ends_programs_and_leaves_their_host(fabric):
    near, far = probe_pair(fabric)
    client, server = Shell(fabric, "h2"), Shell(fabric, "h1")
    server.listen()
    passive = establish(client.resolve(), server)
    bystander = fabric.start("h2", "cat")
    fabric.fault("kill h2 program=fault_probe after=WRITE:2")
    assert near.do("write", 3) == [1, 2, RETRY_EXCEEDED]
    far.process.finish(-signal.SIGKILL)
    client.expect_nothing(0)

    fabric.fault("kill h2")
    passive.expect("DISCONNECTED")
    assert len(fabric.events(kind="process", cause="killed")) == 2
    assert bystander.popen.poll() is None and fabric.host("h2")["state"] == "running"


def test_each_rdma_cm_call_fails_once_and_has_no_effect(ib):
    def twice(call, name, **arguments):
        ib.fault(f"fail h1 call=rdma_{name} nth=1 errno=ENOSPC")
        ib.fault(f"fail h2 call=rdma_{name} nth=1 errno=ENOSPC")
        call(errno.ENOSPC, **arguments)
        ib.fault("clear")
        return call(**arguments)

    ib.fault("fail h1 call=rdma_create_id nth=1")
    server, client = Shell(ib, "h1"), Shell(ib, "h2")
    server.call("create", errno.ENOMEM)
    listener, active = server.create(), client.create()
    twice(listener.bind, "bind_addr", address="0.0.0.0", port=PORT)
    twice(listener.listen, "listen")
    twice(active.resolve, "resolve_addr", address="127.1.0.1", port=PORT)
    assert twice(active.event, "get_cm_event")["event"] == "ADDR_RESOLVED"
    twice(active.route, "resolve_route")
    active.expect("ROUTE_RESOLVED")
    twice(active.migrate, "migrate_id", channel=0)
    active.qp()
    twice(active.connect, "connect")
    passive, _ = server.request()
    twice(passive.reject, "reject")
    active.expect("REJECTED", 28)


def test_a_peer_dies_at_a_cm_message(each_link):
    client, server = Shell(each_link, "h2"), Shell(each_link, "h1")
    server.listen()
    each_link.fault("kill h1 after=REQ:2")
    first = client.resolve()
    first.send_to(establish(first, server))
    client.resolve().dial()
    assert {client.call("event")["event"] for _ in range(2)} == {"DISCONNECTED", "REJECTED"}
    # Only now, since this closes its input, at which it would end by itself.
    server.process.finish(-signal.SIGKILL)


def test_a_lost_rtu_leaves_the_server_waiting(each_link):
    client, server = Shell(each_link, "h2"), Shell(each_link, "h1")
    server.listen()
    each_link.fault("drop h2 after=RTU:2 lost by=h2 to=h1")
    establish(client.resolve(), server)
    active = client.resolve().dial()
    passive, _ = server.request()
    passive.qp()
    passive.accept()
    active.expect("ESTABLISHED")
    assert states(each_link) == ["over"]
    assert sorted(entry["state"] for entry in each_link.host("h1")["connections"]) == [
        "ESTABLISHED", "LISTEN", "REP_SENT"]


def test_the_seed_repeats_the_cms_choices(sandbox):
    def choices(seed):
        fabric = sandbox.fabric("--seed", seed)
        client, server = Shell(fabric, "h2"), Shell(fabric, "h1")
        server.listen()
        active = client.resolve()
        establish(active, server)
        return [active.query()[name] for name in ["local_port", "psn"]]

    first = choices(7)
    assert choices(7) == first and not set(choices(8)) & set(first)

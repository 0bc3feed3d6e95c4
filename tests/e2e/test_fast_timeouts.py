"""--fast-timeouts. The waits that it skips here are far longer than any test may take."""

import pytest

from harness.cm import PORT, Shell, establish
from harness.probe import FLUSHED, RETRY_EXCEEDED, Probe, probe_pair

HOURS = 28  # as an ACK timeout: 18 minutes for each try
AN_HOUR = 3600 * 1000
TIMED_OUT = -110


@pytest.fixture
def fast(sandbox, link):
    return sandbox.fabric("--fast-timeouts", "--link", link)


@pytest.mark.parametrize("fault", ["link-down h2", "power-off h2", "kill h2", "qp-error h2",
                                   "partition h2 h1 oneway"])
def test_a_request_makes_all_its_retries_at_once(sandbox, path, fault):
    fabric = sandbox.fabric("--fast-timeouts", *["--no-shortcut"] * (path == "engine"))
    near, _ = probe_pair(fabric, timeout=HOURS, retries=7)
    assert near.do("write") == [1]
    fabric.fault(fault)
    assert near.do("write", 3) == [RETRY_EXCEEDED, FLUSHED, FLUSHED]
    assert fabric.counters("h1")["retransmissions"] == 7


def test_one_loss_costs_no_wait(fast):
    near, far = probe_pair(fast, timeout=HOURS)
    fast.fault("drop h1 after=WRITE:1 lost")
    assert near.do("write") == far.word() == [1]


@pytest.mark.parametrize("fault", ["partition h1 h2", "drop h1 opcode=REP", "crash h1"])
def test_a_connection_that_gets_no_answer(fast, fault):
    client, server = Shell(fast, "h2"), Shell(fast, "h1")
    server.listen()
    active = client.resolve()
    fast.fault(fault)
    active.dial()
    if "REP" in fault:
        passive, _ = server.request()
        passive.qp()
        passive.accept()
        passive.expect("UNREACHABLE", TIMED_OUT)
        server.request()  # the client's REQ has more retries left than the REP had
    else:
        active.expect("UNREACHABLE", TIMED_OUT)


def test_addresses_and_routes(sandbox):
    fabric = sandbox.fabric("--fast-timeouts")
    shell = Shell(fabric, "h2")
    resolved, lost = shell.create(), shell.create()
    resolved.resolve(address="127.1.0.1", port=PORT)
    resolved.expect("ADDR_RESOLVED")
    fabric.fault("link-down h2")
    shell.calls(f"resolve id={lost.number} address=127.1.0.3 timeout={AN_HOUR // 10}",
                f"route id={resolved.number} timeout={AN_HOUR // 20}")
    resolved.expect("ROUTE_ERROR", TIMED_OUT)
    lost.expect("ADDR_ERROR", TIMED_OUT)


def failures_in_order(fabric):
    """Starts four waits, the longest first, and returns their ends as the event log has them."""
    slow, _ = probe_pair(fabric, ("h2", "h1"), timeout=16, retries=7)  # 2.1 s
    quick, _ = probe_pair(fabric, ("h3", "h1"), timeout=16, retries=1)  # 0.5 s
    shell = Shell(fabric, "h4")
    resolved, lost = shell.create(), shell.create()
    resolved.resolve(address="127.1.0.1", port=PORT)
    resolved.expect("ADDR_RESOLVED")
    # Until this has struck, nothing is skipped, and so the waits can be started at leisure.
    fabric.fault("link-up h3 after=60min")
    fabric.fault("link-down h1")
    fabric.fault("link-down h4")
    shell.calls(f"route id={resolved.number} timeout=3000",
                f"resolve id={lost.number} address=127.1.0.1 timeout=1500")
    slow.write(2)
    quick.write(2)
    fabric.fault("clear link-up")
    seen = [slow.completions(2), quick.completions(2),
            *[shell.call("event")["event"] for _ in range(2)]]
    return seen, [(event["host"], event["cause"]) for event in fabric.events()
                  if event["kind"] in ("completion", "cm") and "flush" not in event["cause"]]


def test_statuses_and_their_order_are_those_of_real_time(sandbox):
    seen, order = failures_in_order(sandbox.fabric("--fast-timeouts"))
    assert (seen, order) == failures_in_order(sandbox.fabric())
    assert seen == [[RETRY_EXCEEDED, FLUSHED]] * 2 + ["ADDR_ERROR", "ROUTE_ERROR"]
    assert [host for host, _ in order] == ["h3", "h4", "h2", "h4"]


def test_a_disconnect_still_comes_before_the_retries_run_out(fast):
    client, server = Shell(fast, "h2"), Shell(fast, "h1")
    server.listen()
    active = client.resolve()
    establish(active, server)
    fast.fault("kill h1 after=SEND lost")
    active.post_send()
    assert active.sent()["status"] == 12
    active.expect("DISCONNECTED", timeout=0)


def test_a_fault_that_is_to_be_mended_is_not_certain(fast):
    near, far = probe_pair(fast, timeout=16, retries=7)
    fast.fault("partition h1 h2")
    fast.fault("clear after=400ms")
    assert near.do("write") == far.word() == [1]


def test_a_slow_program_keeps_its_time(fast):
    """Its waits are not skipped along with one that is certain."""
    early, late = Probe(fast, "h1"), Probe(fast, "h2")
    client, server = Shell(fast, "h2"), Shell(fast, "h1")
    doomed, _ = probe_pair(fast, ("h3", "h4"), timeout=20, retries=7)
    server.listen()
    active = client.resolve().dial()
    early.connect(*late.address, 22, 7)
    early.write()
    fast.fault("power-off h4")
    assert doomed.do("write") == [RETRY_EXCEEDED]
    assert fast.counters("h1")["retransmissions"] == 0 and early.completions() == []
    passive, _ = server.request()
    passive.qp()
    passive.accept()
    active.expect("ESTABLISHED")


def test_the_wire_is_refused(sandbox):
    refused = sandbox.run("weft", "up", "--fast-timeouts", "--wire", "127.0.0.1", status=2)
    assert "give either --fast-timeouts or --wire" in refused.errors

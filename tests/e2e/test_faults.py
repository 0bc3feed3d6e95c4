"""Each fault, as both sides see it."""

import errno
import os
import re
import signal
import time

import pytest

from harness import wait_until
from harness.cm import Shell, establish
from harness.probe import (CQ_ERR, DEVICE_FATAL, ERR, FLUSHED, PORT_ACTIVE, PORT_ERR, QP_FATAL,
                           RETRY_EXCEEDED, RNR_RETRY_EXCEEDED, RTS, Probe, probe_pair)
from harness.process import is_stopped

ACK_TIMEOUT = 3


def fired(fabric):
    return {fault["spec"]: fault["fired"] for fault in fabric.status()["faults"]}


def assert_healthy(fabric, hosts=("h1", "h2")):
    """A new connection works, and takes the shortcut if the fabric has one."""
    before = fabric.counters(hosts[0])["shortcut_messages"]
    near, far = probe_pair(fabric, hosts)
    for number in range(1, 5):
        assert near.do("write") == [number]
    assert far.word() == [4]
    assert (fabric.counters(hosts[0])["shortcut_messages"] > before) == fabric.shortcut


def test_a_crashed_host_still_serves_rdma(fabric):
    near, far = probe_pair(fabric)
    far.receive()
    fabric.fault("crash h2")
    wait_until(lambda: is_stopped(far.process.pid), "it to stop")
    assert near.do("write") + near.do("add") + near.do("read") == [1, 1, 101]
    assert near.do("send", 2) == [4, RNR_RETRY_EXCEEDED]
    assert fabric.host("h2")["ports"][0]["state"] == "active"
    assert fabric.events(kind="trap") == []

    fabric.fault("resume h2")
    assert (far.word(), far.completions(1), far.events()) == ([101], [4], [])
    assert_healthy(fabric)


def test_power_off_is_silent_until_the_peer_sends(fabric):
    """Field case 1."""
    near, far = probe_pair(fabric)
    assert near.do("write") == [1]
    near.receive()
    fabric.fault("power-off h2")
    far.process.finish(-signal.SIGKILL)
    assert (near.events(), near.completions(), near.state()) == ([], [], [RTS])
    near.send(3)
    assert near.completions(4) == [RETRY_EXCEEDED, FLUSHED, FLUSHED, FLUSHED]
    assert fabric.roce or any("trap 65" in event["text"] for event in fabric.events(kind="trap"))

    fabric.fault("power-on h2")
    assert_healthy(fabric)


def test_nothing_reaches_the_server_after_a_reboot(fabric):
    """Field case 2."""
    client, server = Shell(fabric, "h2"), Shell(fabric, "h1")
    server.listen()
    active = client.create()
    active.option(name=ACK_TIMEOUT, value=12)
    active.send_to(establish(active.reach(), server))
    fabric.fault("reboot h1")
    server.process.finish(-signal.SIGKILL)

    server = Shell(fabric, "h1")
    server.listen()
    for status in [12, 5, 5]:
        active.post_send()
        assert active.sent()["status"] == status
    client.expect_nothing(0)
    server.expect_nothing(0)
    again = client.resolve()
    again.send_to(establish(again, server))


def test_uc_never_hears_of_a_cut_link(fabric):
    """Field case 3."""
    near, far = probe_pair(fabric, kind="uc")
    far.receive(2)
    assert near.do("send") == [1] == far.completions(1)
    fabric.fault("link-down h1")
    assert near.do("send") == [2]
    fabric.wait_for_event(kind="drop")
    assert (far.completions(), far.events(), far.state()) == ([], [], [RTS])


def test_a_link_goes_down_and_up_under_rc(fabric):
    """Field case 4."""
    near, far = probe_pair(fabric)
    assert near.do("write", 3) == [1, 2, 3]
    fabric.fault("link-down s1:2")
    assert far.events(1) == [PORT_ERR]
    assert near.do("write", 2) == [RETRY_EXCEEDED, FLUSHED]
    fabric.fault("link-up h2")
    assert far.events(1)[-1] == PORT_ACTIVE
    assert (near.state(), near.events(), far.state(), far.word()) == ([ERR], [], [RTS], [3])
    assert_healthy(fabric)


def test_a_partition_parts_only_its_sides(fabric):
    near, far = probe_pair(fabric)
    assert near.do("write") == [1]
    fabric.fault("partition h1,h3 h2")
    assert near.do("write") == far.do("write") == [RETRY_EXCEEDED]
    assert near.events() == far.events() == []
    assert_healthy(fabric, ("h3", "h1"))
    assert_healthy(fabric, ("h4", "h2"))
    assert fired(fabric) == {"partition h1,h3 h2": 6}
    fabric.fault("clear")
    assert_healthy(fabric)


def test_dropping_one_ack_repeats_no_atomic(each_path):
    near, far = probe_pair(each_path)
    each_path.fault("drop h2 opcode=atomic_ack nth=2")
    assert near.do("add", 3) == [0, 100, 200] and far.word() == [300]
    assert list(fired(each_path).values()) == [1]
    assert_healthy(each_path)


def test_dropping_every_send_spares_writes(each_path):
    near, far = probe_pair(each_path)
    far.receive()
    each_path.fault("drop h1 opcode=SEND")
    assert near.do("write") + near.do("send") == [1, RETRY_EXCEEDED]
    assert (far.word(), far.completions()) == ([1], [])


def received_over_uc(fabric, spec, count=200):
    near, far = probe_pair(fabric, kind="uc")
    far.receive(count)
    fabric.fault(spec)
    near.do("send", count)
    counts = fabric.status()["faults"][-1]["packets"]
    return far.completions(count - counts["dropped"] - counts["corrupted"]), counts


def test_the_seed_decides_which_packets_are_lost(sandbox):
    def survivors(seed, *before):
        fabric = sandbox.fabric("--seed", seed)
        for spec in before:
            fabric.fault(spec)
            probe_pair(fabric, ("h3", "h4"), retries=7)[0].do("write", 50)
        received, counts = received_over_uc(fabric, "lossy h2 drop=10% corrupt=10%")
        assert len(received) == 200 - counts["dropped"] - counts["corrupted"]
        assert 5 < counts["corrupted"] == fabric.counters("h2")["port_rcv_errors"] < 40
        assert f"--seed {seed}" in fabric.events(kind="fault")[-1]["text"]
        return received

    assert survivors(7) == survivors(7, "lossy h3 drop=1%") != survivors(8)


def test_delay_and_jitter_keep_the_order(ib):
    start = time.monotonic()
    received, counts = received_over_uc(ib, "lossy h1 delay=200ms jitter=20ms")
    assert time.monotonic() - start > 0.18
    assert received == list(range(1, 201)) and counts["delayed"] == 200


def test_rc_hides_duplicates_and_reordering(fabric):
    near, far = probe_pair(fabric, timeout=14, retries=7)
    far.receive(300)
    fabric.fault("lossy h2 duplicate=10% reorder=10%")
    assert near.do("send", 300) == list(range(1, 301)) == far.completions(300)
    counts = fabric.status()["faults"][0]["packets"]
    assert counts["duplicated"] > 0 and counts["reordered"] > 0
    fabric.fault("clear")
    assert_healthy(fabric)


def test_qp_error(each_path):
    near, far = probe_pair(each_path)
    bystander, _ = probe_pair(each_path)
    near.receive()
    each_path.fault(f"qp-error h1 qp={near.qpn:#x}")
    assert (near.events(1), near.completions(1), near.state()) == ([QP_FATAL], [FLUSHED], [ERR])
    assert far.do("write") == [RETRY_EXCEEDED]
    assert bystander.do("write") == [1]


def test_cq_overrun(each_path):
    near, far = probe_pair(each_path)
    each_path.fault("cq-overrun h1")
    assert near.events(2) == [CQ_ERR, QP_FATAL]
    assert near.write() == [0] and near.completions() == []
    assert far.do("write") == [RETRY_EXCEEDED]


def test_device_fatal(each_path):
    near, far = probe_pair(each_path)
    near.receive()
    each_path.fault("device-fatal h1")
    assert (near.events(1), near.completions(1)) == ([DEVICE_FATAL], [FLUSHED])
    assert near.register() == [errno.EIO]
    assert far.do("write") == [RETRY_EXCEEDED]
    assert_healthy(each_path)


@pytest.mark.parametrize("cure", ["clear", "reboot h1"])
def test_device_remove(each_link, cure):
    def listed():
        return each_link.run("h1", "sh", "-c", "ibv_devices; ibstat -l; ls /dev/infiniband").output

    near, far = probe_pair(each_link)
    before = listed()
    each_link.fault("device-remove h1")
    assert near.events(1)[0] == DEVICE_FATAL
    assert "weft0" not in listed() and "umad0" not in listed()
    assert far.do("write") == [RETRY_EXCEEDED]
    each_link.fault(cure)
    assert listed() == before
    assert_healthy(each_link)


def test_failing_calls(each_path):
    near, far = probe_pair(each_path)
    each_path.fault("fail h1 call=ibv_reg_mr nth=2")
    assert far.register(3) == [0, 0, 0] and near.register(3) == [0, errno.ENOMEM, 0]
    each_path.fault("fail h1 call=ibv_post_send errno=EINVAL")
    assert near.write(2) == [errno.EINVAL] * 2 and far.word() == [0]
    each_path.fault("clear")
    assert near.do("write") == [3]


def test_a_stock_program_meets_a_failing_call(ib):
    failed = ib.run("h1", "ibv_rc_pingpong", weft=["--fault", "fail h1 call=ibv_create_qp"],
                    status=1)
    assert "Couldn't create QP" in failed.errors and "never fired" not in failed.errors
    assert_healthy(ib)


@pytest.mark.parametrize("fault", ["link-down h1", "link-down h2", "qp-error h2",
                                   "partition h1 h2"])
def test_after_counts_messages_exactly(fabric, fault):
    near, far = probe_pair(fabric)
    assert near.do("write", 5) == [1, 2, 3, 4, 5]
    fabric.fault(f"{fault} after=100msgs")
    assert near.do("write", 200) == [*range(6, 106), RETRY_EXCEEDED, *[FLUSHED] * 99]
    assert far.word() == [105]


def test_faults_can_be_scripted(ib):
    script = ["link-down h2 after=50ms", "clear after=100ms", "crash h3 after=150ms"]
    probe = Probe(ib, "h2")
    ib.start("h1", "cat", weft=[word for spec in script for word in ["--fault", spec]])
    ib.wait_for_event(cause="crashed")
    events = probe.events(2)
    assert (events[0], events[-1]) == (PORT_ERR, PORT_ACTIVE)
    assert fired(ib) == dict.fromkeys(script, 1)
    assert "crash h3 after=150ms  " in ib.weft("status").output


def test_run_withdraws_its_faults_and_names_those_that_never_fired(ib):
    run = ib.run("h1", "true", weft=["--fault", "lossy h1 drop=100%", "--fault", "link-down h4",
                                     "--fault", "crash h2 after=60min"])
    seed = ib.status()["options"]["seed"]
    assert run.errors.splitlines() == [f"weft: random faults follow --seed {seed}",
                                       "weft: --fault 'lossy h1 drop=100%' never fired",
                                       "weft: --fault 'crash h2 after=60min' never fired"]
    assert_healthy(ib)

    killed = ib.start("h3", "cat", weft=["--fault", "partition h1 h2"])
    assert killed.pid and ib.status()["faults"][-1]["state"] == "active"
    os.kill(killed.popen.pid, signal.SIGKILL)
    wait_until(lambda: {fault["state"] for fault in ib.status()["faults"]} == {"over"})


MISTAKES = {
    "crsah h1": "`crash h1`",
    "poweroff h2": "`power-off h2`",
    "crash h9": "(the hosts are h1 to h4)\n",
    "crash s1": "no host 's1' (the hosts are h1 to h4)\n",
    "crash": "`crash HOST`",
    "crash h1 h2": "`crash HOST`",
    "crash h1 after=2": "`crash h1 after=2s`",
    "crash h1 afetr=2s": "`crash h1 after=2s`",
    "crash h1 after=-1s": "`crash h1 after=2s`",
    "crash h1 after=10messages": "`crash h1 after=10msgs`",
    "crash h1 after=1s after=2s": "given twice",
    "crash h1 after=ibv_regmr:3": "`crash h1 after=ibv_reg_mr:3`",
    "crash h1 after=REQ:0": "`crash h1 after=REQ:1`",
    "crash h1 after=64KB": "`crash h1 after=64KiB`",
    "crash h1 after=5MB": "`crash h1 after=5MiB`",
    "crash h1 after=1m": "not '1m'\n",
    "crash h1 after=1,000msgs": "not '1,000msgs'\n",
    "crash h1 after=1.000msgs": "no whole number of messages\n",
    "lossy h1 drop=0,5%": "not '0,5%'\n",
    "lossy h1 rate=1,5Gb/s": "not '1,5Gb/s'\n",
    "lossy h1 delay=5µs": "`lossy h1 delay=5us`",
    "memlock h1 limit=8M": "`memlock h1 limit=8MiB`",
    "memlock h1 limit=0,5MiB": "not '0,5MiB'\n",
    "drop h1 opcode=ACK nth=1,000": "not '1,000'\n",
    "fail h1 call=ibv_reg_mr errno=12": "errno=ENOMEM`",
    "crash h1 after=1s unacked": "need an after= that counts requests",
    "crash h1 after=REQ:1 cut": "need an after= that counts requests",
    "crash h1 after=0msgs lost": "needs an after= that counts messages",
    "crash h1 after=1msgs lost cut": "only one of",
    "crash h1 after=1msgs unaked": "nor lost, cut or unacked",
    "crash h1 by=h2": "by= needs",
    "crash h1 after=ibv_reg_mr to=h2": "to= needs",
    "crash h1 after=SEND by=h2/wef0": "`crash h1 after=SEND by=h2/weft0`",
    "kill h1 program=/bin/cat": "no directory",
    "kill h1 program=cat": "h1 has no such program",
    "lossy h1 after=1msgs by=h1": "say what is to happen",
    "drop h1 after=1msgs": "opcode= is missing",
    "link-down s1": "`link-down s1:1`",
    "link-down s1:5": "`link-down s1:4`",
    "link-down sw1:2": "no host or switch 'sw1'",
    "link-down h1:2": "`link-down h1:1`",
    "partition h1": "`partition TARGET,TARGET... TARGET,TARGET... [oneway]`",
    "partition h1,h22 h3": "no host 'h22' (the hosts are h1 to h4)\n",
    "partition h1,h2/wef0 h3": "`partition h1,h2/weft0 h3`",
    "losy h1 dorp=2 delay=5": "`lossy h1 drop=2% delay=5ms`",
    "lossy h1 delay=100000": "`lossy h1 delay=60s`",
    "crsah h9": "with that mended, there is no host 'h9'",
    "mut h1": "with that mended, size= is missing",
    "partition h1,h2 h2": "both sides",
    "lossy h1": "`lossy TARGET [drop=1%]",
    "lossy h1 drop=0.02": "`lossy h1 drop=2%`",
    "lossy h1 drop=200%": "`lossy h1 drop=100%`",
    "lossy h1 dup=1%": "`lossy h1 duplicate=1%`",
    "lossy h1 delay=5": "`lossy h1 delay=5ms`",
    "lossy h1 delay=2min": "`lossy h1 delay=60s`",
    "lossy h1 rate=1gbps": "`lossy h1 rate=1Gb/s`",
    "lossy h1 rate=0Mb/s": "`lossy h1 rate=1Mb/s`",
    "lossy h1/weft1 drop=1%": "`lossy h1/weft0 drop=1%`",
    "lossy h1:2 drop=1%": "`lossy h1:1 drop=1%`",
    "lossy s1:2 drop=1%": "there is no host 's1'",
    "crash h1/weft0": "`crash h1`",
    "device-fatal h1:1": "`device-fatal h1`",
    "power-off s1:1": "`power-off s1`",
    "partition h1 h2/wef0": "`partition h1 h2/weft0`",
    "clear losy h1": "`clear lossy h1`",
    "memlock h1 limit=64": "`memlock h1 limit=64KiB`",
    "mtu h1": "size= is missing",
    "mtu h1 size=1500": "`mtu h1 size=1024`",
    "gid-move h1": "--link roce",
    "drop h1": "opcode= is missing",
    "drop h1 opcode=AKC": "`drop h1 opcode=ACK`",
    "drop h1 opcode=ACK nth=0": "`drop h1 opcode=ACK nth=1`",
    "fail h1 call=reg_mr": "`fail h1 call=ibv_reg_mr`",
    "fail h1 call=ibv_reg_mr errno=NOMEM": "errno=ENOMEM`",
    "qp-error h2": "h2 has no QP",
    "qp-error h1": "no such QP that is out of RESET",
    "device-fatal h2": "no program on h2",
    "cq-overrun h1 cq=99": "`cq-overrun h1 cq=1`",
    "crash \x1b[2J": "\\x1b[2J",
}


def test_a_suggested_fault_is_valid_and_for_the_same_hosts(ib):
    """`clear SPEC` reads a fault as any other command does, and strikes nothing."""
    for spec in [*MISTAKES, "lossy h3 rate=1MB", "memlock h3 limit=64k", "lossy h2 rate=.5kb"]:
        for mended in re.findall("did you mean `(.*)`", ib.fault(spec, status=1).errors):
            assert re.findall(r"\bh\d+", mended) == re.findall(r"\bh\d+", spec)
            check = ib.sandbox.start("weft", "fault", "--fabric", ib.name, "clear",
                                     *mended.removeprefix("clear ").split())
            check.wait_until(lambda: check.status is not None)
            assert not re.search("did you mean|the form is|there is no", check.errors), spec


def test_a_mistake_is_refused_with_the_nearest_form(ib):
    Probe(ib, "h1")
    for spec, expected in MISTAKES.items():
        assert expected in ib.fault(spec, status=1).errors, spec
    refused = ib.run("h1", "echo", "ran", weft=["--fault", "crash h2", "--fault", "crsah h1"],
                     status=125)
    assert refused.output == "" and "did you mean" in refused.errors
    assert ib.status()["faults"] == [] and ib.host("h2")["state"] == "running"
    ib.weft("fault", " Link-Down  H2\r")
    assert ib.host("h2")["ports"][0]["state"] == "down"


@pytest.mark.parametrize("fault", ["qp-error h1", "cq-overrun h1", "device-fatal h1"])
def test_a_fault_with_nothing_left_to_strike_fails(ib, fault):
    probe_pair(ib)
    ib.fault(fault)
    assert "h1 has" in ib.fault(fault, status=1).errors


def test_a_host_with_no_cable_has_no_link_to_cut(sandbox):
    fabric = sandbox.fabric("--topology", sandbox.write("lone.topo", 'Ca 1 "a"'))
    assert "a has no cable" in fabric.fault("link-down a", status=1).errors


def test_asking_for_the_present_state_is_no_failure_but_is_told(ib):
    for fault in ["link-down h1", "link-up h1", "crash h2", "resume h2", "power-off h3",
                  "power-on h3", "device-remove h4"]:
        assert ib.fault(fault).errors == ""
        assert "changed nothing" in ib.fault(fault).errors


def test_every_fault_of_a_run_must_strike(ib):
    refused = ib.run("h1", "echo", "ran", status=125,
                     weft=["--fault", "partition h1 h2", "--fault", "qp-error h2"])
    assert refused.output == "" and "h2 has no QP" in refused.errors
    assert [fault["state"] for fault in ib.status()["faults"]] == ["over"]


def test_a_fault_that_cannot_strike_at_its_trigger_says_why(ib):
    run = ib.start("h1", "cat", weft=["--fault", "power-off h2", "--fault", "crash h2 after=1ms"])
    assert "h2 is off" in ib.wait_for_event(cause="cannot-strike", error=True)["text"]
    assert ib.status()["faults"][1]["state"] == "failed"
    assert "--fault 'crash h2 after=1ms' failed: h2 is off" in run.finish().errors


def test_a_failing_post_covers_the_extended_form(ib):
    ib.fault("fail h2 call=ibv_post_send nth=3")
    _, client = ib.start_pair("ibv_rc_pingpong", "-N")
    assert "Couldn't post send" in client.finish(1).errors


def test_packets_beyond_what_can_be_delayed_are_counted_and_logged(ib):
    ib.fault("lossy h1 delay=60s")
    ib.start_pair("ibv_uc_pingpong", "-m", 256, "-s", 256 * (32768 + 100))

    def packets():
        return ib.status()["faults"][0]["packets"]

    wait_until(lambda: packets()["delayed"] == 32768 + 100, "the whole message to be sent")
    assert packets()["overflowed"] == 100
    assert "32768 packets" in ib.events(cause="delay_overflow")[0]["text"]


@pytest.mark.parametrize("settings, megabytes, in_flight", [
    ("delay=60s", 20, 16384), ("delay=60s rate=10Gb/s", 4, 4096), ("rate=1kb/s", 4, 1024)])
def test_a_long_path_is_kept_full_but_a_slow_one_is_not(ib, settings, megabytes, in_flight):
    near, _ = probe_pair(ib, timeout=0)
    ib.fault(f"lossy h1 {settings}")
    for _ in range(megabytes):
        near.bulk()

    def delayed():
        return ib.status()["faults"][0]["packets"]["delayed"]

    wait_until(lambda: delayed() >= in_flight, "the packets to be sent")
    near.register()  # a verb waits for what the engine can still do
    assert delayed() < in_flight + 64


@pytest.mark.parametrize("arguments, verdict", [([], "alive"), (["fixed"], "dead")])
def test_the_heartbeat_example(ib, arguments, verdict):
    ib.start("h2", "write_is_no_heartbeat", "serve").wait_for("listening")
    watcher = ib.run("h1", "write_is_no_heartbeat", "h2", *arguments,
                     weft=["--fault", "crash h2 after=2msgs"], status=len(arguments))
    assert ib.host("h2")["state"] == "crashed"
    assert watcher.output.splitlines()[-1] == f"h2 is {verdict}"


def test_the_async_events_example(ib):
    careless, fixed = ib.start("h1", "async_events"), ib.start("h1", "async_events", "fixed")
    careless.wait_for("waiting")
    fixed.wait_for("waiting")
    ib.fault("cq-overrun h1")
    fixed.wait_for("event: CQ error")
    assert "nothing has happened" in careless.finish().output

"""--explain: every status and every async event, in words; and --check."""

import os
import re
import signal

import pytest

from harness import ROOT, free_port, wait_until
from harness.cm import start_listener
from harness.mpi import UCX, run_mpi_job
from harness.subnet import OpenSM

QP = r"QP 0x\w+ of \w+ \(pid \d+\) on h\d"
LINE = r"\w+\.c:\d+"

RC_ERRORS = [
    rf"IBV_WC_LOC_PROT_ERR: SEND \(wr_id 1, 64 bytes, posted at {LINE}\) from {QP} to {QP} failed"
    r": .*lkey 0x7f7f7f is not a key on h1",
    rf"IBV_WC_LOC_PROT_ERR: RDMA_READ .* lacks IBV_ACCESS_LOCAL_WRITE; it was registered at {LINE}",
    r"IBV_WC_LOC_PROT_ERR: the receive .* covers 5242880 bytes at 0x\w+, not the 64 bytes at",
    r"IBV_WC_LOC_LEN_ERR: ATOMIC_FETCH_AND_ADD .* an atomic takes 8 bytes",
    rf"IBV_WC_LOC_LEN_ERR: the receive \(wr_id 50, 63 bytes.* from {QP}: the message is longer",
    r"IBV_WC_LOC_ACCESS_ERR: the receive .* rkey 0x7f7f7f is not a key",
    r"IBV_WC_MW_BIND_ERR: the receive .* the key is not that of a type 2 window",
    r"IBV_WC_BAD_RESP_ERR: RDMA_READ .* does not fit the request",
    r"IBV_WC_REM_INV_REQ_ERR: SEND .* longer than the receive buffer \(64 bytes, into 63\)",
    r"IBV_WC_REM_INV_REQ_ERR: RDMA_READ .* qp_access_flags .* without IBV_ACCESS_REMOTE_READ",
    r"IBV_WC_REM_INV_REQ_ERR: .* max_dest_rd_atomic \(that is 1, .* max_rd_atomic is 4\)",
    r"IBV_WC_REM_INV_REQ_ERR: .* multiple of 8 \(it is 0x\w+\)",
    r"IBV_WC_REM_OP_ERR: SEND .* lkey 0x7f7f7f is not a key",
    rf"IBV_WC_REM_ACCESS_ERR: .* rkey 0x\w+ was deregistered \d+ .s ago at {LINE}; it was "
    rf"registered at {LINE}",
    r"IBV_WC_REM_ACCESS_ERR: .* belongs to another PD",
    r"IBV_WC_REM_ACCESS_ERR: .* has been unmapped",
    r"IBV_WC_RNR_RETRY_EXC_ERR: .* no receive posted \(rnr_retry is 0\)",
    r"IBV_WC_RETRY_EXC_ERR: .* died at QP 0x\w+ on h1 \(in INIT\): .* not been moved to RTR",
    r"IBV_WC_RETRY_EXC_ERR: .* to QP 0xfff000 .* no QP has that number",
    r"IBV_WC_RETRY_EXC_ERR: .* died at s1 \(DLID 101\): the switch has no route",
    r"IBV_WC_RETRY_EXC_ERR: .* sq_psn was set to 0xfffff0, but the peer's rq_psn to 0xffffeb",
    r"IBV_WC_RETRY_EXC_ERR: .* P_Key does not match the QP's \(the packet has 0x\w+ from pkey_index"
    r" \d+, and the QP 0x\w+ from pkey_index \d+",
    r"IBV_WC_RETRY_EXC_ERR: .*retry_cnt is 2, timeout is 8: 1.05 ms for each try, 3.15 ms in all",
    rf"IBV_EVENT_QP_ACCESS_ERR: {QP} is now in ERR, having refused .* from {QP}: .* multiple of 8",
    r"IBV_EVENT_QP_REQ_ERR: .*path_mtu is \d+ at the requester, and \d+ at the responder",
    rf"IBV_EVENT_CQ_ERR: CQ \d+ \(127 entries\) .* created at {LINE} has overrun",
    r"IBV_EVENT_QP_FATAL: .* its CQ \d+ has overrun",
]
UNRELIABLE = [
    r"IBV_WC_LOC_QP_OP_ERR: RDMA_WRITE .* does not have the opcode",
    rf"a packet .* from {QP} .* was dropped .* no receive posted",
    r"a packet .* was dropped .* Q_Key is not .* \(it has 0x\w+, and the QP 0x1234\)",
    r"a packet .* was dropped .* buffer \(\d+ bytes and 40 for the GRH, into \d+\)",
    r"ibv_destroy_qp at \S+ in \w+ failed with EBUSY",
]
QUEUES = [
    r"ibv_post_send at \S+ in \w+ failed with EINVAL: the QP has not been moved to RTS",
    r"ibv_modify_qp at \S+ in \w+ failed with EINVAL: QP 0x\w+ is in RESET",
]
NOT_ERRORS = [
    rf"IBV_WC_WR_FLUSH_ERR: the receive .* the program moved it there at {LINE}",
    r"IBV_EVENT_COMM_EST: .* the first request reached a QP in RTR",
    r"IBV_EVENT_SQ_DRAINED: .* every request that had started is finished",
    r"IBV_EVENT_SRQ_LIMIT_REACHED: .* fewer than 6 receives",
    r"IBV_EVENT_QP_LAST_WQE_REACHED: .* no more receives from its SRQ",
]


def missing(patterns, text):
    return [pattern for pattern in patterns if not re.search(pattern, text)]


def explained(fabric, *command, **options):
    errors = fabric.run("h1", *command, weft=["--explain"], **options).errors
    return "\n".join(re.findall("^weft: (.*)", errors, re.M))


def test_rc_errors(ib):
    assert missing(RC_ERRORS, explained(ib, "verbs_rc_errors")) == []
    counters = ib.counters("h1")
    entries = ib.events(kind="completion") + ib.events(kind="async")
    assert sum(entry["count"] for entry in entries) == sum(
        counters[name] for name in ["req_cqe_error", "resp_cqe_error", "async_events"])


def test_silent_drops(ib):
    assert missing(UNRELIABLE, explained(ib, "verbs_unreliable")) == []
    drops = ib.events(kind="drop")
    assert sum(entry["count"] for entry in drops) == ib.counters("h1")["dropped_packets"]
    assert {"no_receive", "wrong_qkey", "wrong_pkey", "no_such_qp", "bad_key"} <= {
        entry["cause"] for entry in drops}


def test_what_is_no_error_is_only_logged(ib):
    printed = explained(ib, "verbs_queues")
    assert missing(QUEUES, printed) == []
    assert missing(NOT_ERRORS, printed) == NOT_ERRORS
    assert missing(NOT_ERRORS, ib.weft("events").output) == []


def test_a_timeout_names_the_link(ib):
    server, client = ib.start_pair("ibv_rc_pingpong", "-n", 10**9, weft=["--explain"])
    client.wait_until(lambda: ib.counters("h2")["port_xmit_packets"] > 100)
    ib.fault("link-down h1")
    server.wait_for("weft: IBV_EVENT_PORT_ERR: port 1 of h1 has left Active")
    client.wait_until(lambda: "RETRY_EXC_ERR" in server.errors + client.errors)
    assert re.search(r"RETRY_EXC_ERR: SEND .* died at .*(s1|h1) port 1.* the link is down",
                     server.errors + client.errors)
    assert "PORT_ERR" not in client.errors


def test_port_and_device_events(sandbox):
    fabric = sandbox.fabric("--sm", "none")
    watcher = fabric.start("h2", "ibv_asyncwatch", weft=["--explain"])
    watcher.wait_for("async event FD")
    partitions = sandbox.write("partitions", "Default=0x7fff : ALL=full;\nP=0x0001 : ALL=full;\n")
    OpenSM(fabric, "h1", subnet_prefix="0xfe80000000000007",
           partition_config_file=partitions).wait_up()
    fabric.fault("device-fatal h2")
    watcher.wait_for("weft: IBV_EVENT_DEVICE_FATAL: .* open it again")
    log = fabric.weft("events").output
    for event in ["PORT_ACTIVE", "LID_CHANGE", "GID_CHANGE", "PKEY_CHANGE", "SM_CHANGE",
                  "CLIENT_REREGISTER"]:
        assert re.search(rf"IBV_EVENT_{event}: port 1 of h2 \w+", log)
        watcher.wait_for(f"IBV_EVENT_{event}")
    assert missing([r"new LID from the SM: it was 0 and is \d", "index 1 was 0x0000 and is 0x8001",
                    "entry 0 was fe80::\\S+ and is fe80::7:"], log) == []


def test_a_run_hears_of_its_own_processes_and_only_once(ib):
    other = ib.start("h1", "cat", weft=["--explain"])
    other.send("up")
    other.wait_for("up")
    nested = explained(ib, *"weft run --host h2 --explain -- misuse unread_event".split())
    assert nested.count("IBV_WC_REM_ACCESS_ERR") == 1
    assert other.finish().errors == ""


def test_a_program_without_debugging_information_gets_its_function_or_offset(sandbox, ib):
    sandbox.run("strip", "--strip-debug", "-o", "plain", sandbox.build / "tests/programs/misuse")
    sandbox.run("strip", "-o", "bare", "plain")
    assert re.search(r"posted at post\(\) in plain\+0x", explained(ib, "./plain", "unread_event"))
    assert re.search(r"posted at bare\+0x", explained(ib, "./bare", "unread_event"))


@pytest.mark.parametrize("kind", ["told_after_draining", "told_over_an_old_entry"])
def test_check_accepts_arming_and_then_asking_for_the_completion_by_other_means(ib, kind):
    assert ib.run("h1", "misuse", kind, weft=["--check"]).errors == ""


def test_check_does_not_take_advice_on_a_region_for_unmapping(ib):
    assert ib.run("h1", "misuse", "advised", weft=["--check"]).errors == ""


@pytest.mark.parametrize("options", [[], ["--check"]])
def test_check_gives_a_late_receive_no_more_time(ib, options):
    ib.run("h1", "misuse", "late_receive", weft=options)


@pytest.mark.parametrize("kind", ["buffer_changed", "region_in_use", "region_unmapped",
                                  "cq_too_small", "unsignalled", "unread_event", "armed_unpolled",
                                  "armed_unpolled_by_a_loop", "region_discarded", "too_many_reads",
                                  "inherited_channel"])
def test_check_finds_the_mistake_and_accepts_the_fix(ib, kind):
    source = (ROOT / "tests/programs/misuse.c").read_text().split("\n")
    places = [f"misuse.c:{n}" for n, line in enumerate(source, 1) if f"/* {kind} */" in line]
    assert ib.run("h1", "misuse", kind).errors == ""
    errors = ib.run("h1", "misuse", kind, weft=["--check"], status=66).errors
    assert errors.startswith("weft: check: ") and errors.count("\n") == 1
    assert (places[0] if places else "created at rig.c:") in errors
    assert ib.run("h1", "misuse", kind, "right", weft=["--check"]).errors == ""
    assert [entry["cause"] for entry in ib.events(kind="check")] == [kind.split("_by_")[0]]


def test_an_event_that_comes_after_a_process_has_ended_is_no_finding(ib):
    """A crash keeps its QP in place, as does the moment between any exit and the clean-up."""
    server = ib.start("h2", "ibv_rc_pingpong", "-p", free_port(), weft=["--check"])
    server.wait_until(lambda: any(process["qps"] for process in ib.host("h2")["processes"]))
    pid = ib.host("h2")["processes"][0]["pid"]
    ib.fault("crash h2")
    os.kill(pid, signal.SIGKILL)
    server.finish(-signal.SIGKILL)
    ib.fault("qp-error h2")
    assert [qp["state"] for qp in ib.host("h2")["processes"][0]["qps"]] == ["ERR"]
    ib.fault("resume h2")
    wait_until(lambda: not ib.host("h2")["processes"], "the clean-up")
    assert not ib.events(kind="check")


def test_a_finding_fails_every_run_around_it(ib):
    script = "weft run --host h2 --check -- misuse unsignalled; echo $?"
    result = ib.run("h1", "sh", "-c", script, weft=["--check"], status=66)
    assert result.output == "66\n" and result.errors.count("weft: check") == 1


@pytest.mark.parametrize("command", [
    "ibv_rc_pingpong -c -e -n 50", "ibv_ud_pingpong -n 50", "ibv_srq_pingpong -n 50",
    "ib_send_bw -F -n 50 -b", "ib_write_lat -F -n 50", "ib_read_bw -F -n 50",
])
def test_check_is_silent_on_stock_programs(ib, command):
    ib.run_pair(*command.split(), weft=["--check"])
    assert not ib.events(kind="check")


@pytest.mark.exhaustive
def test_check_is_silent_on_an_mpi_job_over_ucx(ib):
    run_mpi_job(ib, UCX, weft=["--check"], timeout=240)  # each post is a call to the daemon
    assert not ib.events(kind="check")


@pytest.mark.parametrize("server, client", [
    ("rping -s -V -C 20", "rping -c -a h1 -V -C 20"),
    ("rstream -T v -S 1000 -C 20 -I 2", "rstream -s h1 -T v -S 1000 -C 20 -I 2"),
])
def test_check_is_silent_on_rdma_cm_programs(ib, server, client):
    listener = start_listener(ib, "h1", *server.split(), weft=["--check"])
    ib.run("h2", *client.split(), weft=["--check"])
    listener.finish()

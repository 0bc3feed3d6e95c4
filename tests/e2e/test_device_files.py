"""Descriptors of /dev/infiniband under signals, threads, dup, fork and exec."""

import errno

import pytest

from harness import SANITIZED

NATIVE_SIGNALS = pytest.mark.skipif("thread" in SANITIZED,
                                    reason="ThreadSanitizer holds signals back from blocked calls")
NATIVE_UNWINDING = pytest.mark.skipif(bool(SANITIZED),
                                      reason="sanitizers miss the frames that cancelling unwinds")


@pytest.mark.parametrize("case", ["readiness", "interruption", "many-waiters", "migration",
                                  "duplication", "reuse", "fork", "exec", "passing",
                                  "unseen-arrival", "edges", "verbs-edges", "withdrawn-request",
                                  pytest.param("restart", marks=NATIVE_SIGNALS),
                                  pytest.param("cancellation", marks=NATIVE_UNWINDING)])
def test_descriptor(ib, case):
    assert ib.run("h1", "device_files", case).output.endswith("passed\n")


def test_a_blocked_call_ends_with_the_daemon(ib):
    program = ib.start("h1", "device_files", "daemon-death")
    program.wait_for("waiting")
    ib.kill_daemon()
    assert program.finish().output.endswith("passed\n")


def test_asking_for_an_event_that_is_not_there_does_not_wait_for_the_daemon(ib):
    program = ib.start("h1", "device_files", "daemon-stopped")
    program.wait_for("waiting")
    with ib.daemon_stopped():
        program.send("")
        program.wait_for("passed")
    program.finish()


@pytest.mark.parametrize("ending, error", [
    ("device-fatal h1", errno.ENXIO), (None, errno.ENODEV),
    ("fail h1 call=rdma_init_qp_attr errno=EPERM", errno.EPERM)])
def test_answers_come_with_an_event_and_last_while_they_are_true(ib, ending, error):
    program = ib.start("h1", "device_files", "foresight")
    program.wait_for("waiting")
    with ib.daemon_stopped():
        program.send("")
        program.wait_for("result 0")
    if ending:
        ib.fault(ending)
    else:
        ib.kill_daemon()
    program.send("")
    program.wait_for(f"result {error}")


def test_a_fault_counts_the_questions_that_follow_an_event(ib):
    ib.fault("fail h1 call=rdma_init_qp_attr nth=2 errno=EPERM")
    program = ib.start("h1", "device_files", "foresight")
    program.send("")
    program.wait_for(f"result {errno.EPERM}")

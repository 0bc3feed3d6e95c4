"""Descriptors of /dev/infiniband under signals, threads, dup, fork and exec."""

import pytest


@pytest.mark.parametrize("case", ["readiness", "interruption", "restart", "cancellation",
                                  "many-waiters", "migration", "duplication", "reuse", "fork",
                                  "exec"])
def test_descriptor(ib, case):
    assert ib.run("h1", "device_files", case).output.endswith("passed\n")


def test_a_blocked_call_ends_with_the_daemon(ib):
    program = ib.start("h1", "device_files", "daemon-death")
    program.wait_for("waiting")
    ib.kill_daemon()
    assert program.finish().output.endswith("passed\n")

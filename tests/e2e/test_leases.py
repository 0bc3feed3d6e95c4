"""Regions that the library registers without the daemon."""

import os
import re
import signal

import pytest


def test_they_behave_as_other_regions(fabric):
    fabric.run("h1", "verbs_leases")
    stale = fabric.events(kind="completion")[0]["text"]
    assert re.search(r"was deregistered .* at verbs_leases.*registered at verbs_leases", stale)


def test_the_limit_of_the_device_is_exact(sandbox):
    sandbox.fabric("--profile", "strict").run("h1", "verbs_leases", "limit")


def ready(fabric):
    program = fabric.start("h1", "verbs_leases", "report")
    return program, int(program.wait_for(r"^ready (\d+)")[1])


def test_they_need_no_daemon(ib):
    program, pid = ready(ib)
    os.kill(ib.pid, signal.SIGSTOP)
    try:
        os.kill(pid, signal.SIGUSR1)
        program.wait_for("^1000 done")
    finally:
        os.kill(ib.pid, signal.SIGCONT)


@pytest.mark.parametrize("fault, outcome", [
    ("fail h1 call=ibv_reg_mr nth=3", "2 done, Cannot allocate memory"),
    ("fail h1 call=ibv_dereg_mr nth=5 errno=EIO", "4 done, Input/output error"),
    ("memlock h1 limit=8MiB", "0 done, Cannot allocate memory"),
    ("device-fatal h1", "0 done, Input/output error"),
])
def test_faults_still_strike(ib, fault, outcome):
    program, pid = ready(ib)
    ib.fault(fault)
    os.kill(pid, signal.SIGUSR1)
    program.wait_for(f"^{outcome}")


def test_they_are_listed(ib):
    ready(ib)
    assert len(ib.run("h1", "rdma", "res", "show", "mr").output.splitlines()) == 3

"""What test scripts use: --require-traffic, --require-faults, --kill-on-exit and `weft wait`."""

import pytest

from harness import free_port

TRAFFIC = ["--require-traffic"]
FAULTS = ["--require-faults"]


@pytest.mark.parametrize("program", ["ibv_rc_pingpong", "ibv_ud_pingpong", "ib_write_bw",
                                     "ib_read_bw", "ib_atomic_bw"])
def test_traffic_counts_at_both_ends(each_path, program):
    """Perftest's servers post nothing."""
    each_path.run_pair(program, "-n", 5, weft=TRAFFIC)


def test_traffic_of_a_program_that_was_killed_counts(each_path):
    port = free_port()
    command = ["ibv_rc_pingpong", "-e", "-n", 10 ** 9, "-p", port]
    each_path.start("h1", *command).wait_listening(port)
    job = each_path.start("h2", "sh", "-c", '"$@" h1 & read _; kill -9 $!; wait; true', "sh",
                          *command, weft=TRAFFIC)
    job.wait_until(lambda: each_path.counters("h2")["port_xmit_data"] > 100000)
    job.finish()


def test_only_a_runs_own_traffic_counts(each_path):
    idle = each_path.start("h1", "sh", "-c", "ibv_devinfo; cat", weft=TRAFFIC)
    idle.wait_for("PORT_ACTIVE")
    each_path.run_pair("ibv_rc_pingpong", "-n", 5)
    assert idle.finish(67).errors.startswith("weft: --require-traffic: the job moved no RDMA data")


@pytest.mark.parametrize("program", ["ibv_rc_pingpong", "ibv_ud_pingpong"])
def test_what_never_arrives_is_no_traffic(each_path, program):
    each_path.fault("partition h1 h2")
    port = free_port()
    each_path.start("h1", program, "-e", "-p", port).wait_listening(port)
    job = each_path.start("h2", "sh", "-c", '"$@" h1 & read _; kill $!; true', "sh", program, "-e",
                          "-p", port, weft=TRAFFIC)
    job.wait_until(lambda: each_path.status()["faults"][0]["fired"])
    job.finish(67)


def test_management_datagrams_are_no_traffic(ib):
    ib.run("h1", "sh", "-c", "ibnetdiscover && saquery", weft=TRAFFIC, status=67)


def test_a_programs_own_failure_comes_first(ib):
    errors = ib.run("h1", "sh", "-c", "exit 3", weft=TRAFFIC + FAULTS, status=3).errors
    assert "moved no RDMA data" in errors and "gave no fault" in errors


@pytest.mark.parametrize("options, script, complaint", [
    (["--fault", "link-down h3"], "true", ""),
    (["--fault", "fail h1 call=ibv_query_port"], "! ibv_devinfo 2>/dev/null", ""),
    ([], "weft run --host h2 -- weft fault link-down h3; weft fault clear", ""),
    ([], "weft fault link-down h3; weft fault resume h3 2>/dev/null", ""),
    ([], "true", "gave no fault"),
    ([], "weft fault clear", "gave no fault"),
    (["--fault", "link-down h3", "--fault", "crash h2 after=9msgs"], "true",
     "'crash h2 after=9msgs' never fired"),
    ([], "weft fault lossy h2 drop=1%", "'lossy h2 drop=1%' never fired"),
    ([], "weft run --fault 'crash h2 after=9min' -- true", "'crash h2 after=9min' never fired"),
    ([], "weft fault crash h2 after=9min; for i in $(seq 55); do "
         "weft fault link-down h3; weft fault clear; done", "'crash h2 after=9min' never fired"),
])
def test_require_faults(ib, options, script, complaint):
    ib.fault("drop h4 opcode=ACK")  # not the job's
    errors = ib.run("h1", "sh", "-c", script, weft=FAULTS + options,
                    status=67 if complaint else 0).errors
    assert complaint in errors and bool(errors) == bool(complaint)

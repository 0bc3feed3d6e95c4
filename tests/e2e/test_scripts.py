"""What test scripts use: --require-traffic, --require-faults, --kill-on-exit and `weft wait`."""

import os
import signal

import pytest

from harness import free_port, wait_until
from harness.process import process_state
from harness.subnet import OpenSM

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


LEFTOVERS = """
    stay='echo $$; exec sleep 600'
    sh -c "$stay" &
    setsid -f env -i sh -c "trap '' TERM; $stay"
    weft run --host h2 -- setsid -f sh -c "$stay"
    weft run --host h3 --kill-on-exit -- sh -c "setsid -f sh -c '$stay'; $stay" &
    ssh -f h4 "$stay"
    read _; exit 5"""


@pytest.mark.parametrize("ending", ["exit", "kill -9"])
def test_kill_on_exit(sandbox, net, ending):
    fabric = sandbox.fabric("--net", net)
    bystander = fabric.start("h2", "sh", "-c", "echo here; cat")
    job = fabric.start("h1", "sh", "-c", LEFTOVERS, weft=["--kill-on-exit"])
    pids = job.wait_for(r"(\d+\n){6}")[0].split()
    bystander.wait_for("here")
    fabric.fault("crash h4")
    assert all(map(process_state, pids))
    if ending == "exit":
        job.finish(5)
    else:
        os.kill(job.popen.pid, signal.SIGKILL)
        wait_until(lambda: not any(map(process_state, pids)), "the job's processes to die")
    assert not any(map(process_state, pids))
    bystander.finish()


def test_kill_on_exit_ends_a_private_fabric_and_spares_what_has_left_it(sandbox):
    job = sandbox.start("weft", "run", "--private", "--kill-on-exit", "--", "sh", "-c", """
        weft run --host h2 -- rping -s &
        weft wait --timeout 1min listening h2:7174
        WEFT_OFF=1 python3 -Sc "import os, signal; os.closerange(3, 1024)
print(os.getpid(), flush=True); signal.pause()" &
        read _; true""")
    pid = job.wait_for(r"^(\d+)$")[1]
    job.finish()
    assert process_state(pid) and sandbox.running_fabrics() == []


def gives_up(fabric, *condition):
    return fabric.weft("wait", "--timeout", "0s", *condition, status=1).errors


def test_wait_for_a_tcp_server_without_disturbing_it(sandbox, net):
    """ibv_rc_pingpong takes one connection, so a probe would end it."""
    port = free_port()
    result = sandbox.run("weft", "run", "--private", "--net", net, *TRAFFIC, "--", "sh", "-ec", f"""
        weft wait --timeout 50ms listening h2:{port} || echo not yet
        weft run --host h2 -- ibv_rc_pingpong -e -c -n 5 -p {port} >/dev/null &
        weft wait --timeout 1min listening h2:{port}
        ibv_rc_pingpong -e -c -n 5 -p {port} h2; wait $!""")
    assert result.output.startswith("not yet\n") and "5 iters" in result.output
    assert result.errors == (f"weft: gave up after 50ms: nothing listens on port {port} of h2, "
                             "on rdma_cm or on TCP\n")


def test_wait_for_rdma_cm_and_for_the_fabric_to_start(sandbox):
    port = free_port()
    waiter = sandbox.start("weft", "wait", "--timeout", "1min", "listening", f"127.1.0.2:{port}")
    assert "fabric default is not running" in sandbox.run(
        "weft", "wait", "--timeout", "0s", "listening", f"h2:{port}", status=1).errors
    server = sandbox.start("weft", "run", "--host", "h2", "--", "rping", "-s", "-p", port, "-C", 1)
    waiter.finish()
    sandbox.run("weft", "wait", "--timeout", "0s", "listening", f"h3:{port}", status=1)
    sandbox.run("weft", "run", "--", "rping", "-c", "-a", "h2", "-p", port, "-C", 1)
    server.finish()


@pytest.mark.parametrize("net, address", [("shared", "h2"), ("own", ""), ("own", "::")])
def test_wait_tells_hosts_apart(sandbox, net, address):
    fabric = sandbox.fabric("--net", net)
    port = free_port()
    fabric.start("h2", "python3", "-Sc", f"""import socket
family = socket.AF_INET6 if {address!r} == "::" else socket.AF_INET
server = socket.create_server(({address!r}, {port}), family=family); input()""")
    fabric.wait("listening", f"h2:{port}")
    assert "nothing listens" in gives_up(fabric, "listening", f"h3:{port}")
    fabric.fault("crash h2")
    assert "h2 is crashed" in gives_up(fabric, "listening", f"h2:{port}")


def test_wait_for_a_subnet_manager(sandbox):
    fabric = sandbox.fabric("--sm", "none")
    assert "port 1 of h3 is in the state init" in gives_up(fabric, "active", "h3")
    OpenSM(fabric, "h2")
    for target in ["h3", "h3:1", "h3/weft0", "h3/weft0:1"]:
        fabric.wait("active", target)
        assert fabric.host("h3")["ports"][0]["state"] == "active"


def test_wait_for_a_fault(ib):
    assert "no fault has been given" in gives_up(ib, "fired")
    ib.fault("link-down h3 after=4msgs")
    assert "'link-down h3 after=4msgs' has not fired" in gives_up(ib, "fired")
    ib.start_pair("ibv_rc_pingpong", "-e", hosts=("h3", "h4"))
    ib.wait("fired")
    assert ib.host("h3")["ports"][0]["state"] == "down"
    ib.fault("qp-error h1 after=1ms")
    assert "failed: h1 has no QP" in ib.weft("wait", "--timeout", "9min", "fired", status=1).errors
    ib.fault("power-off h1 after=20ms")
    ib.wait("fired")
    assert ib.host("h1")["state"] == "off"


def test_mistakes_in_wait_are_named(ib):
    for arguments, status, words in [
        ("", 2, "give one condition"),
        ("listening h1", 2, "give one condition"),
        ("fired h1", 2, "give one condition"),
        ("listening h1:http", 2, "a port is a number"),
        ("listening h1:65536", 2, "a port is a number"),
        ("--timeout 5 fired", 2, "give a time with its unit"),
        ("--timeout -1s fired", 2, "it must be from"),
        ("listening h9:1", 1, "no host 'h9'; its hosts are h1 to h4"),
        ("active h1:2", 1, "h1 has no such port"),
        ("active h1/mlx5_0", 1, "no device 'mlx5_0'; it has weft0"),
    ]:
        assert words in ib.weft("wait", *arguments.split(), status=status).errors

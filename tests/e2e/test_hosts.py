"""Which processes share a host's fate."""

import fcntl
import os
import signal
from pathlib import Path

import pytest

from harness import wait_until
from harness.interpreter import COMMAND, Interpreter
from harness.process import is_stopped, process_state

# Each line starts a process that only waits, and prints its pid.
FAMILY = """
sleep 600 & echo $!
(setsid env -i sh -c 'exec 3>&- 4>&-; echo $$; exec sleep 600' &)
(setsid ./static &)
bash -c 'ulimit -S -x unlimited; sh -c "echo \\$\\$; exec sleep 600"; :' &
weft run -- sh -c 'echo $$; exec sleep 600' &
echo $$
read line
"""
STATIC = """
#include <stdio.h>
#include <unistd.h>
int main(void) { closefrom(3); dprintf(1, "%d\\n", getpid()); sleep(600); }
"""
FORKING_CALLER = """
import os, signal, subprocess
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
fault = subprocess.Popen(["weft", "fault", "crash", "h2"])
children = []
while fault.poll() is None:
    children.append(os.fork() or signal.pause())
    if len(children) > 2:
        os.kill(children.pop(0), signal.SIGKILL)
for child in children:
    os.kill(child, signal.SIGKILL)
"""
WAITER = ["sh", "-c", "echo $$; exec sleep 600"]


@pytest.fixture
def strays():
    """Takes the pids of processes that leave their group, so that a failed test leaves none."""
    pidfds = []

    def note(pid):
        pidfds.append(os.pidfd_open(pid))
        return pid
    yield note
    for pidfd in pidfds:
        try:
            signal.pidfd_send_signal(pidfd, signal.SIGKILL)
        except ProcessLookupError:
            pass
        os.close(pidfd)


def printed_pids(process, count):
    return [int(pid) for pid in process.wait_for(rf"\A(\d+\n){{{count}}}")[0].split()]


def fates(*pids):
    return ["stopped" if is_stopped(pid) else "runs" if process_state(pid) else "dead"
            for pid in pids]


def start_operator(fabric, *command):
    return fabric.sandbox.start("weft", "run", "--fabric", fabric.name, "--", *command)


def warden_of(fabric):
    return int(Path(f"/proc/{fabric.pid}/task/{fabric.pid}/children").read_text())


@pytest.mark.parametrize("network", ["shared", "own"])
def test_every_process_of_a_host_shares_its_fate(sandbox, strays, network):
    ib = sandbox.fabric("--net", network)
    sandbox.run("cc", "-static", "-o", "static", sandbox.write("static.c", STATIC))
    family = [strays(pid) for pid in printed_pids(ib.start("h2", "sh", "-c", FAMILY), 6)]
    bystander = ib.start("h3", *WAITER).pid
    for fault, fate in [("link-down", "runs"), ("crash", "stopped"), ("resume", "runs"),
                        ("power-off", "dead")]:
        assert ib.fault(f"{fault} h2").errors == ""
        assert fates(*family, bystander) == [fate] * 6 + ["runs"], fault


def test_killing_one_process_leaves_the_others(ib):
    victim, other = Interpreter.on(ib, "h2"), Interpreter.on(ib, "h2")
    victim.do("open_device()")
    victim.process.kill()
    ib.wait_for_event(cause="gone")
    assert other("gethostname()") == "h2"
    assert ib.run("h2", "hostname").output == "h2\n"


@pytest.mark.parametrize("faults", [["reboot"], ["crash", "power-off"], ["crash", "reboot"]],
                         ids=" then ".join)
def test_a_server_whose_run_has_ended_dies_with_its_host(ib, strays, faults):
    pid = strays(int(ib.run("h2", "sh", "-c", "setsid sleep 600 & echo $!").output))
    for fault in faults:
        ib.fault(f"{fault} h2")
    assert fates(pid) == ["dead"]


def test_a_host_ends_at_the_next_run_that_names_one(ib):
    caller = ib.start("h2", "sh", "-c", 'weft run --host h3 -- "$@" & wait', "-", *WAITER)
    pid, = printed_pids(caller, 1)
    for fault in ["crash h2", "power-off h2"]:
        ib.fault(fault)
        assert fates(pid) == ["runs"]
    caller.finish(-signal.SIGKILL)
    ib.fault("power-off h3")
    assert fates(pid) == ["dead"]


def test_a_process_under_weft_off_is_on_no_host(ib):
    caller = ib.start("h2", "sh", "-c", """WEFT_OFF=1 sh -c 'env -i "$@"; :' - "$@" & wait""",
                      "-", *WAITER)
    pid, = printed_pids(caller, 1)
    ib.fault("power-off h2")
    assert fates(pid) == ["runs"]


def test_another_fabrics_host_of_the_same_name_is_left_alone(sandbox, ib):
    pid = sandbox.fabric().start("h2", *WAITER).pid
    ib.fault("power-off h2")
    assert fates(pid) == ["runs"]


def is_locked(path):
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def test_no_fork_escapes(sandbox, ib):
    count = sandbox.directory / "count"
    ib.start("h2", "fork_storm", count).wait_for("ready")
    for _ in range(10):
        ib.fault("crash h2")
        before = count.read_bytes()
        ib.run("h1", "true")
        assert count.read_bytes() == before
        ib.fault("resume h2")
        wait_until(lambda: count.read_bytes() != before, "it to go on")
    ib.fault("power-off h2")
    assert not is_locked(count)


def start_saver(fabric):
    """A server that saves its state on TERM."""
    server = Interpreter.on(fabric, "h2")
    server.do("signal.signal(signal.SIGTERM, lambda *_: print('saved', file=sys.stderr))")
    return server


@pytest.mark.parametrize("device", [False, True], ids=["plain", "with a device"])
def test_no_signal_wakes_a_crashed_host(ib, device):
    server = start_saver(ib)
    if device:
        server.do("open_device()")
    ib.fault("crash h2")
    server.process.signal(signal.SIGTERM)
    server.process.signal(signal.SIGCONT)
    ib.run("h1", "true")
    assert fates(server.pid) == ["stopped"] and server.process.errors == ""
    ib.fault("resume h2")
    server.process.wait_for("saved")


def test_ending_a_run_on_a_crashed_host_runs_no_handler(ib):
    server = start_saver(ib)
    ib.fault("crash h2")
    os.kill(server.process.popen.pid, signal.SIGTERM)
    assert server.process.finish(-signal.SIGKILL).errors == ""


def test_nothing_starts_on_a_host_that_is_off(ib):
    ib.fault("power-off h2")
    refused = ib.run("h2", "echo", "ran", status=125)
    assert refused.output == "" and "`weft fault power-on h2`" in refused.errors
    ib.fault("power-on h2")
    assert ib.run("h2", "echo", "ran").output == "ran\n"
    assert ib.run("h2", "echo", "ran", weft=["--fault", "power-off h2"], status=125).output == ""


def test_programs_start_on_a_host_whose_link_is_down(ib):
    ib.fault("link-down h2")
    assert ib.run("h2", "hostname").output == "h2\n"


def test_a_run_waits_for_a_crashed_host(ib):
    ib.fault("crash h2")
    run = ib.start("h2", "echo", "ran")
    run.wait_for("h2 has crashed; waiting")
    ib.run("h1", "true")
    assert run.output == ""
    ib.fault("resume h2")
    assert run.finish().output == "ran\n"


def test_a_run_stops_waiting_when_the_fabric_ends(ib):
    ib.fault("crash h2")
    run = ib.start("h2", "echo", "ran")
    run.wait_for("waiting")
    ib.kill_daemon()
    assert "has ended" in run.finish(125).errors and run.output == ""


def test_only_the_operators_processes_with_a_device_share_the_first_hosts_fate(ib, strays):
    plain = Interpreter(start_operator(ib, "weft", "run", "--", *COMMAND))
    user = Interpreter(start_operator(ib, *COMMAND))
    older = user("subprocess.Popen(['sleep', '600']).pid")
    user.do("open_device()")
    orphan = strays(user("int(subprocess.getoutput('setsid sleep 600 >&- 2>&- & echo $!'))"))
    for fault, fate in [("crash", "stopped"), ("power-off", "dead")]:
        ib.fault(f"{fault} h1")
        assert fates(plain.pid, user.pid, older, orphan) == ["runs", fate, fate, fate]
        assert start_operator(ib, "hostname").finish().output == "h1\n"


@pytest.mark.parametrize("fault, fate, cure", [("crash", "stopped", "resume"),
                                               ("power-off", "dead", "power-on")])
def test_a_fault_spares_its_command_and_the_ancestors_of_that(ib, fault, fate, cure):
    script = Interpreter.on(ib, "h2", "sh", "-c", '"$@"; echo >&2 done', "-")
    script.do("open_device()")
    sibling = script("subprocess.Popen(['sleep', '600']).pid")
    assert script(f"os.system('weft fault {fault} h2 && true')") == 0
    assert fates(script.pid, sibling) == ["runs", fate]
    assert script(f"os.system('weft fault {cure} h2')") == 0
    assert script.process.finish().errors == "done\n"


def test_a_later_fault_spares_those_who_gave_it_but_not_its_runs_program(ib):
    script = ib.start("h2", "sh", "-c", "weft run --fault 'power-off h2 after=1msgs' -- sh -c "
                      "'echo ready; exec sleep 600'; echo status $?")
    script.wait_for("ready")
    ib.start_pair("ibv_rc_pingpong")
    assert script.finish().output == "ready\nstatus 137\n"


@pytest.mark.parametrize("victim", ["daemon", "warden"])
def test_no_process_stays_stopped_when_a_part_of_weft_is_killed(ib, victim):
    crashed, running = ib.start("h2", *WAITER), ib.start("h3", *WAITER)
    pids = crashed.pid, running.pid
    ib.fault("crash h2")
    warden = warden_of(ib)
    if victim == "daemon":
        ib.kill_daemon()
    else:
        os.kill(warden, signal.SIGKILL)
    crashed.finish(-signal.SIGKILL)
    wait_until(lambda: fates(warden, *pids) == ["dead", "dead", "runs"], "the warden to end")
    if victim == "warden":
        ib.wait_for_event(cause="warden-lost")
        ib.fault("power-off h3")
        running.finish(-signal.SIGKILL)


def test_crashed_hosts_are_taken_over_from_a_warden_that_dies_at_work(sandbox):
    """Processes outlive their warden only where it could not trace them."""
    sandbox.run("without_tracing", "weft", "up", "--fabric", "f1")
    fabric = sandbox.fabric()
    pids = [fabric.start(host, *WAITER).pid for host in ["h2", "h3"]]
    fabric.fault("crash h2")
    warden = warden_of(fabric)
    os.kill(warden, signal.SIGSTOP)
    fault = sandbox.start("weft", "fault", "--fabric", fabric.name, "crash", "h3")
    wait_until(lambda: fabric.host("h3")["state"] == "crashed", "the order")
    os.kill(warden, signal.SIGKILL)
    fault.finish()
    assert fates(*pids) == ["stopped", "stopped"]
    fabric.fault("resume h2")
    assert fates(*pids) == ["runs", "stopped"]


def test_a_fault_returns_though_its_spared_caller_keeps_forking(ib):
    bystander = ib.start("h2", *WAITER).pid
    ib.run("h2", "python3", "-c", FORKING_CALLER)
    assert fates(bystander) == ["stopped"]


def test_down_leaves_nothing_of_a_crashed_host(ib):
    pid = ib.start("h2", *WAITER).pid
    ib.fault("crash h2")
    warden = warden_of(ib)
    ib.down()
    assert fates(pid, warden) == ["dead", "dead"]


def test_processes_are_stopped_and_killed_where_tracing_is_refused(sandbox):
    sandbox.run("without_tracing", "weft", "up", "--fabric", "f1")
    fabric = sandbox.fabric()
    server = start_saver(fabric)
    other = fabric.start("h2", *WAITER).pid
    for fault, fate in [("crash", "stopped"), ("resume", "runs"), ("crash", "stopped")]:
        fabric.fault(f"{fault} h2")
        assert fates(server.pid, other) == [fate] * 2
    os.kill(server.process.popen.pid, signal.SIGTERM)
    assert server.process.finish(-signal.SIGKILL).errors == ""
    fabric.kill_daemon()
    wait_until(lambda: fates(other) == ["dead"], "it to die")


def test_each_process_gives_the_warden_leave_to_trace_it(sandbox, ib):
    """Only a kernel with Yama needs that."""
    ib.run("h2", "strace", "-f", "-o", "calls", "-e", "trace=prctl", "sh", "-c", "(:); :")
    calls = (sandbox.directory / "calls").read_text().splitlines()
    assert len({call.split()[0] for call in calls if f"PR_SET_PTRACER, {ib.pid}" in call}) == 2


def test_a_hard_limit_on_file_locks_is_an_error_that_names_the_remedy(sandbox):
    refused = sandbox.run("bash", "-c", "ulimit -x 100; weft run -- echo ran", status=125)
    assert refused.output == "" and "ulimit -Hx" in refused.errors

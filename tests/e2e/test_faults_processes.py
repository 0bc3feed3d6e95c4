"""Stopping and killing a host's programs: from another PID namespace, and when the daemon dies."""

import os
import signal
from pathlib import Path

import pytest

from harness import wait_until
from harness.interpreter import COMMAND, Interpreter
from harness.probe import DEVICE_FATAL, Probe, probe_pair
from harness.process import is_stopped, process_state

CONTAINER = ["bwrap", "--dev-bind", "/", "/", "--proc", "/proc", "--unshare-pid",
             "--die-with-parent"]


def find_process(sandbox, pattern):
    return int(sandbox.run("pgrep", "-f", pattern).output)


@pytest.fixture
def contained(sandbox):
    """A fabric whose daemon has a PID namespace of its own, and so sees no program."""
    sandbox.start(*CONTAINER, "sh", "-c", "weft up --fabric f1 && echo up && cat").wait_for("^up")
    fabric = sandbox.fabric()
    fabric.pid = find_process(sandbox, f"^weftd {sandbox.runtime}/")
    return fabric


@pytest.fixture(params=["ib", "contained"])
def anywhere(request, sandbox):
    return request.getfixturevalue(request.param)


def wait_stopped(pid):
    wait_until(lambda: is_stopped(pid), "it to stop")


def descendants(pid):
    for child in map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()):
        yield from [child, *descendants(child)]


def start_as_init(fabric, **options):
    """Returns the run and the program's pid, as seen from here."""
    name = f"{fabric.sandbox.directory}/init"
    Path(name).symlink_to(fabric.sandbox.build / "tests/programs/fault_probe")
    run = fabric.start("h2", *CONTAINER, "--as-pid-1", name, **options)
    run.wait_for("\n")
    return run, find_process(fabric.sandbox, f"^{name}")


@pytest.mark.parametrize("death", ["power-off", "reboot"])
def test_faults_reach_programs_that_the_daemon_cannot_see(contained, death):
    near, far = probe_pair(contained)
    assert contained.host("h2")["processes"][0]["pid"] == 0
    for number in [1, 2]:
        contained.fault("crash h2")
        wait_stopped(far.process.pid)
        assert near.do("write") == [number]
        contained.fault("resume h2")
        assert far.word() == [number]
    contained.fault(f"{death} h2")
    far.process.finish(-signal.SIGKILL)
    assert near.word() == [0]


@pytest.mark.parametrize("wrapper", [[], CONTAINER], ids=["beside", "below"])
def test_faults_reach_every_process_and_socket_of_a_run_in_another_namespace(anywhere, wrapper):
    server = Interpreter(anywhere.sandbox.start(*wrapper, "weft", "run", "--fabric", anywhere.name,
                                                "--host", "h2", "--", *COMMAND))
    client = Interpreter.on(anywhere, "h1")
    address = server("listener = listen('h2'); listener.getsockname()")
    client.do(f"connection = create_connection({address})")
    server.do("connection = listener.accept()[0]")
    assert anywhere.fault("crash h2").errors == ""
    client.do("connection.send(b'a')")
    client.wait_until("tcp_info(connection)['retries']")
    anywhere.fault("resume h2")
    assert server("connection.recv(1)") == b"a"
    assert anywhere.fault("power-off h2").errors == ""
    assert server.process.finish(None).status in (-signal.SIGKILL, 128 + signal.SIGKILL)
    assert client("news(connection)") is None


def test_a_warden_that_ends_with_its_container_at_a_power_off_is_no_news(contained):
    server = Interpreter(contained.sandbox.start(*CONTAINER, "weft", "run", "--fabric",
                                                 contained.name, "--host", "h2", "--", *COMMAND))
    server.do("pass")
    for pid in descendants(server.process.popen.pid):
        if Path(f"/proc/{pid}/comm").read_text() == "weft-warden\n":
            os.kill(pid, signal.SIGSTOP)
            wait_stopped(pid)
    fault = contained.sandbox.start("weft", "fault", "--fabric", contained.name, "power-off", "h2")
    wait_until(lambda: contained.host("h2")["state"] == "off", "the order to be given")
    assert fault.status is None
    server.process.popen.kill()
    assert fault.finish().errors == ""


def test_a_fault_from_a_container_spares_its_ancestors_outside(anywhere):
    script = anywhere.run("h2", "sh", "-c", '"$@" weft fault power-off h2; echo status $?', "-",
                          *CONTAINER)
    assert script.output == "status 0\n"


def test_the_daemons_death_ends_the_programs_of_crashed_hosts_only(anywhere):
    resumed, crashed = Probe(anywhere, "h1"), Probe(anywhere, "h2")
    for fault in ["crash h1", "resume h1", "crash h2"]:
        anywhere.fault(fault)
    wait_stopped(crashed.process.pid)
    anywhere.kill_daemon()
    crashed.process.finish(-signal.SIGKILL)
    assert resumed.events(1) == [DEVICE_FATAL]


def test_a_program_whose_weft_run_has_ended_is_reached_too(anywhere):
    run = anywhere.run("h2", "sh", "-c", "rping -s & echo $!")
    pid = int(run.output)
    wait_until(lambda: anywhere.host("h2")["connections"], "it to listen")
    anywhere.fault("crash h2")
    wait_stopped(pid)
    anywhere.kill_daemon()
    wait_until(lambda: not process_state(pid), "it to die")


def test_a_crashed_process_1_dies_with_the_daemon(ib):
    _, pid = start_as_init(ib)
    ib.fault("crash h2")
    wait_stopped(pid)
    ib.kill_daemon()
    wait_until(lambda: not process_state(pid), "it to die")


def test_a_fault_that_cannot_reach_a_program_fails(contained):
    run, _ = start_as_init(contained)
    for fault in ["crash h2", "power-off h2", "reboot h2"]:
        assert "process 1 of a PID namespace" in contained.fault(fault, status=1).errors
    contained.fault("crash h2 after=1ms")
    assert "process 1" in contained.wait_for_event(cause="cannot-strike")["text"]
    assert contained.host("h2")["state"] == "running"
    run.finish()

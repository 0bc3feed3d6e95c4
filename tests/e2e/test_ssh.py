"""The `ssh` that `weft run` puts on PATH. The machine's own is never run: a mock hides it."""

import shlex

import pytest

from harness import wait_until
from harness.process import process_state

MOCK = '#!/bin/sh\nprintf mock; printf " [%s]" "$@"; exit 9\n'


@pytest.fixture(autouse=True)
def mock_ssh(sandbox):
    sandbox.write("ssh", MOCK).chmod(0o755)
    sandbox.environment["PATH"] = f"{sandbox.directory}:{sandbox.environment['PATH']}"


@pytest.mark.parametrize("arguments", [
    "h2", "H2", "127.1.0.2", "me@h2", "ssh://me@h2:2222", "-x -- h2",
    "-xT -p 22 -l me -o BatchMode=yes -oStrictHostKeyChecking=no -i /no/key -F none h2",
    "h2 -n -o 'ConnectTimeout 5' --",
])
def test_it_reaches_a_host(ib, arguments):
    assert ib.run("h1", "ssh", *shlex.split(arguments), "uname", "-n").output == "h2\n"


def test_on_their_own_network(sandbox):
    fabric = sandbox.fabric("--net", "own")
    script = "ip -o -4 address; ssh h4 hostname"
    output = fabric.run("198.18.0.2", "ssh", "198.18.0.3", script).output
    assert " 198.18.0.3/" in output and output.endswith("\nh4\n")


def test_the_command_is_a_shells_and_starts_at_home(sandbox, ib):
    session = ib.start("h1", "sh", "-c", """cd /; ssh h2 'pwd; cat;' echo '$0' '>&2;' exit 7""",
                       env={"SHELL": "/bin/bash"})
    session.send("typed")
    session.finish(7)
    assert (session.output, session.errors) == (f"{sandbox.directory}\ntyped\n", "/bin/bash\n")
    ib.run("h1", "ssh", "h2", "kill -9 $$", status=255)


def test_input(ib):
    script = """echo 'hostname; ssh h3 hostname' | ssh h2
                echo kept | { ssh -n h2 cat; echo rest: $(cat); }"""
    assert ib.run("h1", "sh", "-c", script).output == "h2\nh3\nrest: kept\n"


def test_in_the_background(sandbox, ib):
    script = "mkfifo pipe; ssh -f h2 'hostname >pipe'; cat pipe"
    assert ib.run("h1", "sh", "-c", script).output == "h2\n"


@pytest.mark.parametrize("arguments", ["elsewhere.invalid h2", "-l h2 -p 22 me@h9 'a b'",
                                       "localhost true", "127.1.0.5", "-V", "-G h2", "-Z h2", ""])
def test_other_destinations_are_the_real_ones(ib, arguments):
    words = shlex.split(arguments)
    result = ib.run("h1", "weft", "run", "--", "ssh", *words, status=9)
    assert result.output == "mock" + "".join(f" [{word}]" for word in words or [""])


def test_weft_off_reaches_the_real_one(ib):
    assert ib.run("h1", "env", "WEFT_OFF=1", "ssh", "h2", status=9).output == "mock [h2]"


def test_mistakes_are_named(sandbox, ib):
    alone = {"PATH": sandbox.build / "bin"}
    errors = ib.run("h1", "ssh", "h9", "true", env=alone, status=255).errors
    assert "no host 'h9'; its hosts are h1 to h4" in errors and "no other ssh on PATH" in errors
    assert "-L is refused" in ib.run("h1", "ssh", "-L", "1:h3:1", "h2", status=255).errors


def test_run_takes_a_hosts_address(ib):
    assert ib.run("127.1.0.3", "sh", "-c", "echo $WEFT_HOST; hostname").output == "h3\nh3\n"
    for host in ["h9", "127.1.0.5", "127.0.0.1"]:
        assert (f"no host '{host}'; its hosts are h1 to h4, at 127.1.0.1 to 127.1.0.4"
                in ib.run(host, "true", status=125).errors)


def test_a_session_waits_for_a_host_that_is_down(ib):
    ib.fault("power-off h2")
    ib.fault("crash h3")
    hasty = [ib.start("h1", "ssh", "-o", "ConnectTimeout=1", host, "true") for host in ["h2", "h3"]]
    patient = [ib.start("h1", "ssh", host, "hostname") for host in ["h2", "h3"]]
    assert all("Connection timed out" in session.finish(255).errors for session in hasty)
    assert [(session.status, session.output) for session in patient] == [(None, "")] * 2
    ib.fault("power-on h2")
    ib.fault("resume h3")
    assert [session.finish().output for session in patient] == ["h2\n", "h3\n"]


def start_session(fabric, host, *options):
    """Returns it, and the process id of its command."""
    session = fabric.start("h1", "ssh", *options, host, "echo $$; cat")
    return session, session.wait_for(r"^(\d+)$")[1]


def test_a_dead_host_is_silent_until_it_is_back(sandbox, net):
    fabric = sandbox.fabric("--net", net)
    impatient = ["-o", "ServerAliveInterval=1", "-o", "ServerAliveCountMax=1"]
    off, crashed = [start_session(fabric, host)[0] for host in ["h2", "h3"]]
    hasty = [start_session(fabric, host, *impatient)[0] for host in ["h2", "h3"]]
    fabric.fault("power-off h2")
    fabric.fault("crash h3")
    assert all("server not responding" in session.finish(255).errors for session in hasty)
    assert [(session.status, session.errors) for session in [off, crashed]] == [(None, "")] * 2
    fabric.fault("power-on h2")
    fabric.fault("resume h3")
    assert "Connection reset" in off.finish(255).errors
    crashed.finish()


def test_the_command_outlives_the_callers_host(ib):
    session, _ = start_session(ib, "h2")
    ib.fault("power-off h1")
    wait_until(lambda: session.status is not None, "ssh to die")
    session.send("still here")
    wait_until(lambda: "still here" in session.output, "the command's answer")


def test_a_silent_session_ends_with_its_caller(ib):
    script = ib.start("h1", "sh", "-c", "ssh h2 'echo up; exec sleep 600' & echo $!; read _; true")
    pid = script.wait_for(r"^(\d+)$")[1]
    script.wait_for("up")
    ib.fault("power-off h2")
    script.finish()
    wait_until(lambda: not process_state(pid), "ssh to end")

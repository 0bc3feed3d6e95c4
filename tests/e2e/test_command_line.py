"""`weft run` as a parent, and what the command line refuses."""

import os
import re
import signal

import pytest

from harness import wait_until
from harness.process import process_state

RUN = ("weft", "run", "--private", "--")


@pytest.mark.parametrize("command, status, words", [
    (["sh", "-c", "exit 37"], 37, ""),
    (["sh", "-c", "kill -USR1 $$"], -signal.SIGUSR1, ""),
    (["no-such-program"], 127, "weft: no-such-program: command not found\n"),
    (["/etc/passwd"], 126, "weft: /etc/passwd: Permission denied\n"),
])
def test_exit_status(sandbox, command, status, words):
    assert sandbox.run(*RUN, *command, status=status).errors == words


def test_input_output_and_arguments_are_the_programs(sandbox):
    run = sandbox.start("weft", "run", "sh", "-c", 'cat; printf "[%s]" "$@" >&2', "sh",
                        "--host", "a b", "")
    run.send("hello")
    assert (run.finish().output, run.errors) == ("hello\n", "[--host][a b][]")


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "USR2"])
@pytest.mark.parametrize("stopped", [False, True], ids=["running", "stopped"])
def test_signals_are_passed_on(sandbox, name, stopped):
    run = sandbox.start(*RUN, "python3", "-c", f"""
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIG{name}])
print("ready", flush=True)
sys.exit(signal.sigwait([signal.SIG{name}]) + 40)
""")
    run.wait_for("ready")
    if stopped:
        run.stop()
    os.kill(run.popen.pid, signal.Signals[f"SIG{name}"])
    if stopped and name == "USR2":
        os.kill(run.popen.pid, signal.SIGCONT)
    run.finish(signal.Signals[f"SIG{name}"] + 40)


def test_job_control_and_one_interrupt_from_a_terminal(sandbox):
    sandbox.write("count.py", """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("ready", flush=True)
while not (info := signal.sigtimedwait([signal.SIGINT], 60)).si_signo:
    pass
print("interrupts:", 1 + bool(signal.sigtimedwait([signal.SIGINT], 0.2)))
""")
    shell = sandbox.start("script", "-qfc", "bash --norc -i", "/dev/null")
    shell.send("weft run --private -- python3 count.py")
    shell.wait_for("ready")
    shell.send("\x1a")
    shell.wait_for("Stopped")
    shell.send("echo $((6 * 7)) $(jobs -p); fg")
    job = shell.wait_for(r"42 (\d+)")[1]
    wait_until(lambda: process_state(job) == "S", "the job to go on")
    shell.send("\x03")
    assert shell.wait_for(r"interrupts: (\d)")[1] == "1"


def test_runs_nest(sandbox):
    sandbox.write("show", "echo $WEFT_FABRIC $WEFT_HOST $LD_PRELOAD")
    script = "sh show; weft run --host H3 -- weft run -- sh show; weft run --private -- sh show"
    result = sandbox.run(sandbox.build / "bin/weft", "run", "--private", "--host", "h2", "--",
                         "sh", "-c", script, env={"PATH": "/usr/bin:/bin"})
    outer, inner, apart = [line.split() for line in result.output.splitlines()]
    assert [outer[1], inner[1], apart[1]] == ["h2", "h3", "h1"]
    assert outer[0] == inner[0] != apart[0]
    assert outer[2:] == inner[2:] == apart[2:]


def test_the_users_own_preload_and_sanitizer_options_are_kept(sandbox):
    own = {"LD_PRELOAD": sandbox.environment.get("LD_PRELOAD", "") + ":libm.so.6",
           "ASAN_OPTIONS": "detect_leaks=0"}
    result = sandbox.run(*RUN, "printenv", *own, env=own)
    preload, options = result.output.split()
    assert "libm.so.6" in preload.split(":") and options.endswith(":detect_leaks=0")


@pytest.mark.parametrize("arguments, status, words", [
    ("run --priv -- true", 125, "did you mean '--private'"),
    ("run --hos=h2 -- true", 125, "unknown option '--hos=h2'"),
    ("run --host", 125, "--host needs a value"),
    ("run --private=yes true", 125, "--private takes no value"),
    ("run --private", 125, "give the program to run"),
    ("run --private --fabric a true", 125, "either --fabric or --private"),
    ("run --hosts 2 --topology t true", 125, "either --hosts or --topology"),
    ("run --hosts 2 --hosts 3 true", 125, "given twice"),
    ("run --hosts 0 true", 125, "a number from 1 to 4096"),
    ("run --hosts 2x true", 125, "a number from 1 to 4096"),
    ("run --seed -1 true", 125, "a number from 0 to"),
    ("run --link iwarp true", 125, "give ib or roce"),
    ("run --topology absent true", 125, "absent: No such file"),
    ("run --topology /dev/zero true", 125, "at most 16 MiB"),
    ("up --fabric ../up", 2, "a name must start with a letter or digit"),
    ("status -j", 2, "unknown option '-j'"),
    ("status now", 2, "'now' was not expected"),
    ("status --fabric absent", 1, "fabric absent is not running"),
    ("events", 1, "fabric default is not running"),
    ("ib_send_lat", 2, "weft run -- ib_send_lat"),
])
def test_mistakes_are_named(sandbox, arguments, status, words):
    result = sandbox.run("weft", *arguments.split(), status=status)
    assert words in result.errors and not result.output
    assert list(sandbox.runtime.iterdir()) == []


def test_every_command_has_help_with_examples(sandbox):
    overview = sandbox.run("weft", "--help").output
    commands = re.findall(r"^  ([a-z]+)  ", overview, re.M)
    assert {"run", "up", "down", "status", "events"} <= set(commands)
    for command in commands:
        text = sandbox.run("weft", command, "--help").output
        assert text.startswith(f"Usage: weft {command}") and "Examples:" in text
        assert max(map(len, text.splitlines())) <= 100, text
    assert re.fullmatch(r"weft \d+\.\d+\.\d+\+\w+\n", sandbox.run("weft", "--version").output)


def test_a_process_name_stays_text(sandbox, ib):
    program = ib.start("h1", "python3", "-c", r"""
import os
open("/proc/self/comm", "wb").write(b'a\x1b[2J"\t\xffz')
try:
    os.open("/dev/infiniband/none", os.O_RDONLY)
except FileNotFoundError:
    input("ready\n")
""")
    program.wait_for("ready")
    assert ib.host("h1")["processes"][0]["command"] == 'a\x1b[2J"\t\ufffdz'
    for command in ["status", "events"]:
        text = ib.weft(command).output
        assert "\x1b" not in text and 'a\\x1b[2J"\\x09' in text

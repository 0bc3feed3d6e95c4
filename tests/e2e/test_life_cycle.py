"""How fabrics start, are shared and end."""

import json
import os
import re
import shutil
import signal
import time
from pathlib import Path

import pytest

from harness import wait_until
from harness.process import process_state

WAIT = ["sh", "-c", "echo ready $WEFT_FABRIC; read line; exit 0"]


def start_waiting(sandbox, *options, **more):
    process = sandbox.start("weft", "run", *options, "--", *WAIT, **more)
    return process, process.wait_for(r"^ready (.+)\n")[1]


def status(sandbox, *options):
    return json.loads(sandbox.run("weft", "status", "--json", *options).output)


def leftovers(sandbox):
    return sorted(path.name for path in sandbox.runtime.iterdir())


@pytest.mark.parametrize("options", [[], ["--private"], ["--link", "roce"]], ids=str)
def test_run_is_silent_and_leaves_nothing(sandbox, options):
    result = sandbox.run("weft", "run", *options, "--",
                         "cat", "/sys/class/infiniband/weft0/node_type")
    assert (result.output, result.errors) == ("1: CA\n", "")
    assert leftovers(sandbox) == []


@pytest.mark.parametrize("options, script", [
    ("--private", "weft fault crash h2"),
    ("--private", "weft run --host h2 -- sh -c 'sleep 600 &'; weft fault crash h2"),
    ("--fault 'crash h2'", "true"),
])
def test_a_fabric_with_a_crashed_host_has_gone_when_its_run_returns(sandbox, options, script):
    """The shell looks at once."""
    listing = sandbox.run("sh", "-c", f'weft run {options} -- sh -c "$0"; echo "$1"/*', script,
                          sandbox.runtime).output
    assert listing == f"{sandbox.runtime}/*\n"


def test_two_terminals_share_a_fabric_that_ends_with_the_last(sandbox):
    first, name = start_waiting(sandbox)
    second, _ = start_waiting(sandbox, "--host", "h2")
    daemon = status(sandbox)["pid"]
    assert name == "default"
    first.finish()
    assert status(sandbox)["pid"] == daemon
    second.finish()
    assert leftovers(sandbox) == []
    wait_until(lambda: not process_state(daemon), "the daemon to end")


def test_many_starts_at_once_give_one_daemon(sandbox):
    script = "weft status --json | grep -m1 '\"pid\"'; read line; exit 0"
    runs = [sandbox.start("weft", "run", "--", "sh", "-c", script) for _ in range(12)]
    assert len({run.wait_for(r'"pid": (\d+)')[1] for run in runs}) == 1
    for run in runs:
        run.finish()
    assert leftovers(sandbox) == []


def test_starts_race_with_ends(sandbox):
    loop = "for i in $(seq 25); do weft run -- getent hosts h2 || exit; done"
    for run in [sandbox.start("sh", "-c", loop) for _ in range(3)]:
        assert run.finish().output.count("127.1.0.2") == 25
    wait_until(lambda: not leftovers(sandbox), "the fabric to go")


def test_private_fabrics_are_apart_and_listed(sandbox):
    names = [start_waiting(sandbox, "--private")[1] for _ in range(2)]
    assert names[0] != names[1]
    assert sandbox.running_fabrics() == sorted(names)
    assert all(name in sandbox.run("weft", "status").output for name in names)
    assert status(sandbox, "--fabric", names[0])["lifetime"] == "private"


def test_up_keeps_a_fabric_until_down(sandbox):
    sandbox.run("weft", "up", "--hosts", "7")
    sandbox.run("weft", "run", "--host", "h7", "--", "true")
    assert [host["name"] for host in status(sandbox)["hosts"]] == [f"h{n}" for n in range(1, 8)]
    assert re.search(r"^h7 +127.1.0.7 +running +1 +active +\d+ +s1:7$",
                     sandbox.run("weft", "status").output, re.M)
    sandbox.run("weft", "down")
    assert leftovers(sandbox) == []
    assert "was not running" in sandbox.run("weft", "down").errors


def test_up_keeps_a_fabric_that_was_started_on_demand(sandbox):
    run, _ = start_waiting(sandbox)
    sandbox.run("weft", "up")
    run.finish()
    assert status(sandbox)["lifetime"] == "kept"


def test_up_prints_the_name_of_a_private_fabric(sandbox):
    name = sandbox.run("weft", "up", "--private").output.strip()
    assert sandbox.running_fabrics() == [name]


def test_down_ends_a_stopped_daemon(sandbox, ib):
    os.kill(ib.pid, signal.SIGSTOP)
    ib.down()
    assert not ib.alive() and leftovers(sandbox) == []


def test_what_a_killed_daemon_left_is_cleared(sandbox):
    fabrics = [sandbox.fabric(), sandbox.fabric()]
    for fabric in fabrics:
        fabric.run("h1", "ls", "/sys/class/infiniband")
        fabric.kill_daemon()
    assert len(leftovers(sandbox)) == 2
    result = sandbox.run("weft", "run", "--fabric", fabrics[0].name, "--link", "roce", "--",
                         "cat", "/sys/class/infiniband/weft0/ports/1/link_layer")
    assert result.output == "Ethernet\n"
    assert leftovers(sandbox) == []


def test_a_kept_fabric_whose_directory_is_removed_ends(sandbox, ib):
    ib.expected_alive = False
    shutil.rmtree(ib.status()["directory"], ignore_errors=True)
    wait_until(lambda: not ib.alive(), "the daemon to end")


def test_only_fabrics_are_ever_cleared(sandbox):
    (sandbox.runtime / "default").mkdir()
    kept = sandbox.give(sandbox.runtime / "default") / "thesis"
    kept.write_text("mine")
    sandbox.run("weft", "run", "--", "true")
    sandbox.run("weft", "down")
    assert kept.read_text() == "mine"


@pytest.mark.parametrize("shed", [
    "os.closerange(3, 1024)",
    "os.environ.clear()",
], ids=["descriptors", "environment"])
def test_a_daemonized_program_keeps_the_fabric(sandbox, shed):
    os.mkfifo(sandbox.directory / "gate")
    sandbox.give(sandbox.directory / "gate")
    sandbox.run("weft", "run", "--private", "--", "python3", "-c", f"""
import os
done, tell = os.pipe()
if os.fork():
    os.close(tell)
    os.read(done, 1)
else:
    os.setsid()
    {shed}
    os.execv("/bin/cat", ["cat", "gate"])
""")
    assert len(sandbox.running_fabrics()) == 1
    (sandbox.directory / "gate").write_text("")
    wait_until(lambda: not leftovers(sandbox), "the fabric to go")


def test_killing_weft_run_kills_its_program_and_its_fabric(sandbox):
    run, _ = start_waiting(sandbox, "--private")
    program = run.pid
    os.kill(run.popen.pid, signal.SIGKILL)
    wait_until(lambda: not process_state(program) and not leftovers(sandbox), "both to go")


def test_the_daemon_sheds_what_its_starter_had(sandbox):
    cpu = min(os.sched_getaffinity(0))
    run = sandbox.start("sh", "-c", f"exec 7>marker; exec taskset -c {cpu} weft run --private -- "
                        "weft run --fabric inner -- sh -c 'echo ready; read line'")
    run.wait_for("ready")
    daemon = status(sandbox, "--fabric", "inner")["pid"]
    files = [os.readlink(fd) for fd in Path(f"/proc/{daemon}/fd").iterdir() if fd.exists()]
    assert not [name for name in files if name.endswith(("marker", ".out", ".err"))]
    assert os.getsid(daemon) != os.getsid(run.pid)
    assert os.sched_getaffinity(daemon) >= os.sched_getaffinity(0)
    assert b"LD_PRELOAD" not in Path(f"/proc/{daemon}/environ").read_bytes()


def test_an_idle_daemon_does_not_wake(sandbox, ib):
    def switches():
        return re.findall(r"ctxt_switches:\s*(\d+)", Path(f"/proc/{ib.pid}/status").read_text())

    def quiet():
        before = switches()
        time.sleep(1)
        return process_state(ib.pid) == "S" and switches() == before

    wait_until(quiet, "a second without a wake-up", timeout=15)


@pytest.mark.parametrize("options, words", [
    (["--link", "roce"], "with --link ib"),
    (["--hosts", "5"], "with --hosts 4"),
    (["--sm", "none"], "with --sm embedded"),
    (["--no-shortcut"], "without --no-shortcut"),
    (["--fast-timeouts"], "without --fast-timeouts"),
    (["--seed", "8"], "with --seed 7"),
    (["--capture", "x.pcap"], "without --capture"),
])
def test_options_that_contradict_the_fabric_are_refused(sandbox, options, words):
    fabric = sandbox.fabric("--seed", 7)
    result = fabric.run("h1", "touch", "ran", weft=options, status=125)
    assert words in result.errors and "weft down" in result.errors
    assert list(sandbox.directory.iterdir()) == []
    fabric.run("h1", "true", weft=["--hosts", 4, "--link", "IB", "--seed", "007"])


def test_an_unknown_host_is_refused_and_nothing_stays(sandbox):
    result = sandbox.run("weft", "run", "--host", "h9", "--", "true", status=125)
    assert "no host 'h9'; its hosts are h1 to h4" in result.errors
    assert leftovers(sandbox) == []


def test_a_runtime_directory_that_others_can_write_is_refused(sandbox):
    sandbox.runtime.chmod(0o777)
    assert "writable by nobody else" in sandbox.run("weft", "run", "--", "true", status=125).errors


def test_a_long_runtime_path_works(sandbox):
    runtime = sandbox.directory / ("long name " * 20)
    result = sandbox.run("weft", "run", "--", "ls", "/sys/class/infiniband",
                         env={"WEFT_RUNTIME_DIR": runtime})
    assert result.output == "weft0\n"
    assert list(runtime.iterdir()) == []


def test_the_default_directory_is_private_and_goes(sandbox):
    script = 'echo $WEFT_FABRIC_DIR; stat -c %a "$WEFT_FABRIC_DIR"'
    result = sandbox.run("weft", "run", "--private", "--", "sh", "-c", script,
                         env={"WEFT_RUNTIME_DIR": None})
    directory, mode = result.output.split()
    assert directory.startswith(f"/tmp/weft-{sandbox.runtime.stat().st_uid}/") and mode == "700"
    assert not os.path.exists(directory)


def test_events_are_followed_until_the_fabric_ends(sandbox, ib):
    follower = sandbox.start("weft", "events", "--fabric", ib.name, "--follow", "--json")
    follower.wait_for("has started")
    ib.run("h3", "sh", "-c", "exec 2>&-; true </dev/infiniband/none", status=None)
    follower.wait_for('"cause":"gone"')
    ib.down()
    entries = [json.loads(line) for line in follower.finish().output.splitlines()]
    assert [(e["cause"], e["host"]) for e in entries if e["kind"] == "process"] == [
        ("attached", "h3"), ("gone", "h3")]

"""weft explore."""

import json
import os
import re
import signal
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness import ROOT, SANITIZED
from harness.process import process_state, wait_until

SOURCE = (ROOT / "tests/programs/planted.c").read_text().split("\n")
# The place of each planted bug, with its outcome and the kinds of the faults that it needs.
PLANTED = {f"planted.c:{number}": (match[1], match[2].split())
           for number, line in enumerate(SOURCE, 1)
           if (match := re.search(r"/\* (crashed|hung): (.*) \*/$", line))}
# Runs that wait for the program's own timeout take no CPU.
JOBS = ["--jobs", 6]
# It opens the device and asks a few questions, and exits with 1 if a call fails.
ASK = "ibv_devinfo >/dev/null"


def pair(port, server, client):
    """The subshell is there to say so if a signal ends the server."""
    return ["sh", "-c", f"(weft run --host h1 -- {server}; exit $?) &"
                        f" weft wait listening h1:{port} && weft run --host h2 -- {client};"
                        " status=$?; wait $! && exit $status"]


def planted(variant):
    return pair(7471, f"planted {variant}", f"planted {variant} h1")


def start(sandbox, command, *options, **how):
    words = ["sh", "-c", command] if isinstance(command, str) else command
    return sandbox.start("weft", "explore", "--json", "report.json", *options, "--", *words, **how)


def explore(sandbox, command, *options, status=None, **how):
    """Returns the report, with the process as "process"."""
    process = start(sandbox, command, *options, **how).finish(status, timeout=1200)
    assert process.status in (0, 1), process
    report = json.loads((sandbox.directory / "report.json").read_text())
    assert process.status == bool(report["findings"])
    assert not left_behind(sandbox)
    return report | {"process": process}


def left_behind(sandbox):
    """The processes that have the sandbox's environment, and the directories of fabrics."""
    marker = f"WEFT_RUNTIME_DIR={sandbox.runtime}\0".encode()
    left = list(sandbox.runtime.iterdir())
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            left += [path] * (marker in path.read_bytes() and bool(process_state(path.parent.name)))
        except OSError:
            pass
    return left


def check_planted(report, places):
    found = {finding["place"]: finding for finding in report["findings"]}
    assert sorted(finding["place"] for finding in report["findings"]) == sorted(places)
    for place, finding in found.items():
        outcome, kinds = PLANTED[place]
        assert (finding["outcome"], finding["program"]) == (outcome, "planted")
        assert finding["reproduced"] == "3/3" and len(finding["faults"]) == len(kinds), finding
        assert any(frame.startswith("main at planted.c:") for frame in finding["stack"])
    assert report["untried"] == 0


def check_replay(sandbox, finding):
    if finding["outcome"] == "hung":
        replay = sandbox.run("timeout", "4", "sh", "-c", f"exec {finding['replay']}", status=124)
    else:
        replay = sandbox.start("sh", "-c", f"exec {finding['replay']}")
        # Outside `weft explore`, a sanitizer reports the signal and exits, so the shell sees none.
        replay.wait_for("Segmentation fault|Aborted|Sanitizer: SEGV")
        replay.signal(signal.SIGTERM)  # the other end may wait for ever
        replay.finish(None)
    assert "never fired" not in replay.errors


@pytest.fixture
def busy(sandbox):
    for _ in os.sched_getaffinity(0):
        sandbox.start("env", "-u", "WEFT_RUNTIME_DIR", "sh", "-c", "while :; do :; done")


@pytest.mark.exhaustive
@pytest.mark.timeout(1500)
def test_every_planted_bug_is_found_and_nothing_else(sandbox, busy):
    report = explore(sandbox, planted("buggy"), "--depth", 2, *JOBS)
    check_planted(report, PLANTED)
    assert len({kind for finding in report["findings"] for kind in finding["kinds"]}) >= 8
    for finding in report["findings"]:
        check_replay(sandbox, finding)


@pytest.mark.exhaustive
@pytest.mark.timeout(1500)
def test_the_mended_twin_gives_no_finding(sandbox, busy):
    report = explore(sandbox, planted("mended"), "--depth", 2, *JOBS, status=0)
    assert len(report["kinds"]) == 12 and report["untried"] == 0
    assert all(row["failed"] for row in report["kinds"].values())


def test_a_bug_that_needs_two_faults_is_found_at_depth_two(sandbox):
    """A server that waits for a client which has failed, as in many of these runs, is no hang."""
    report = explore(sandbox, planted("buggy"), "--only", "call", "--depth", 2, *JOBS)
    check_planted(report, [place for place, (_, kinds) in PLANTED.items() if "call" in kinds
                           or kinds == ["kill"]])
    double, = (finding for finding in report["findings"] if len(finding["faults"]) == 2)
    assert [re.sub("h[12]", "H", fault) for fault in double["faults"]] == [
        "fail H call=ibv_reg_mr nth=1", "fail H call=ibv_reg_mr nth=2"]
    assert "register_memory" in double["stack"][0]
    check_replay(sandbox, double)


@pytest.mark.parametrize("kind", ["cut", "cq-overrun", "ack-lost"])
def test_a_fault_in_the_traffic_finds_its_bug(sandbox, kind):
    report = explore(sandbox, planted("buggy"), "--only", kind, *JOBS)
    wanted = "request-lost" if kind == "ack-lost" else kind
    place, = (place for place, (_, kinds) in PLANTED.items() if kinds == [wanted])
    finding, = (finding for finding in report["findings"] if finding["place"] == place)
    assert finding["reproduced"] == "3/3" and list(report["kinds"]) == [kind]
    assert {other["place"] for other in report["findings"]} <= set(PLANTED)
    if finding["outcome"] == "hung":
        process = finding["processes"][0]
        assert process["host"] == finding["host"] and "ibv_get_cq_event" in process["waits"][0]
    assert re.search(rf"^\d+\. planted on h\d {finding['outcome']}.* at {place}$",
                     report["process"].output, re.M)


def test_a_long_request_on_an_unreliable_qp_can_be_cut(sandbox):
    """The sender is told nothing, and the receiver waits for a message that has been discarded."""
    command = pair(18515, "ibv_uc_pingpong -e -n 1", "ibv_uc_pingpong -e -n 1 h1")
    row = explore(sandbox, command, "--only", "cut", "--jobs", 1)["kinds"]["cut"]
    assert row["hung"] + row["failed"] == sum(row.values()) == 2


def test_a_loop_is_a_few_points(sandbox):
    def points(count):
        options = f"-n {count} -s 8"
        command = pair(18515, f"ibv_rc_pingpong {options}", f"ibv_rc_pingpong {options} h1")
        process = start(sandbox, command, "--net", "own", "--jobs", 1)
        faults = int(process.wait_for(r"trying (\d+) faults")[1])
        process.signal(signal.SIGTERM)
        process.finish(-signal.SIGTERM)
        return faults

    assert points(2000) <= 1.5 * points(20)


@pytest.mark.parametrize("death, name", [
    # In an orphan with a session of its own, whose end CMD does not notice.
    ("(setsid python3 -c 'import os; os.abort()' &) | cat", "SIGABRT"),
    # In a second thread, under a handler that prints and raises it again.
    pytest.param("python3 -X faulthandler -c 'import ctypes, threading;"
                 " threading.Thread(target=ctypes.string_at, args=[0]).start()'", "SIGSEGV",
                 marks=pytest.mark.skipif(bool(SANITIZED), reason="a sanitizer takes SIGSEGV")),
])
def test_a_crash_is_found_wherever_it_is(sandbox, death, name):
    report = explore(sandbox, f"{ASK} || {death}; yes | head -1; true")
    finding, = report["findings"]
    assert (finding["program"], finding["signal"], finding["host"]) == ("python3", name, "h1")
    assert finding["runs"] == report["kinds"]["call"]["crashed"] > 1
    assert any("PyEval" in frame for frame in finding["stack"])
    assert any("raise" in frame for frame in finding["stack"]) == (name == "SIGABRT")


def test_a_crash_with_no_fault_and_a_kill_by_the_script_are_no_findings(sandbox):
    script = f"sh -c 'kill -ABRT $$'; sleep 100 & kill $!; sleep 100 & kill -9 $!; {ASK}"
    report = explore(sandbox, script, status=0)
    assert "with no fault, sh on h1 crashed with SIGABRT" in report["process"].errors


def test_a_wait_with_a_timeout_is_no_hang(sandbox):
    """Each wait is longer than that for a run in which nothing can wake any process."""
    waits = ["import time; time.sleep(1.2)",
             "import signal; signal.signal(14, lambda *_: exit()); signal.alarm(2); signal.pause()",
             "import socket, struct; a, b = socket.socketpair(); a.setsockopt(socket.SOL_SOCKET,"
             " socket.SO_RCVTIMEO, struct.pack('ll', 1, 200000)); a.recv(1)"]
    sandbox.write("waits", "".join(f'python3 -c "{wait}"\n' for wait in waits))
    explore(sandbox, f"{ASK} || sh waits", "--jobs", 8, status=0)


# It looks still, since a timer whose signal is blocked cannot be seen.
UNSEEN_TIMER = """
import ctypes, os, signal, sys, threading, time
def wait():
    signal.setitimer(signal.ITIMER_REAL, 0.9 if sys.argv[1:] else 1.8)
    signal.sigwait([signal.SIGALRM])
    os._exit(0)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
while sys.argv[1:] and time.process_time() < 1:
    pass
threading.Thread(target=wait).start()
if sys.argv[1:]:
    ctypes.CDLL(None).pthread_exit(None)
"""


def test_a_run_that_ends_while_it_is_examined_keeps_its_time(sandbox):
    """The first run does, as weft waits a second for its main thread to stop, which has ended.
    The time that it took makes weft patient enough for the second."""
    sandbox.write("work", UNSEEN_TIMER)
    script = (f"{ASK}; mkdir first && exec python3 work slowly;"
              " ! mkdir second || exec python3 work")
    assert explore(sandbox, script, "--jobs", 1, status=0)["kinds"]["call"]["hung"] == 0


def test_a_program_that_spins_is_hung_at_the_timeout(sandbox):
    script = f"{ASK} || {{ (trap '' TERM; setsid sleep 1000 &); while :; do :; done; }}"
    finding, = explore(sandbox, script, "--timeout", "500ms", "--jobs", 1)["findings"]
    assert (finding["outcome"], finding["program"], finding["reproduced"]) == ("hung", "sh", "3/3")


def test_a_run_that_is_starved_of_cpu_has_not_hung(sandbox):
    """One run needs half its timeout in CPU time, and gets a quarter of a CPU at most."""
    pin = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    sandbox.write("work", "import time\nwhile time.process_time() < 0.5: pass")
    for _ in range(3):
        sandbox.start("env", "-u", "WEFT_RUNTIME_DIR", *pin, "sh", "-c",
                      "until [ -e begun ]; do sleep 0.05; done; until [ -e done ]; do :; done")
    script = f"{ASK} || ! mkdir begun || {{ {' '.join(pin)} python3 work; touch done; }}"
    report = explore(sandbox, script, "--timeout", "1s", "--jobs", 1, status=0)
    assert report["kinds"]["call"]["hung"] == 0 and (sandbox.directory / "done").exists()


INTERRUPTIBLE = """
import ctypes, os, select, time
epoll, (awaited, closed) = select.epoll(), os.pipe()
epoll.register(awaited, select.EPOLLIN)
for seconds in [0.2, 3]:
    if not os.fork():
        time.sleep(seconds)
        os._exit(0)
os.close(closed)
if ctypes.CDLL(None).epoll_wait(epoll.fileno(), ctypes.create_string_buffer(16), 1, -1) != 1:
    os.abort()
"""


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="only there can a call be made again")
def test_neither_a_look_at_a_run_nor_an_ignored_signal_interrupts_its_calls(sandbox):
    """The first child's SIGCHLD comes during the call, and so does the look at a slow run."""
    sandbox.write("work", INTERRUPTIBLE)
    script = f"{ASK} || ! mkdir once || {{ python3 work && touch done; }}"
    explore(sandbox, script, "--jobs", 1, status=0)
    assert (sandbox.directory / "done").exists()


def test_a_loop_that_yields_to_a_busy_process_is_not_taken_for_starved(sandbox):
    """It gets so little CPU time that it would need minutes to reach the timeout."""
    pin = f"taskset -c {min(os.sched_getaffinity(0))}"
    sandbox.write("work", "import os\nwhile True: os.sched_yield()")
    script = f"{ASK} || ! mkdir once || {pin} python3 work"
    busy = "until [ -e once ]; do sleep 0.05; done; while :; do :; done"
    # In one session, since Linux may share the CPU out by sessions first.
    process = sandbox.start("sh", "-c", f'{pin} sh -c "$0" & "$@"; s=$?; kill $!; exit $s',
                            busy, "weft", "explore", "--json", "report.json", "--timeout", "1s",
                            "--jobs", 1, "--", "sh", "-c", script)
    process.finish()
    assert json.loads((sandbox.directory / "report.json").read_text())["kinds"]["call"]["hung"] == 1


@pytest.mark.exhaustive
def test_a_program_that_gives_up_after_half_a_minute_has_not_hung(sandbox):
    """As redis-cli does, by its keepalive. It starts that late, having waited for a CPU."""
    pin = f"taskset -c {min(os.sched_getaffinity(0))}"
    sandbox.write("work", "import time\nwhile time.process_time() < 0.2: pass")
    script = (f"{ASK} || ! mkdir once || {{ for i in 1 2 3 4 5; do {pin} python3 work & done;"
              " wait; sleep 33; }")
    assert explore(sandbox, script, status=0)["kinds"]["call"]["hung"] == 0


def test_a_clean_failure_is_a_finding_only_where_it_must_be_survived(sandbox):
    assert explore(sandbox, ASK, "--must-survive", "rail", status=0)["kinds"]["call"]["failed"]
    report = explore(sandbox, ASK, "--must-survive", "call", status=1)
    assert len(report["findings"]) == report["kinds"]["call"]["failed"]
    assert {finding["outcome"] for finding in report["findings"]} == {"failed"}
    sandbox.run("sh", "-c", f"! {report['findings'][0]['replay']}")


def test_misuse_is_a_finding_with_check(sandbox):
    script = f"{ASK} || misuse region_in_use"
    explore(sandbox, script, status=0)
    finding, = explore(sandbox, script, "--check")["findings"]
    assert (finding["outcome"], finding["cause"], finding["program"]) == (
        "misuse", "region_in_use", "misuse")
    assert re.fullmatch(r"rig\.c:\d+", finding["place"]) and finding["faults"]
    sandbox.run("sh", "-c", finding["replay"], status=66)


def test_a_fault_that_is_not_needed_is_shrunk_away(sandbox):
    """Every run but the first crashes."""
    script = f"{ASK}; mkdir first || kill -ABRT $$"
    finding, = explore(sandbox, script, "--jobs", 1)["findings"]
    assert (finding["faults"], finding["reproduced"]) == ([], "3/3")


def test_users_text_stays_text(sandbox):
    word = b"a'b\"c <&]]> $(touch gotcha) \x1b[2J \xff \xef\xbf\xbe\\n\n"
    sandbox.write("script", f'printf %s "$1" | tee word; {ASK} || kill -ABRT $$')
    report = explore(sandbox, ["sh", "script", os.fsdecode(word)], "--junit", "report.xml")
    finding, = report["findings"]
    assert "\x1b" not in report["process"].output and "<&]]>" in finding["output"][0]
    suite = ElementTree.parse(sandbox.directory / "report.xml").getroot()
    failure, = suite.iter("failure")
    assert "<&]]> $(touch gotcha)" in failure.text and finding["faults"][0] in failure.text
    assert (suite.get("tests"), suite.get("failures")) == (str(len(suite)), "1")
    (sandbox.directory / "word").unlink()
    sandbox.run("bash", "-c", finding["replay"], status=-signal.SIGABRT)
    assert (sandbox.directory / "word").read_bytes() == word
    assert not (sandbox.directory / "gotcha").exists()


STUCK = f"{ASK} || {{ touch stuck; sleep 1000; }}"


def test_a_budget_says_what_it_left(sandbox):
    report = explore(sandbox, STUCK, "--budget", "3s", "--jobs", 1, "--junit", "report.xml")
    assert report["stopped_by"] == "budget" and report["kinds"]["call"]["untried"] > 0
    assert f"The budget left {report['untried']} faults untried" in report["process"].output
    assert ElementTree.parse(sandbox.directory / "report.xml").getroot().get("skipped") == "1"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interruption_leaves_no_process(sandbox, number):
    process = start(sandbox, STUCK, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    process.wait_until((sandbox.directory / "stuck").exists)
    os.killpg(process.pid, number)
    process.finish(-number)
    if number == signal.SIGKILL:
        wait_until(lambda: not left_behind(sandbox))
        return
    assert not left_behind(sandbox) and "The interruption left" in process.output
    assert json.loads((sandbox.directory / "report.json").read_text())["untried"]


def test_it_falls_back_for_a_job_that_needs_the_machines_network_or_to_be_alone(sandbox):
    report = explore(sandbox, f"getent hosts h1 | grep 127.1.0.1 && {ASK}", status=0)
    assert re.search("using the shared network.*1 at a time", report["process"].errors, re.S)
    # The recorded run goes through. Of the next two, one keeps the lock until the other has failed.
    script = (f"{ASK}; mkdir first ||"
              " { mkdir lock && cat fifo || { mkdir told && echo >fifo; false; }; }")
    sandbox.run("mkfifo", "fifo")
    report = explore(sandbox, script, "--jobs", 2, status=0)
    assert re.search("beside a copy of itself.*1 at a time", report["process"].errors, re.S)


@pytest.mark.parametrize("command", ["explore", "run --private --fault 'lossy h1 delay=1us'"])
def test_the_files_for_a_fabric_may_be_pipes(sandbox, command):
    sandbox.run("bash", "-c", f"weft {command} --topology <(weft run --private -- weft topology)"
                " --profile <(weft run --private -- ibv_devinfo -v) -- ibv_devinfo")


@pytest.mark.parametrize("words, complaint", [
    (["--", "sh", "-c", "echo no such table; exit 3"], "the job exited with 3.*no such table"),
    (["--", "no-such-program"], "exited with 127.*command not found"),
    (["--timeout", "200ms", "--", "sleep", "100"], "with no fault, the job hung"),
    (["--", "true"], "nothing to fail"),
    (["--only", "cut", "--", "ibv_devinfo"], "no fault of those kinds fits"),
    (["--only", "call,cuts", "--", "true"], "no kind 'cuts'; give all, or some of call, kill"),
    (["--depth", "0", "--", "true"], "--depth '0': give a number from 1"),
    (["--budget", "5", "--", "true"], "--budget 5: give a time with its unit"),
    (["--fabric", "f", "--", "true"], "a fabric of its own"),
    (["--json", "/no/where", "--", "true"], "cannot write /no/where"),
    ([], "give the test"),
])
def test_what_cannot_be_explored_is_refused(sandbox, words, complaint):
    assert re.search(complaint, sandbox.run("weft", "explore", *words, status=125).errors, re.S)
    assert not left_behind(sandbox)

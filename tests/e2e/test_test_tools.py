"""The tools for users' tests, their examples and the tutorial, as a user would use them."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from harness import BUILD, ROOT, SANITIZED, free_port, wait_until
from harness.pages import code_blocks, missing_lines
from harness.process import process_state

pytestmark = pytest.mark.xdist_group("test-tools")

EXAMPLE = ROOT / "examples/echo"
SLOW = 240  # seconds, for what compiles


@pytest.fixture(scope="module")
def prefix(build_copy):
    """An installation of this build that has been moved, to a path with a space."""
    if SANITIZED:
        pytest.skip("the user's compilers and Python would have to load the sanitizer")
    subprocess.run(["cmake", "--install", BUILD, "--prefix", build_copy / "tools"], check=True)
    return Path(shutil.move(build_copy / "tools", build_copy / "tools moved"))


@pytest.fixture
def user(sandbox, prefix):
    """A sandbox that has nothing of weft's but that installation on its PATH."""
    sandbox.environment["PATH"] = f"{prefix}/bin:/usr/bin:/bin"
    return sandbox


def copy_example(user, prefix):
    user.run("cp", "-r", f"{prefix}/share/doc/weft/examples/echo/.", ".")


def start_pytest(user, prefix, tests, *options):
    user.write("test_it.py", f"import os, time, pytest, pytest_weft\n{tests}")
    # With no weft on PATH, the plugin finds the one that it came with.
    return user.start("pytest-3", "-p", "pytest_weft", "-W", "error", "--strict-markers", *options,
                      env={"PYTHONPATH": prefix / "lib/python3/dist-packages", "PATH": "/usr/bin"})


def test_the_tutorial_works_as_written(user):
    """One shell runs its commands. Each must print the lines that follow it."""
    script, expected = "exec 2>&1\n", []
    for language, text in code_blocks("tutorial.md"):
        if language == "sh":
            script += f"{text}echo ====\n"
            expected.append([])
        elif language == "text":
            expected[-1] = text.splitlines()
    printed = user.run("sh", "-ec", script, timeout=SLOW).output.split("====\n")[:-1]
    assert len(printed) == len(expected) == 6
    for output, lines in zip(printed, expected):
        # In any order, since --explain writes beside the program.
        assert not missing_lines(lines, output)
    assert "echo.c:" in printed[2]


@pytest.mark.parametrize("page, languages", [("tutorial.md", ["python", "yaml"]),
                                             ("test-tools.md", ["cmake", "c"])])
def test_what_a_page_quotes_is_in_the_example(page, languages):
    files = [path.read_text() for path in EXAMPLE.iterdir() if path.is_file()]
    quotes = [text for language, text in code_blocks(page) if language in languages]
    assert quotes and [text for text in quotes if not any(text in file for file in files)] == []


PLUGIN_TESTS = """
def test_a_shared_fabric(cluster):
    assert cluster.hosts[-1] == "h16" and cluster.host("h16")["address"] == "127.1.0.16"

@pytest.mark.weft("--hosts", 2)
class TestOptions:
    def test_a_mark_outranks_the_command_line(self, fabric):
        assert fabric.hosts == ["h1", "h2"] and fabric.options["no-shortcut"]

    @pytest.mark.weft("--hosts=3")
    def test_the_nearest_mark_wins(self, fabric):
        assert len(fabric.hosts) == 3

def test_programs_get_our_directory_and_variables(fabric):
    shown = fabric.run("h2", "sh", "-c", 'echo $PWD $HOME $MORE "$0"', "a;  b", env={"MORE": 1})
    assert shown.output == f"{os.getcwd()} {os.environ['HOME']} 1 a;  b\\n"

def test_variables_that_the_test_changes_later_count(fabric, monkeypatch):
    monkeypatch.setenv("MORE", "late")
    monkeypatch.setenv("PATH", "/nowhere")
    monkeypatch.delenv("HOME")
    assert fabric.run("h2", "/bin/sh", "-c", "echo $MORE$HOME").output == "late\\n"
    fabric.run("h2", "true", env={"PATH": "/bin"}, weft="--require-traffic", status=67)

def test_what_has_ended_can_be_killed_but_gets_no_signal(fabric):
    server = fabric.start("h2", "cat")
    server.resume()
    fabric.fault("power-off h2")
    assert server.kill().status == -9 and fabric.run("h1", "true").kill().status == 0
    with pytest.raises(ProcessLookupError, match="already ended"):
        server.signal(0)

def test_the_fabric_may_be_taken_down(fabric):
    fabric.weft("down")

def test_events_and_counters(fabric):
    fabric.run_pair("ibv_rc_pingpong", "-n", 10)
    assert fabric.counters("h2")["port_rcv_packets"] and not fabric.events(kind="fault")
    fabric.fault("reboot h2")
    assert fabric.wait_for_event(kind="fault", host="h2")["text"] == "reboot h2"

def test_mistakes_say_why(fabric):
    with pytest.raises(AssertionError, match="did you mean"):
        fabric.fault("crahs h2")
    with pytest.raises(AssertionError, match="nothing listens on port 7 of h2"):
        fabric.wait("listening h2:7", timeout=0.05)
    with pytest.raises(AssertionError, match="(?s)it ended while we waited.*status 127"):
        fabric.wait("listening h2:7", of=fabric.start("h2", "./missing"))
    with pytest.raises(KeyError, match="no host 'h99'"):
        fabric.host("h99")
"""


def test_the_plugin_does_what_its_page_says(user, prefix):
    page = "".join(text for language, text in code_blocks("test-tools.md") if language == "python")
    run = start_pytest(user, prefix, page + PLUGIN_TESTS, "--weft-options=--hosts 5 --no-shortcut")
    assert " 10 passed in " in run.finish(timeout=SLOW).output


def test_conftest_may_import_the_plugin_before_it_names_it(user, prefix):
    user.write("conftest.py", 'import pytest_weft\npytest_plugins = ["pytest_weft"]\n')
    user.write("test_it.py", "def test_it(weft_sandbox): pass")
    user.run("pytest-3", "-W", "error", env={"PYTHONPATH": prefix / "lib/python3/dist-packages"})


def test_the_plugin_works_under_another_fabric_and_leaves_that_alone(user, prefix):
    outer = user.fabric()
    user.write("test_it.py", """
def test_it(fabric):
    fabric.run_pair("ibv_rc_pingpong", "-n", 10)
    assert fabric.counters("h1")["port_rcv_packets"] >= 10
""")
    bystander = outer.start("h2", "cat")
    outer.run("h1", "pytest-3", "-p", "pytest_weft",
              env={"PYTHONPATH": prefix / "lib/python3/dist-packages"})
    bystander.finish()
    assert not outer.events(kind="fault")


def test_a_failure_shows_the_programs_and_the_event_log(user, prefix):
    output = start_pytest(user, prefix, """
@pytest.fixture
def broken(fabric):
    fabric.fault("link-down h4")
    fabric.run("h2", "false")

def test_in_a_fixture(broken):
    pass

def test_in_the_test(fabric):
    fabric.run("h2", "sh", "-c", "echo last words | tr a-z A-Z", "--json")
    fabric.fault("crash h3")
    fabric.status()
    assert False

@pytest.mark.weft(hosts=2)
def test_a_wrong_mark(fabric):
    pass
""").finish(1).output
    in_fixture, *_, in_test = re.findall(r"- processes and events -+\n(.*?)^[_=]{3}", output,
                                         re.M | re.S)
    assert re.search(r"^(?!\$).*link-down h4", in_fixture, re.M)
    assert re.search(r"^(?!\$).*crash h3", in_test, re.M)
    assert "LAST WORDS" in in_test and "weft status" not in in_test
    assert "the weft mark takes the words" in output and " 1 failed, 2 errors in " in output


@pytest.mark.parametrize("killed", [False, True], ids=["ended", "killed"])
def test_the_plugin_leaves_nothing_behind(user, prefix, killed):
    run = start_pytest(user, prefix, """
@pytest.mark.weft("--hosts", 100)
def test_it(fabric):
    daemon = fabric.run("h99", "sh", "-c", "setsid sleep 300 & echo $!").output.strip()
    plain, stopped = (fabric.start(host, "sleep", 300) for host in ["h3", "h4"])
    pids = [fabric.pid, daemon, plain.pid, plain.popen.pid, stopped.pid, stopped.popen.pid]
    fabric.fault("crash h4")
    print("started", *pids, "all", flush=True)
    input()
""", "-s")
    pids = run.wait_for("started (.*) all")[1].split()
    assert all(map(process_state, pids)) and list(user.directory.glob("weft-test-*"))
    if killed:
        run.kill()
    else:
        run.send()
        run.finish()
    wait_until(lambda: not any(map(process_state, pids)), "the processes to end")
    wait_until(lambda: not list(user.directory.glob("weft-test-*")), "the directory to go")


@pytest.mark.exhaustive
def test_mypy_sees_the_installed_plugins_types(user, prefix):
    user.write("use.py", "import pytest_weft\n"
               "def f(fabric: pytest_weft.Fabric) -> int:\n    return fabric.run('h1').output\n")
    result = user.run("mypy", "use.py", status=1, timeout=SLOW,
                      env={"PYTHONPATH": prefix / "lib/python3/dist-packages"})
    assert 'got "str", expected "int"' in result.output and "Found 1 error" in result.output


def test_the_cmake_example_passes(user, prefix):
    copy_example(user, prefix)
    warnings = "-Wall -Wextra -Werror -Wno-missing-field-initializers"
    user.run("cmake", "-B", "build", "-G", "Ninja", timeout=SLOW,
             env={"CFLAGS": warnings, "CXXFLAGS": warnings})
    user.run("ninja", "-C", "build", timeout=SLOW)
    output = user.run("ctest", "--test-dir", "build", "-L", "weft", "-V", timeout=SLOW).output
    assert "0 tests failed out of 3" in output and "SKIPPED" not in output
    assert "h2 failed: transport retry counter exceeded" in output


def configure(user, script, **options):
    user.write("CMakeLists.txt", "cmake_minimum_required(VERSION 3.20)\nproject(p NONE)\n"
               f"enable_testing()\nfind_package(weft 0.1 REQUIRED)\n{script}\n")
    return user.run("cmake", "-B", "build", "-G", "Ninja", **options)


def test_weft_add_test_keeps_each_word_and_requires_its_faults(user):
    configure(user, r"""
        find_package(weft REQUIRED)
        weft_add_test(NAME "odd words" WORKING_DIRECTORY /usr
                      COMMAND echo "a;b" "" [=[${x} "q" \n]=] "[" "]" @x@ off)
        weft_add_test(NAME unfired COMMAND true FAULTS "crash h2 after=1msgs")""")
    ctest = ["ctest", "--test-dir", "build"]
    test = json.loads(user.run(*ctest, "--show-only=json-v1").output)["tests"][0]
    assert test["command"][-8:] == ["echo", "a;b", "", r'${x} "q" \n', "[", "]", "@x@", "off"]
    assert {"name": "WORKING_DIRECTORY", "value": "/usr"} in test["properties"]
    output = user.run(*ctest, "--output-on-failure", status=8).output
    assert re.search("odd words .* Passed", output) and "crash h2 after=1msgs" in output


@pytest.mark.parametrize("arguments, complaint", [
    ("NAME a", "needs a NAME and a COMMAND"),
    ("a COMMAND true", "'a' belongs to none"),
    ("NAME a COMAND true", "'COMAND' belongs to none"),
])
def test_weft_add_test_refuses_a_mistake(user, arguments, complaint):
    assert complaint in configure(user, f"weft_add_test({arguments})", status=1).errors


def test_pkg_config_finds_the_library(user, prefix):
    user.write("use.c", '#include <weft-test.h>\nint main(void) { return weft_fault("crash h2"); }')
    user.run("sh", "-ec", 'eval "cc use.c $(pkg-config --cflags --libs weft-test)"',
             env={"PKG_CONFIG_PATH": prefix / "lib/pkgconfig"})
    user.run("weft", "run", "--private", "--require-faults", "--", "./a.out")


def test_the_library_acts_on_its_fabric_and_says_why_it_fails(ib):
    result = ib.run("h1", ib.sandbox.build / "tests/testing/library_user")
    assert "3 test(s) run" in result.output and ib.host("h2")["state"] == "off"
    for reason in ["did you mean", "h2 is off", "is SIGCHLD ignored?", "cannot run `weft`"]:
        assert reason in result.errors


def test_the_library_leaves_the_default_fabric_alone(sandbox):
    sandbox.run("weft", "up")
    result = sandbox.run(sandbox.build / "tests/testing/library_user")
    assert result.errors.count("this test needs a fabric") == 3
    assert json.loads(sandbox.run("weft", "status", "--json").output)["faults"] == []


class Job:
    """Runs steps as GitHub's runner does, as far as action.yml and the example need."""

    def __init__(self, sandbox, **variables):
        self.sandbox = sandbox
        self.variables = {"PATH": "/usr/bin:/bin", "RUNNER_TEMP": sandbox.directory} | variables
        self.context = {}

    def run(self, step):
        files = {name: self.sandbox.write(name, "")
                 for name in ["GITHUB_ENV", "GITHUB_OUTPUT", "GITHUB_PATH"]}
        own = {name: re.sub(r"\$\{\{ (\S+) }}", lambda match: self.context[match[1]], value)
               for name, value in step.get("env", {}).items()}
        result = self.sandbox.run("bash", "-eo", "pipefail", "-c", step["run"], timeout=800,
                                  env=self.variables | own | files)
        written = {name: path.read_text().splitlines() for name, path in files.items()}
        self.variables |= dict(line.split("=", 1) for line in written["GITHUB_ENV"])
        self.variables["PATH"] = ":".join([*written["GITHUB_PATH"], self.variables["PATH"]])
        self.context |= dict(f"steps.{step['id']}.outputs.{line}".split("=", 1)
                             for line in written["GITHUB_OUTPUT"])
        return result

    def use_the_action(self, prefix="", tarball=""):
        self.context |= {"inputs.prefix": str(prefix), "inputs.tarball": str(tarball)}
        for step in yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]:
            self.run(step)

    def run_the_example(self):
        """Returns what its steps print. The tests' own packages stand for those it installs."""
        steps = yaml.safe_load((EXAMPLE / "workflow.yml").read_text())["jobs"]["failover"]["steps"]
        return "".join(self.run(step).output for step in steps
                       if "run" in step and not step["run"].startswith("sudo apt-get"))


@pytest.fixture
def job_with_tarball(sandbox, prefix):
    """This build, packed as `make dist` packs its own, is in weft.tar.gz."""
    shutil.copytree(ROOT / "scripts", sandbox.directory / "checkout/scripts")
    sandbox.run("tar", "-c", "-I", "gzip -1", "-f", "weft.tar.gz", "-C", prefix.parent, prefix.name)
    return Job(sandbox, GITHUB_ACTION_PATH=sandbox.directory / "checkout")


def test_the_action_fetches_a_tarball(sandbox, job_with_tarball):
    port = free_port()
    sandbox.start("python3", "-m", "http.server", "--bind", "127.0.0.1", port).wait_listening(port)
    with pytest.raises(AssertionError, match="404"):
        job_with_tarball.use_the_action(tarball=f"http://127.0.0.1:{port}/other.tar.gz")
    job_with_tarball.use_the_action(tarball=f"http://127.0.0.1:{port}/weft.tar.gz")
    found = job_with_tarball.run({"run": "command -v weft"}).output
    assert found == f"{sandbox.directory}/weft/bin/weft\n"


def test_the_example_workflow_passes_after_the_action(sandbox, prefix, job_with_tarball):
    copy_example(sandbox, prefix)
    job = job_with_tarball
    job.use_the_action(prefix="put here", tarball="weft.tar.gz")
    assert job.run_the_example().count(" 3 passed in ") == 2
    job.run({"run": "pkg-config --exists weft-test"})


@pytest.mark.exhaustive
@pytest.mark.timeout(900)
@pytest.mark.skipif(bool(SANITIZED), reason="it makes a build of its own")
def test_the_action_builds_and_installs_its_checkout(sandbox):
    checkout = sandbox.directory / "checkout"
    shutil.copytree(ROOT, checkout, ignore=shutil.ignore_patterns(".*", "build", "build-*"))
    job = Job(sandbox, GITHUB_ACTION_PATH=checkout, CC="false")
    job.use_the_action()
    shutil.rmtree(checkout)
    shutil.rmtree(sandbox.directory / "weft-build")
    copy_example(sandbox, job.context["steps.place.outputs.prefix"])
    assert job.run_the_example().count(" 3 passed in ") == 2

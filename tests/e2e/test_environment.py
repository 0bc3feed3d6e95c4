"""A process stays on its host and its fabric, whatever is done to its environment."""

import re
import shutil
import socket

import pytest

from harness.sandbox import SANITIZED, sanitizer_environment

CALLS = """execve execveat fexecve execvpe execle execv execvp execl execlp vfork posix_spawn
           posix_spawnp system popen wordexp""".split()
WHERE = "echo $(hostname) $WEFT_FABRIC $(ibv_devices | grep -o 'weft0') $MINE"


@pytest.fixture
def bare(sandbox):
    """The least environment: empty, unless a sanitized library needs its runtime."""
    return [f"{name}={value}" for name, value in sanitizer_environment(sandbox.build).items()]


def test_every_way_to_start_a_program(ib, bare):
    elsewhere = ["WEFT_HOST=h1", "WEFT_FABRIC=other", "WEFT_FABRIC_DIR=/", "WEFT_HOST=h3", "MINE=x"]
    for call in CALLS:
        assert ib.run("h2", "start_by", call, WHERE, *bare).output == f"h2 {ib.name} weft0\n", call
        assert ib.run("h2", "start_by", call, WHERE, *bare,
                      *elsewhere).output == f"h2 {ib.name} weft0 x\n", call


def test_weft_off_is_the_way_out(ib, bare):
    for call in CALLS:
        assert ib.run("h2", "start_by", call, "hostname; echo $WEFT_HOST", "WEFT_OFF=1",
                      *bare).output.split() == [socket.gethostname()], call


def test_weft_off_leaves_only_what_is_the_users(sandbox, ib):
    own = {"ASAN_OPTIONS": "detect_leaks=0", "OMPI_MCA_pml": "ob1", "WEFT_OFF": None}
    outside = sandbox.run("env", "WEFT_OFF=1", "env", env=own).output.splitlines()
    inside = ib.run("h2", "env", "WEFT_OFF=1", "env", env=own).output.splitlines()
    assert {line.partition("=")[0] for line in {*outside} ^ {*inside}} <= {"PATH"}
    script = f"WEFT_OFF=0 hostname; WEFT_OFF=1 weft run --fabric {ib.name} --host h3 -- hostname"
    assert ib.run("h2", "sh", "-c", script).output == "h2\nh3\n"


def test_a_pingpong_with_no_environment(fabric, bare):
    _, client = fabric.run_pair("env", "-i", *bare, "ibv_rc_pingpong", "-c", "-g", 0, "-n", 20)
    assert "20 iters" in client.output
    assert fabric.counters("h2")["port_xmit_data"] * 4 >= 20 * 4096


def test_a_nested_run_moves_and_a_copied_environment_does_not(ib, bare):
    script = """weft run --host h3 -- sh -c "$(export -p); hostname; weft run -- hostname"
                env -i "$@" "$(command -v weft)" run --host h4 -- env -i "$@" hostname"""
    assert ib.run("h2", "sh", "-c", script, "sh", *bare).output.split() == ["h3", "h3", "h4"]


def test_check_reaches_through_an_empty_environment(sandbox, ib, bare):
    result = ib.run("h1", "env", "-i", *bare, sandbox.build / "tests/programs/misuse",
                    "unsignalled", weft=["--check"], status=66)
    assert "weft: check: " in result.errors


def test_the_users_own_lists_are_kept(ib, bare):
    preload = dict(entry.split("=", 1) for entry in bare).get("LD_PRELOAD", "") + " libm.so.6"
    lines = ib.run("h1", "env", "-i", f"LD_PRELOAD={preload}", "ASAN_OPTIONS=detect_leaks=0",
                   "env", "printenv", "LD_PRELOAD", "ASAN_OPTIONS").output.splitlines()
    assert re.fullmatch(rf"{re.escape(preload)}:/[^:]*/libweft-preload\.so", lines[0])
    assert lines[1] == "verify_asan_link_order=0:detect_leaks=0"


def test_an_installation_with_a_space_in_its_path(sandbox, bare):
    for part in ["bin", "lib", "libexec"]:
        shutil.copytree(sandbox.build / part, sandbox.directory / "my weft" / part, symlinks=True)
    result = sandbox.run("my weft/bin/weft", "run", "--private", "--host", "h2", "--",
                         "env", "-i", *bare, "hostname")
    assert (result.output, result.errors) == ("h2\n", "")


@pytest.mark.skipif(bool(SANITIZED), reason="a process can have only one sanitizer's runtime")
def test_a_harness_that_sets_asan_options(sandbox, ib):
    sandbox.write("t.c", "#include <unistd.h>\nint main(void) { char name[9]; "
                         "gethostname(name, 9); return write(1, name, 2) != 2; }\n")
    sandbox.run("gcc", "-fsanitize=address", "t.c", "-o", "t")
    assert ib.run("h2", "sh", "-c", "export ASAN_OPTIONS=detect_leaks=0; ./t").output == "h2"


@pytest.mark.skipif(bool(SANITIZED), reason="tox drops the sanitizer's runtime")
def test_tox(sandbox, ib):
    sandbox.write("tox.ini", "[tox]\nskipsdist=true\n[testenv]\nallowlist_externals=*\n"
                             "list_dependencies_command=true\ncommands=\n hostname\n ibv_devices\n")
    output = ib.run("h2", "tox", "-q", "-e", "py", env={"VIRTUALENV_NO_SEED": 1}).output
    assert re.search(r"^h2$", output, re.M) and "weft0" in output


@pytest.mark.skipif(bool(SANITIZED), reason="fakeroot puts its library before the sanitizer's")
def test_fakeroot(sandbox, ib):
    server, client = ib.run_pair("fakeroot", "ibv_rc_pingpong", "-c", "-n", 20)
    assert "20 iters" in client.output and ib.counters("h2")["port_xmit_data"] >= 20 * 1024
    script = "id -u; weft run --host h3 -- hostname; weft run --private -- ibstat -l; ibstat -l"
    assert ib.run("h2", "fakeroot", "sh", "-c", script).output == "0\nh3\nweft0\nweft0\n"
    assert sandbox.run("fakeroot", "weft", "run", "--fabric", ib.name, "--", "sh", "-c",
                       "ls /sys/class/infiniband; ibstat -l").output == "weft0\nweft0\n"

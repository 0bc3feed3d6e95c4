"""`weft doctor`, and the same advice from `weft run`."""

import os
import re

import pytest


def failures(result):
    return re.findall(r"^FAILED +(.*)", result.output, re.M)


def test_a_sound_machine_passes(sandbox):
    result = sandbox.run("weft", "doctor", "ibv_devinfo")
    assert len(re.findall("^ok ", result.output, re.M)) == len(result.output.splitlines()) == 8
    assert list(sandbox.runtime.iterdir()) == []


@pytest.mark.parametrize("limit, advice", [("-n 200", "ulimit -Hn"), ("-f 4096", "ulimit -f")])
def test_a_low_limit_is_found(sandbox, limit, advice):
    result = sandbox.run("sh", "-c", f"ulimit {limit}; weft doctor", status=1)
    assert advice in failures(result)[0]


def test_a_fabric_that_cannot_start_is_found(sandbox):
    result = sandbox.run("weft", "doctor", env={"WEFT_RUNTIME_DIR": "/proc/none"}, status=1)
    assert failures(result) == [
        "a private fabric: WEFT_RUNTIME_DIR: /proc/none: No such file or directory"]


def test_a_broken_libibverbs_is_found(sandbox):
    sandbox.write("libibverbs.so.1", "")
    result = sandbox.run("weft", "doctor", env={"LD_LIBRARY_PATH": sandbox.directory}, status=1)
    assert "apt-get install libibverbs1" in failures(result)[0]


@pytest.mark.parametrize("linking", ["-static", "-static-pie"])
def test_a_static_program_is_explained_and_still_run(sandbox, linking):
    sandbox.write("seven.c", "int main(void) { return 7; }")
    sandbox.run("cc", linking, "-o", "seven", "seven.c")
    advice = failures(sandbox.run("weft", "doctor", "./seven", status=1))[0].split(": ", 1)[1]
    assert "statically linked" in advice
    assert sandbox.run("weft", "run", "--", "./seven", status=7).errors == f"weft: {advice}\n"


def test_a_setuid_program_is_explained(sandbox):
    assert os.stat("/bin/su").st_mode & 0o4000
    assert "is setuid" in failures(sandbox.run("weft", "doctor", "su", status=1))[0]


def test_a_program_that_is_not_dumpable_is_told_why_it_has_no_device(ib):
    result = ib.run("h1", "python3", "-c", """
import ctypes, os
ctypes.CDLL(None).prctl(4, 0)
os.open("/dev/infiniband/rdma_cm", os.O_RDWR)
""", status=1)
    assert "weft: cannot open /proc/thread-self/mem" in result.errors
    assert "not dumpable" in result.errors

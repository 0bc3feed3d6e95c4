"""`weft doctor`, and the same advice from `weft run`."""

import os
import re
from pathlib import Path

import pytest

from harness import SANITIZED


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


LISTER = """
#include <infiniband/verbs.h>
int main(void) { int count = 0; ibv_get_device_list(&count); return count; }
"""
ARCHIVE = ["-l:libibverbs.a", "-lnl-route-3", "-lnl-3"]


def test_a_program_with_the_archive_is_explained(sandbox):
    sandbox.write("list.c", LISTER)
    sandbox.run("cc", "-s", "-o", "plain", "list.c", "-libverbs")
    sandbox.run("cc", "-s", "-o", "list", "list.c", *ARCHIVE)
    [failure] = failures(sandbox.run("weft", "doctor", "./plain", "./list", "weft", status=1))
    assert re.match(r"./list: .* has libibverbs.a linked in", failure)
    assert sandbox.run("weft", "run", "--", "./plain", status=1).errors == ""
    errors = sandbox.run("weft", "run", "--", "env", "./list").errors
    assert re.fullmatch(r"weft: list calls libibverbs.a.*\n", errors)


def test_what_cannot_be_checked_is_not_called_ok(sandbox):
    sandbox.write("script", "#!/bin/sh\n").chmod(0o755)
    sandbox.write("text", "")
    result = sandbox.run("weft", "doctor", "./script", "./text", "./absent", "absent", status=1)
    assert re.search(r"^note +\./script: a script is not checked", result.output, re.M)
    assert failures(result) == ["./text: it is not an executable file",
                                "./absent: No such file or directory",
                                "absent: there is no such program on the PATH"]


def test_a_program_for_musl_is_explained(sandbox):
    sandbox.write("empty.c", "int main(void) {}")
    sandbox.run("cc", "-Wl,--dynamic-linker=/lib/ld-musl.so.1", "-o", "empty", "empty.c")
    assert "against musl" in failures(sandbox.run("weft", "doctor", "./empty", status=1))[0]


def test_a_damaged_program_does_not_stop_the_doctor(sandbox):
    whole = Path("/bin/true").read_bytes()
    names = []
    for number, content in enumerate([b"", whole[:20], whole[:64], whole[:2000], whole[:-100],
                                      whole[:32] + b"\xff" * 32 + whole[64:]]):
        sandbox.write(f"p{number}", content).chmod(0o755)
        names.append(f"./p{number}")
    output = sandbox.run("weft", "doctor", *names, status=1).output
    assert re.findall(r"^\w+ +(\./p\d)", output, re.M) == names


GO_WITH_VERBS = """package main
// #cgo LDFLAGS: -libverbs
// #include <infiniband/verbs.h>
import "C"
import "os"
func main() { var count C.int; C.ibv_get_device_list(&count); os.Exit(int(count)) }
"""


@pytest.mark.exhaustive
@pytest.mark.parametrize("source, line, devices", [
    ("package main\nfunc main() {}", "FAILED .*statically linked Go program", 0),
    ('package main\nimport "C"\nfunc main() {}', "FAILED .*names no RDMA library", 0),
    (GO_WITH_VERBS, "note .*only with --net own", 1)], ids=["static", "dynamic", "verbs"])
def test_a_go_program_is_explained(sandbox, source, line, devices):
    sandbox.run("go", "build", "-ldflags=-s", sandbox.write("main.go", source), timeout=300)
    output = sandbox.run("weft", "doctor", "./main", status=1 - devices).output
    assert re.match(line, output.splitlines()[-1])
    sandbox.run("weft", "run", "--", "./main", status=devices)


@pytest.mark.skipif(bool(SANITIZED), reason="a sanitizer needs terabytes of addresses")
def test_a_program_with_too_little_address_space_is_told_why(ib):
    result = ib.run("h1", "sh", "-c", "ulimit -v 30000; ibv_devinfo", status=None)
    assert result.status and re.match(r"weft: cannot open the device, .*ulimit -v", result.errors)

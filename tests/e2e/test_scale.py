"""Large numbers of things, and what happens past the machine's limits."""

import os

import pytest

from harness import SANITIZED


@pytest.mark.parametrize("kind, count, most_kib", [
    ("qps", 10_000, 16 * 10_000),
    ("regions", 100_000, 100_000),
    ("mib", 16_384, 4096),
    ("hosts", 256, 1024 * 256),
])
def test_scale(sandbox, kind, count, most_kib):
    fabric = sandbox.fabric("--hosts", count if kind == "hosts" else 4)
    kib = int(fabric.run("h1", "scale", kind, count, fabric.pid, timeout=300).output.split()[1])
    assert kib <= most_kib or SANITIZED


EXHAUST = """
import contextlib, errno, sys
from pyverbs.cq import CQ, CompChannel
from pyverbs.device import Context
context = Context(name="weft0")
make = {"cq": lambda: CQ(context, 10), "channel": lambda: CompChannel(context)}[sys.argv[1]]
made = []
try:
    while len(made) < 100000:
        made.append(make())
except Exception as error:
    print(errno.errorcode[error.error_code], len(made))
for attempt in range(int(sys.argv[2])):
    with contextlib.suppress(Exception):
        make()
made.pop().close()
make()
print("done", flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("limit, kind, error, words", [
    ("--fsize=67108864", "cq", "ENOMEM", "could not get shared memory"),
    ("--nofile=200", "channel", "ENOMEM", "could not make a socket"),
])
def test_past_a_limit_of_the_daemon_a_call_fails_clearly(sandbox, limit, kind, error, words):
    result = sandbox.run("prlimit", limit, "weft", "run", "--private", "--explain", "--",
                         "/usr/bin/python3", "-c", EXHAUST, kind, 0)
    assert result.output.split()[0] == error and words in result.errors


def test_a_program_out_of_descriptors_gets_emfile_and_leaks_nothing(ib):
    program = ib.start("h1", "prlimit", "--nofile=64", "/usr/bin/python3", "-c", EXHAUST, "channel",
                       500)
    program.wait_for("^EMFILE .*\ndone")
    assert len(os.listdir(f"/proc/{ib.pid}/fd")) < 200
    program.finish()

"""A daemon that is short of descriptors: commands come first, then programs, then mem_fds."""

import os
import re
from pathlib import Path

import pytest

from harness import wait_until

LIMIT = 256

# What `weft doctor` counts as one program.
PROGRAM = """
from ctypes import CDLL, POINTER, c_void_p
verbs, cm = CDLL("libibverbs.so.1"), CDLL("librdmacm.so.1")
verbs.ibv_get_device_list.restype = POINTER(c_void_p)
verbs.ibv_open_device.restype = c_void_p
context = c_void_p(verbs.ibv_open_device(c_void_p(verbs.ibv_get_device_list(None)[0])))
assert context and verbs.ibv_create_comp_channel(context) and cm.rdma_create_event_channel()
print("ready", flush=True)
open(0).read()
"""

HOG = """
import os
try:
    while True:
        os.open("/dev/infiniband/rdma_cm", os.O_RDWR)
except OSError as error:
    print(error.strerror, flush=True)
open(0).read()
"""


@pytest.fixture
def small(sandbox):
    """A fabric whose daemon can have LIMIT descriptors."""
    sandbox.run("prlimit", f"--nofile={LIMIT}", "weft", "up", "--fabric", "f1", "--hosts", 16)
    return sandbox.fabric()


def descriptors(fabric):
    return len(os.listdir(f"/proc/{fabric.pid}/fd"))


def start_program(fabric, host):
    program = fabric.start(host, "python3", "-c", PROGRAM)
    program.wait_for("ready")
    return program


def take_all_descriptors(fabric):
    hog = fabric.start("h2", "python3", "-c", HOG)
    hog.wait_for("Too many open files")
    return hog


def test_commands_work_when_programs_have_all_that_they_can_get(small):
    state = "/sys/class/infiniband/weft0/ports/1/state"
    shell = small.start("h1", "sh", "-c",
                        f"cat {state}; read line; cat {state}; read line; ibv_devinfo; cat")
    shell.wait_for("ACTIVE")
    hog = take_all_descriptors(small)
    small.fault("link-down h1")
    assert small.host("h1")["ports"][0]["state"] == "down" and small.events(kind="fault")
    shell.send()
    shell.wait_for("DOWN")

    # What would keep a descriptor is refused, and takes none from the commands.
    shell.send()
    shell.wait_for("out of descriptors")
    for _ in range(8):
        follower = small.sandbox.start("weft", "events", "--fabric", small.name, "--follow")
        if follower.wait_for("has started|out of descriptors")[0] != "has started":
            break
    assert "out of descriptors" in follower.finish(1).errors
    assert "out of descriptors" in small.run("h1", "true", status=125).errors
    for command in [small.sandbox.start("weft", "status", "--fabric", small.name)
                    for _ in range(20)]:
        command.finish()

    small.fault("power-off h2")
    hog.finish(None)
    start_program(small, "h1")


def test_a_program_is_told_that_the_descriptors_which_ran_out_are_the_daemons(small):
    hog = small.start("h2", "python3", "-c", HOG, weft=["--explain"])
    hog.wait_for("failed with EMFILE: the daemon is out of descriptors")


def test_as_many_programs_run_as_doctor_says(sandbox, small):
    said = sandbox.run("prlimit", f"--nofile={LIMIT}", "weft", "doctor", status=1).output
    count = int(re.search(rf"\({LIMIT}, enough for (\d+) programs", said)[1])
    for number in range(1, count + 1):
        start_program(small, f"h{number}")
    assert descriptors(small) > 0.75 * LIMIT


def mem_fds_held(fabric):
    """How many mem_fds the programs on h1 have."""
    return sum(os.readlink(entry).endswith("/mem") for process in fabric.host("h1")["processes"]
               for entry in Path(f"/proc/{process['pid']}/fd").iterdir())


@pytest.mark.parametrize("in_use", [False, True])
def test_mem_fds_give_way_to_programs(small, in_use):
    group = small.start("h1", "all_to_all", 8)
    group.wait_for("round 0")
    unused = mem_fds_held(small)
    if in_use:
        group.send()
        group.wait_for("round 1")
        assert mem_fds_held(small) == unused + 8 * 8
    assert descriptors(small) + 7 * 15 > LIMIT
    for number in range(2, 9):
        start_program(small, f"h{number}")
    group.send()
    group.wait_for(f"round {1 + in_use}")
    # No program goes on with a mem_fd that the daemon has closed.
    assert unused < mem_fds_held(small) < unused + 8 * 8
    group.finish()
    wait_until(lambda: not small.host("h1")["processes"], "the group to be cleaned up")

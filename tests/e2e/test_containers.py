"""weft in containers, and in sandboxes that refuse or fake some of its system calls."""

import errno
import json
import os
import re

import pytest

from harness.container import (FAKED, container, docker_profile, podman_profile, refusal,
                               refusing)

MADV_WIPEONFORK = 18
NO_FORK_ADVICE = (2, "EQ", MADV_WIPEONFORK)

# It leaves the fabric's status in a file.
JOB = """
weft run --host h1 -- rping -s -V -C 10 -S 5000 &
weft wait listening h1:7174
weft run --host h2 -- rping -c -a h1 -V -v -C 10 -S 5000
wait $!
weft run --host h1 -- ib_write_bw -F -n 100 &
weft wait listening h1:18515
weft run --host h2 -- ib_write_bw -F -n 100 h1
wait $!
weft status --json >status
"""

# It prints the client's state after the crash, and its status after the loss of power.
FAULTS = """
weft run --host h1 -- rping -s &
weft wait listening h1:7174
weft run --host h2 -- sh -c 'echo $$ >pid; exec rping -c -a h1' &
until weft status | grep -q RTS; do :; done
weft fault crash h2
cut -d ' ' -f 3 /proc/$(cat pid)/stat
weft fault power-off h2
wait $! || echo $?
"""


@pytest.fixture(params=[docker_profile, podman_profile], ids=["docker", "podman"])
def profile(request):
    return request.param()


def run_job(sandbox, inside, *options, **settings):
    """Returns the fabric's status after JOB."""
    job = sandbox.run(*inside, "weft", "run", *options, "--", "sh", "-ec", JOB, **settings)
    assert "ping data: rdma-ping-9: " in job.output and "weft:" not in job.errors
    status = json.loads((sandbox.directory / "status").read_text())
    assert 4 * status["hosts"][0]["ports"][0]["counters"]["port_rcv_data"] > 100 << 16
    return status


def test_the_filters_are_in_force(sandbox, profile):
    """Podman lets a process make a user namespace, and Docker does not."""
    inside = container(sandbox, profile)
    status = sandbox.run(*inside, "cat", "/proc/self/status").output
    assert re.search(r"^CapEff:\s0+\n(.*\n)*Seccomp:\s2", status, re.M)
    unshared = sandbox.run(*inside, "unshare", "--user", "true", status=None).status == 0
    assert unshared == (profile == podman_profile())


def test_programs_run_under_a_default_profile(sandbox, profile, path):
    status = run_job(sandbox, container(sandbox, profile), *path)
    counters = status["hosts"][1]["ports"][0]["counters"]
    assert (counters["shortcut_messages"] >= 100) == (not path)


def test_the_doctor_passes_under_a_default_profile(sandbox, profile):
    output = sandbox.run(*container(sandbox, profile), "weft", "doctor").output
    assert re.search("^ok +a private fabric$", output, re.M)


def test_a_host_crashes_under_a_default_profile(sandbox, profile):
    job = sandbox.run(*container(sandbox, profile), "weft", "run", "--kill-on-exit", "--",
                      "sh", "-ec", FAULTS)
    assert job.output.lower().split()[-2:] == ["t", "137"]


def test_a_read_only_tmp_needs_no_setting(sandbox):
    memory = sandbox.directory / "shm"
    memory.mkdir()
    inside = container(sandbox, docker_profile(), "--bind", sandbox.give(memory), "/dev/shm")
    unset = {"WEFT_RUNTIME_DIR": None, "TMPDIR": None}
    assert "Read-only" in sandbox.run(*inside, "mkdir", "/tmp/weft-test", status=1).errors
    run_job(sandbox, inside, env=unset)
    script = "weft up; weft run -- printenv WEFT_FABRIC_DIR; weft down"
    assert sandbox.run(*inside, "sh", "-ec", script, env=unset).output.startswith("/dev/shm/weft-")
    assert list(memory.iterdir()) == []


def test_a_sandbox_inside_a_run_must_show_the_fabrics_directory(ib):
    hiding = ["bwrap", "--dev-bind", "/", "/", "--tmpfs", ib.sandbox.runtime]
    assert "a sandbox hides that directory" in ib.run("h1", *hiding, "ibv_devices", status=1).errors
    showing = 'exec "$@" --bind "$WEFT_FABRIC_DIR" "$WEFT_FABRIC_DIR" ibv_devinfo'
    assert "PORT_ACTIVE" in ib.run("h1", "sh", "-c", showing, "sh", *hiding).output


def test_with_nowhere_to_write_the_setting_is_named(sandbox):
    inside = container(sandbox, docker_profile(), "--remount-ro", "/dev")
    result = sandbox.run(*inside, "weft", "run", "--", "true", env={"WEFT_RUNTIME_DIR": None},
                         status=125)
    assert re.fullmatch(r"weft: .*Read-only file system; set WEFT_RUNTIME_DIR .*\n", result.errors)


def test_two_containers_share_a_fabric_that_a_third_holds(sandbox, profile, path):
    """All that they have in common is the directory."""
    inside = container(sandbox, profile, "--uid", 0)
    sandbox.start(*inside, "weft", "run", *path, "--", "sh", "-c", "echo up; cat").wait_for("^up")

    def connect(*options):
        server = sandbox.start(*inside, "weft", "run", "--host", "h1", "--",
                               "rping", "-s", *options)
        sandbox.run(*inside, "weft", "wait", "listening", "h1:7174")
        return server, sandbox.start(*inside, "weft", "run", "--host", "h2", "--",
                                     "rping", "-c", "-v", "-a", "h1", *options)

    server, client = connect("-V", "-C", 20, "-S", 60000)
    assert "ping data: rdma-ping-19: " in client.finish().output
    server.finish()
    status = json.loads(sandbox.run(*inside, "weft", "status", "--json").output)
    assert (status["hosts"][0]["ports"][0]["counters"]["shortcut_messages"] > 0) == (not path)

    server, client = connect()
    client.wait_for("ping data")
    sandbox.run(*inside, "weft", "fault", "power-off", "h2")
    client.finish(128 + 9)


def run_refused(sandbox, refusals, *command, options=(), **settings):
    """The daemon too is in the container."""
    return sandbox.run(*container(sandbox, refusing(*refusals)), "weft", "run", *options, "--",
                       *command, **settings)


@pytest.mark.parametrize("error", [errno.EINVAL, FAKED], ids=["refused", "faked"])
def test_forks_are_noticed_without_the_kernels_help(sandbox, path, error):
    run_refused(sandbox, [refusal("madvise", error, NO_FORK_ADVICE)], "sh", "-ec",
                "verbs_processes; device_files fork", options=path)


def test_a_child_that_ran_no_handlers_is_kept_off_its_parents_socket(sandbox):
    result = run_refused(sandbox, [refusal("madvise", errno.EINVAL, NO_FORK_ADVICE)],
                         "python3", "-c", """
import ctypes, os
verbs = ctypes.PyDLL(None)
assert verbs.ibv_get_device_list(None)
if not verbs._Fork():
    os._exit(verbs.ibv_get_device_list(None) != 0)
assert os.wait()[1] == 0 and verbs.ibv_get_device_list(None)
""")
    assert re.fullmatch(r"weft: this kernel lacks MADV_WIPEONFORK, .*\n", result.errors)


@pytest.mark.parametrize("error", [errno.ENOSYS, FAKED], ids=["refused", "faked"])
def test_the_mem_fd_serves_in_place_of_the_faster_ways(sandbox, error):
    calls = ["process_vm_readv", "process_vm_writev", "rseq"]
    run_refused(sandbox, [refusal(call, error) for call in calls], "verbs_ways", "neither")


@pytest.mark.parametrize("error", [errno.EPERM, FAKED], ids=["refused", "faked"])
@pytest.mark.parametrize("call", ["rseq", "process_vm_writev", "sched_setaffinity"])
def test_nothing_lands_after_a_revocation(sandbox, call, error):
    seed = int.from_bytes(os.urandom(4), "little")
    memory = "private" if call == "process_vm_writev" else "shared"
    run_refused(sandbox, [refusal(call, error)], "verbs_revoke", seed, 10, memory)


def test_queues_begin_empty_where_holes_cannot_be_punched(sandbox):
    run_refused(sandbox, [refusal("fallocate", errno.EOPNOTSUPP)], "verbs_queues")


@pytest.mark.parametrize("call, error, words", [
    ("memfd_create", errno.EPERM, "allows memfd_create"),
    ("pidfd_open", errno.ENOSYS, "allows pidfd_open"),
    ("pwrite64", errno.EINVAL, "cannot write to /proc/thread-self/mem"),
    ("pwrite64", FAKED, "cannot write to /proc/thread-self/mem")])
def test_a_refused_call_that_weft_needs_is_named_in_one_line(sandbox, call, error, words):
    program = run_refused(sandbox, [refusal(call, error)], "ibv_devinfo", status=None)
    [line] = re.findall("^weft: (.*)", program.errors, re.M)
    assert program.status and words in line
    doctor = sandbox.run(*container(sandbox, refusing(refusal(call, error))), "weft", "doctor",
                         status=1)
    assert f"FAILED  a private fabric: {line}\n" in doctor.output


def test_the_doctor_finds_that_no_data_moves(sandbox):
    """The device opens, but the daemon cannot put a long message into a program."""
    long_and_to_memory = [(2, "GT", 8), (3, "GT", 1 << 32)]
    inside = container(sandbox, refusing(refusal("process_vm_writev", errno.EPERM),
                                         refusal("pwritev", errno.EPERM),
                                         refusal("pwrite64", errno.EPERM, *long_and_to_memory)))
    sandbox.run(*inside, "weft", "run", "--", "ibv_devinfo")
    output = sandbox.run(*inside, "weft", "doctor", status=1).output
    assert re.search("^FAILED +a private fabric: a (WRITE|READ|SEND) ", output, re.M)

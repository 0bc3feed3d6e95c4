"""Containers made with bubblewrap, and their seccomp filters.

WEFT_TEST_DOCKER_SECCOMP may name Docker's own default.json, which Debian ships only among
hundreds of megabytes of Go. Without it, Docker's profile is derived from Podman's.
"""

import errno
import json
import os
import platform
from pathlib import Path

import seccomp

PODMAN_PROFILE = Path("/usr/share/containers/seccomp.json")
# What Podman allows with no capability and Docker 20.10 does not. Later Dockers allow more.
NOT_IN_DOCKER = """clone3 fsconfig fsmount fsopen fspick get_mempolicy keyctl mbind mount
    mount_setattr move_mount name_to_handle_at open_tree pidfd_getfd pivot_root pkey_alloc pkey_free
    pkey_mprotect process_vm_readv process_vm_writev reboot set_mempolicy setns syslog umount2
    unshare""".split()
NEW_NAMESPACES = 0x7E020000  # the flags of clone()
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
FAKED = 0  # as an errno: the call does nothing, and succeeds


def podman_profile():
    return json.loads(PODMAN_PROFILE.read_text())


def docker_profile():
    if path := os.environ.get("WEFT_TEST_DOCKER_SECCOMP"):
        return json.loads(Path(path).read_text())
    rules = [rule | {"names": sorted(set(rule["names"]) - {*NOT_IN_DOCKER, "clone"})}
             for rule in podman_profile()["syscalls"]]
    return {"defaultAction": "SCMP_ACT_ERRNO", "syscalls": [
        *rules, refusal("clone3", errno.ENOSYS),
        {"names": ["clone"], "action": "SCMP_ACT_ALLOW",
         "args": [{"index": 0, "op": "SCMP_CMP_MASKED_EQ", "value": NEW_NAMESPACES}]}]}


def refusal(call, error, *conditions):
    """A rule that gives the call this errno. A condition is like (2, "EQ", 18), for argument 2."""
    tests = [{"index": index, "op": f"SCMP_CMP_{relation}", "value": value}
             for index, relation, value in conditions]
    return {"names": [call], "action": "SCMP_ACT_ERRNO", "errnoRet": error, "args": tests}


def refusing(*refusals):
    """A profile that allows all else."""
    return {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": refusals}


def _action(name, error):
    return seccomp.ALLOW if name == "SCMP_ACT_ALLOW" else seccomp.ERRNO(error)


def _applies(rule):
    """To a process with no capability, on this machine."""
    needs, excludes = rule.get("includes") or {}, rule.get("excludes") or {}
    return (not needs.get("caps") and ARCHITECTURE in needs.get("arches", [ARCHITECTURE])
            and ARCHITECTURE not in excludes.get("arches", []))


def _compile(profile, output):
    default = _action(profile["defaultAction"], profile.get("defaultErrnoRet", errno.EPERM))
    program = seccomp.SyscallFilter(default)
    for rule in filter(_applies, profile["syscalls"]):
        action = _action(rule["action"], rule.get("errnoRet", errno.EPERM))
        tests = [seccomp.Arg(test["index"], getattr(seccomp, test["op"].removeprefix("SCMP_CMP_")),
                             test["value"], test.get("valueTwo", 0))
                 for test in rule.get("args") or []]
        for name in rule["names"]:
            if action != default and seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) >= 0:
                program.add_rule(action, name, *tests)
    program.export_bpf(output)


def container(sandbox, profile, *options):
    """The words that run a command in a new container, whose end is that of all its processes.

    It has every namespace to itself and no capability. Of the machine's files it can write only the
    sandbox's. `options` are more of bubblewrap's.
    """
    path = sandbox.directory / f"filter{len(list(sandbox.directory.glob('filter*')))}"
    with path.open("wb") as output:
        _compile(profile, output)
    writable = [sandbox.directory, sandbox.runtime, sandbox.daemon_log]
    return ["sh", "-c", 'exec "$@" 9<"$0"', sandbox.give(path),
            "bwrap", "--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--seccomp", "9",
            "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc",
            *(word for each in writable for word in ["--bind", each, each]), *options]

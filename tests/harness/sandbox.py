"""A test's own directory, user and fabrics."""

import itertools
import json
import os
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from harness.fabric import Fabric
from harness.process import PATIENCE, Process, release_ports

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("WEFT_BUILD", ROOT / "build"))
SANITIZED = re.search("^WEFT_SANITIZE:STRING=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M)[1]
NOBODY = 65534
PROGRAM_DIRECTORIES = ["bin", "tests/programs", "examples", "bench/programs"]
# Middleware patches mmap(), which crashes ThreadSanitizer's, with or without weft. UCX 1.13
# would then turn to one on-demand region, and crash when it releases that.
NO_MEMORY_HOOKS = {"UCX_MEM_EVENTS": "no", "UCX_IB_REG_METHODS": "direct",
                   "FI_MR_CACHE_MONITOR": "disabled", "OMPI_MCA_memory": "^patcher"}


def copy_build(destination):
    """Copies the programs and libraries to where the user who runs the tests can read them."""
    destination.chmod(0o755)
    for part in ["bin", "lib", "libexec", "tests", "examples", "bench", "src"]:
        for path in (BUILD / part).rglob("*"):
            relative = path.relative_to(BUILD)
            if path.is_file() and os.access(path, os.X_OK) and "unit" not in relative.parts:
                (destination / relative).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, destination / relative, follow_symlinks=False)


@cache
def sanitizer_environment(build):
    """A sanitized library needs its runtime loaded first, in stock programs too. Those leak."""
    if not SANITIZED:
        return {}
    needed = subprocess.check_output(["ldd", BUILD / "bin/weft"], text=True)
    runtime = re.findall(r"=> (\S*lib[at]san\S*)", needed)
    return {"LD_PRELOAD": ":".join([*runtime, f"{build}/tests/harness/libstart-sanitizer.so"]),
            # Taking down the signal stack trips over the frames that a cancellation unwound.
            "ASAN_OPTIONS": "detect_leaks=0:use_sigaltstack=0",
            "UBSAN_OPTIONS": "print_stacktrace=1",
            "TSAN_OPTIONS": "ignore_noninstrumented_modules=1:report_thread_leaks=0"
                            ":die_after_fork=0:atexit_sleep_ms=0",
            # Reading the names of PCI devices takes a sanitizer's realloc() many seconds.
            "HWLOC_COMPONENTS": "-pci",
            **(NO_MEMORY_HOOKS if "thread" in SANITIZED else {})}


class Sandbox:
    """Runs commands in a fresh directory, as nobody if root started the tests, unless `as_root`.

    `weft` and the programs of tests/programs, examples and bench/programs are on its PATH.
    """

    def __init__(self, build, as_root=False):
        self.build = build
        self._base = Path(tempfile.mkdtemp(prefix="weft-test-"))
        self.directory = self._base / "home"
        self.runtime = self._base / "run"
        self.daemon_log = self._base / "daemon.log"
        drops = not os.getuid() and not as_root
        self.user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if drops else {}
        self.processes = []
        self._numbers = itertools.count()
        self.fabrics = []
        for path in [self._base, self.directory, self.runtime]:
            path.mkdir(mode=0o755, exist_ok=True)
            self.give(path)
        if as_root:
            self._base.chmod(0o755)
        self.daemon_log.touch()
        self.give(self.daemon_log)
        search = [str(build / name) for name in PROGRAM_DIRECTORIES]
        self.environment = {
            "PATH": ":".join([*search, "/usr/bin", "/bin", "/usr/sbin", "/sbin"]),
            "HOME": str(self.directory),
            "TMPDIR": str(self.directory),
            "LANG": "C.UTF-8",
            "WEFT_RUNTIME_DIR": str(self.runtime),
            "WEFT_DAEMON_LOG": str(self.daemon_log),
        } | sanitizer_environment(build)

    def give(self, path):
        """Makes a file the sandbox user's."""
        if self.user:
            os.chown(path, NOBODY, NOBODY)
        return path

    def write(self, name, content):
        """Makes a file, of text or bytes, in the working directory, and returns its path."""
        path = self.directory / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return self.give(path)

    def start(self, *command, env=None, root=False, **options):
        """`env` adds variables, or with None removes them. `root` keeps the tests' own user."""
        variables = {name: str(value) for name, value in (self.environment | (env or {})).items()
                     if value is not None}
        options.setdefault("wrapped", command[:2] == ("weft", "run"))
        process = Process(command, self._base / str(next(self._numbers)), env=variables,
                          cwd=self.directory, **({} if root else self.user) | options)
        self.processes.append(process)
        return process

    def run(self, *command, status=0, timeout=PATIENCE, **options):
        """Runs a command to its end, and checks its status unless that is None."""
        return self.start(*command, **options).finish(status, timeout)

    def forget_ended(self):
        """For a long test: releases the processes that have ended."""
        for process in [p for p in self.processes if p.status is not None]:
            self.processes.remove(process)
            process.destroy()

    def fabric(self, *options):
        """Brings up a fabric with these FABRIC OPTIONS, until the test ends."""
        if "WEFT_TEST_PROFILE" in os.environ and "--profile" not in options:
            options += ("--profile", os.environ["WEFT_TEST_PROFILE"])
        fabric = Fabric(self, f"f{len(self.fabrics) + 1}", [str(word) for word in options])
        self.fabrics.append(fabric)
        return fabric

    def running_fabrics(self):
        return json.loads(self.run("weft", "status", "--json").output)["fabrics"]

    def _event_log(self, fabric):
        try:
            events = self.run("weft", "events", "--fabric", fabric.name, status=None, timeout=3)
        except AssertionError:
            return f"the daemon of {fabric.name} does not answer"
        return events.output[-6000:]

    def report(self):
        """What a person needs to understand a failure. If this raised, pytest itself would end."""
        processes = [p for p in self.processes if "--json" not in p.command][-12:]
        logs = [self._event_log(fabric) for fabric in self.fabrics if fabric.alive()]
        return "\n".join([*map(str, processes), *logs, self.daemon_log.read_text()])

    def close(self):
        """Ends everything. Fails if a daemon has died or has written to standard error."""
        dead = [f.name for f in self.fabrics if f.expected_alive and not f.alive()]
        for process in self.processes:
            process.destroy()
        for directory in self.runtime.glob("*.weft-fabric"):
            subprocess.run([self.build / "bin/weft", "down", "--fabric", directory.stem],
                           env=self.environment, capture_output=True, timeout=PATIENCE,
                           **(self.user if directory_owner(directory) else {}))
        complaints = self.daemon_log.read_text()
        shutil.rmtree(self._base, ignore_errors=True)
        release_ports()
        assert not dead and not complaints, f"daemons that died: {dead}\n{complaints}"


def directory_owner(directory):
    try:
        return directory.stat().st_uid
    except FileNotFoundError:
        return NOBODY

"""A test's own directory, user and fabrics."""

import json
import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest_weft

from harness.fabric import Fabric
from harness.process import PATIENCE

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


class Sandbox(pytest_weft.Sandbox):
    """Runs commands in a fresh directory, as nobody if root started the tests, unless `as_root`.

    `weft` and the programs of tests/programs, examples and bench/programs are on its PATH.
    """

    fabric_class = Fabric

    def __init__(self, build, as_root=False):
        super().__init__()
        self.build = build
        self.directory = self._base / "home"
        self.directory.mkdir(mode=0o755)
        drops = not os.getuid() and not as_root
        self.user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if drops else {}
        for path in [self._base, self.directory, self.runtime, self.daemon_log]:
            self.give(path)
        if as_root:
            self._base.chmod(0o755)
        search = [str(build / name) for name in PROGRAM_DIRECTORIES]
        self.environment = {
            "PATH": ":".join([*search, "/usr/bin", "/bin", "/usr/sbin", "/sbin"]),
            "HOME": str(self.directory),
            "TMPDIR": str(self.directory),
            "LANG": "C.UTF-8",
        } | self._weft_variables() | sanitizer_environment(build)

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

    def start(self, *command, root=False, **options):
        """`root` keeps the tests' own user."""
        return super().start(*command, **({} if root else self.user) | options)

    def fabric(self, *options):
        if "WEFT_TEST_PROFILE" in os.environ and "--profile" not in options:
            options += ("--profile", os.environ["WEFT_TEST_PROFILE"])
        return super().fabric(*options)

    def running_fabrics(self):
        return json.loads(self.run("weft", "status", "--json").output)["fabrics"]

    def _end_fabrics(self):
        """Each as its owner, and with its hosts as the test left them, which tests `weft down`."""
        for directory in self.runtime.glob("*.weft-fabric"):
            subprocess.run([self.build / "bin/weft", "down", "--fabric", directory.stem],
                           env=self.environment, capture_output=True, timeout=PATIENCE,
                           **(self.user if directory_owner(directory) else {}))


def directory_owner(directory):
    try:
        return directory.stat().st_uid
    except FileNotFoundError:
        return NOBODY

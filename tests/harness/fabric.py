"""The plugin's fabric, with ways to ill-treat its daemon."""

import os
import signal
from contextlib import contextmanager

import pytest_weft

# A command with one of these words opens /tmp/xrc_domain*, whatever TMPDIR says. See own_tmp.c.
USERS_OF_TMP = {"XRC", "ibv_xsrq_pingpong"}


class Fabric(pytest_weft.Fabric):
    def __init__(self, sandbox, name, options):
        super().__init__(sandbox, name, options)
        self.roce = self.link == "roce"
        self.shortcut = not self.options["no-shortcut"]

    def _bring_up(self, *options):
        self.weft("up", *options, env={"ASAN_OPTIONS": "detect_leaks=1"})

    def start(self, host, *command, **options):
        if USERS_OF_TMP.intersection(command):
            command = ["sh", "-c", 'LD_PRELOAD=$LD_PRELOAD:$0 exec "$@"',
                       self.sandbox.build / "tests/harness/libown-tmp.so", *command]
        return super().start(host, *command, **options)

    @contextmanager
    def daemon_stopped(self):
        os.kill(self.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.pid, signal.SIGCONT)

    def kill_daemon(self):
        self.expected_alive = False
        os.kill(self.pid, signal.SIGKILL)
        pytest_weft.wait_until(lambda: not self.alive(), "the daemon to die")

    def down(self):
        self.expected_alive = False
        self.weft("down")

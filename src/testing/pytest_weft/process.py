"""Processes whose output goes to files, and waiting for conditions."""

from __future__ import annotations

import os
import random
import re
import shlex
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

PATIENCE = 60  # seconds; only a test that fails waits so long

T = TypeVar("T")

_reservations: list[socket.socket] = []


def wait_until(condition: Callable[[], T | None], what: str = "the condition",
               timeout: float = PATIENCE) -> T:
    """Returns the first true value that condition() gives."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        if time.monotonic() >= deadline:
            raise AssertionError(f"gave up after {timeout} s of waiting for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value


def free_port() -> int:
    """A TCP port below the ephemeral range, which no other caller gets before this test ends."""
    while True:
        port = random.SystemRandom().randrange(20000, 32000)
        reservation = socket.socket(socket.AF_UNIX)
        try:
            reservation.bind(f"\0weft-test-port-{port}")
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            reservation.close()
            continue
        _reservations.append(reservation)
        return port


def release_ports() -> None:
    while _reservations:
        _reservations.pop().close()


def is_listening(port: int) -> bool:
    return any(re.search(rf":{port:04X} 0+:0000 0A ", table.read_text())
               for table in Path("/proc/net").glob("tcp*"))


def process_state(pid: int) -> str | None:
    """The letter that ps shows, or None once the process has ended."""
    try:
        state = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()[0]
    except OSError:
        return None
    return None if state in "ZX" else state


def is_stopped(pid: int) -> bool:
    """By a signal, or because its host has crashed."""
    return process_state(pid) in ("T", "t")


class Process:
    """A command in a session of its own. Its standard input is a pipe.

    `wrapped` says that the command is a `weft run`. Other options go to subprocess.Popen.
    """

    def __init__(self, command: Iterable[object], log: Path, wrapped: bool = False,
                 **options: Any) -> None:
        self.command = [str(word) for word in command]
        self._wrapped = wrapped
        self._pid: int | None = None
        self._output, self._errors = Path(f"{log}.out"), Path(f"{log}.err")
        with self._output.open("wb") as output, self._errors.open("wb") as errors:
            self.popen = subprocess.Popen(self.command, stdin=subprocess.PIPE, stdout=output,
                                          stderr=errors, start_new_session=True, bufsize=0,
                                          **options)
        assert self.popen.stdin
        self._input = self.popen.stdin

    @property
    def output(self) -> str:
        """Its standard output so far."""
        return self._output.read_text(errors="replace")

    @property
    def errors(self) -> str:
        """Its standard error so far."""
        return self._errors.read_text(errors="replace")

    @property
    def status(self) -> int | None:
        """None while it runs; minus the signal's number if one ended it."""
        if self.popen.returncode is not None:
            return self.popen.returncode
        # It is not reaped before destroy(), so that its id cannot come to mean another group.
        end = os.waitid(os.P_PID, self.popen.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if end is None:
            return None
        return end.si_status if end.si_code == os.CLD_EXITED else -end.si_status

    @property
    def pid(self) -> int:
        """That of the program, not of the `weft run` above it."""
        if not self._wrapped:
            return self.popen.pid
        self._pid = self._pid or self.wait_until(self._find_program, "its program to start")
        return self._pid

    def _find_program(self) -> int | None:
        parent = self.popen.pid
        try:
            for child in Path(f"/proc/{parent}/task/{parent}/children").read_text().split():
                if b"WEFT_HOST=" in Path(f"/proc/{child}/environ").read_bytes():
                    return int(child)
        except OSError:
            pass
        return None

    def __repr__(self) -> str:
        return (f"$ {shlex.join(self.command)}\n[status {self.status}]\n"
                f"{self.output[-3000:]}{self.errors[-3000:]}")

    def wait_until(self, condition: Callable[[], T | None], what: str = "the condition",
                   timeout: float = PATIENCE) -> T:
        """Like wait_until(), but fails at once if this process ends first."""
        __tracebackhide__ = True

        def check() -> T | None:
            __tracebackhide__ = True
            ended = self.status is not None
            value = condition()
            if ended and not value:
                raise AssertionError(f"it ended while we waited for {what}:\n{self}")
            return value
        return wait_until(check, f"{what}, of {shlex.join(self.command)}", timeout)

    def wait_for(self, pattern: str, timeout: float = PATIENCE) -> re.Match[str]:
        """Waits until its output or its errors match a regular expression."""
        __tracebackhide__ = True
        return self.wait_until(lambda: re.search(pattern, self.output + self.errors, re.M),
                               repr(pattern), timeout)

    def wait_listening(self, port: int) -> Process:
        """For a TCP port of the machine. Fabric.wait() also knows rdma_cm and `--net own`."""
        __tracebackhide__ = True
        self.wait_until(lambda: is_listening(port), f"a listener on port {port}")
        return self

    def send(self, line: object = "") -> None:
        """Writes a line to its standard input."""
        self._input.write(f"{line}\n".encode())

    def signal(self, number: int) -> None:
        # `weft run` has reaped the program, so its id may be another process's by now.
        if self._wrapped and self.status is not None:
            raise ProcessLookupError(f"it has already ended:\n{self}")
        os.kill(self.pid, number)

    def stop(self) -> None:
        self.signal(signal.SIGSTOP)
        self.wait_until(lambda: process_state(self.pid) == "T", "it to stop")

    def resume(self) -> None:
        self.signal(signal.SIGCONT)

    def kill(self) -> Process:
        """Kills the program with SIGKILL unless it has ended, and waits until it has gone."""
        with suppress(ProcessLookupError):
            self.signal(signal.SIGKILL)
        return self.finish(None)

    def finish(self, status: int | None = 0, timeout: float = PATIENCE) -> Process:
        """Closes its input, waits for its end, and checks its status unless that is None."""
        __tracebackhide__ = True
        self._input.close()
        wait_until(lambda: self.status is not None, f"{shlex.join(self.command)} to end", timeout)
        if status is not None and self.status != status:
            raise AssertionError(f"expected status {status}:\n{self}")
        return self

    def destroy(self) -> None:
        """Kills all that is left of its process group."""
        with suppress(ProcessLookupError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self._input.close()
        self.popen.wait(PATIENCE)

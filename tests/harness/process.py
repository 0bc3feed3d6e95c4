"""Processes whose output goes to files, and waiting for conditions."""

import os
import random
import re
import shlex
import signal
import socket
import subprocess
import time
from pathlib import Path

PATIENCE = 60  # seconds; only a test that fails waits so long

_reservations = []


def wait_until(condition, what="the condition", timeout=PATIENCE):
    """Returns the first true value that condition() gives."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up after {timeout} s of waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value


def free_port():
    """A TCP port below the ephemeral range that no other run of these tests has been given."""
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


def release_ports():
    while _reservations:
        _reservations.pop().close()


def is_listening(port):
    for table in Path("/proc/net").glob("tcp*"):
        if re.search(rf":{port:04X} 0+:0000 0A ", table.read_text()):
            return True
    return False


def process_state(pid):
    """The letter that ps shows, or None once the process has ended."""
    try:
        state = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()[0]
    except OSError:
        return None
    return None if state in "ZX" else state


def is_stopped(pid):
    """By a signal, or by a tracer such as the warden."""
    return process_state(pid) in ("T", "t")


class Process:
    """A command in a session of its own. Its standard input is a pipe."""

    def __init__(self, command, log, wrapped=False, **options):
        self.command = [str(word) for word in command]
        self._wrapped = wrapped
        self._pid = None
        self._output, self._errors = Path(f"{log}.out"), Path(f"{log}.err")
        with self._output.open("wb") as output, self._errors.open("wb") as errors:
            self.popen = subprocess.Popen(self.command, stdin=subprocess.PIPE, stdout=output,
                                          stderr=errors, start_new_session=True, bufsize=0,
                                          **options)

    @property
    def output(self):
        return self._output.read_text(errors="replace")

    @property
    def errors(self):
        return self._errors.read_text(errors="replace")

    @property
    def status(self):
        """None while it runs; minus the signal's number if one ended it."""
        if self.popen.returncode is not None:
            return self.popen.returncode
        # It is not reaped before destroy(), so that its id cannot come to mean another group.
        end = os.waitid(os.P_PID, self.popen.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return end and (end.si_status if end.si_code == os.CLD_EXITED else -end.si_status)

    @property
    def pid(self):
        """That of the program, not of the `weft run` above it."""
        if not self._wrapped:
            return self.popen.pid
        self._pid = self._pid or self.wait_until(self._find_program, "its program to start")
        return self._pid

    def _find_program(self):
        parent = self.popen.pid
        try:
            for child in Path(f"/proc/{parent}/task/{parent}/children").read_text().split():
                if b"WEFT_HOST=" in Path(f"/proc/{child}/environ").read_bytes():
                    return int(child)
        except OSError:
            return None

    def __str__(self):
        return (f"$ {shlex.join(self.command)}\n[status {self.status}]\n"
                f"{self.output[-3000:]}{self.errors[-3000:]}")

    __repr__ = __str__

    def wait_until(self, condition, what="the condition", timeout=PATIENCE):
        """Like wait_until(), but fails at once if this process ends first."""
        def check():
            ended = self.status is not None
            value = condition()
            assert value or not ended, f"it ended while we waited for {what}:\n{self}"
            return value
        return wait_until(check, f"{what}, of {shlex.join(self.command)}", timeout)

    def wait_for(self, pattern, timeout=PATIENCE):
        """Waits until its output or its errors match, and returns the match."""
        return self.wait_until(lambda: re.search(pattern, self.output + self.errors, re.M),
                               repr(pattern), timeout)

    def wait_listening(self, port):
        """For a TCP port."""
        self.wait_until(lambda: is_listening(port), f"a listener on port {port}")
        return self

    def send(self, line=""):
        self.popen.stdin.write(f"{line}\n".encode())

    def signal(self, number):
        os.kill(self.pid, number)

    def stop(self):
        self.signal(signal.SIGSTOP)
        self.wait_until(lambda: process_state(self.pid) == "T", "it to stop")

    def resume(self):
        self.signal(signal.SIGCONT)

    def kill(self):
        """Kills the program with SIGKILL, and waits until it has gone."""
        self.signal(signal.SIGKILL)
        return self.finish(None)

    def finish(self, status=0, timeout=PATIENCE):
        """Closes its input, waits for its end, and checks its status unless that is None."""
        self.popen.stdin.close()
        wait_until(lambda: self.status is not None, f"{shlex.join(self.command)} to end", timeout)
        assert status is None or self.status == status, f"expected status {status}:\n{self}"
        return self

    def destroy(self):
        """Kills all that is left of its process group."""
        try:
            os.killpg(self.popen.pid, signal.SIGKILL)
        except ProcessLookupError:
            pass
        self.popen.stdin.close()
        self.popen.wait(PATIENCE)

"""What a benchmark is made of. Each bench/rows_*.py has a list, ROWS, of the Row defined here."""

import os
import random
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

BUILD = Path(os.environ["WEFT_BUILD"])
WEFT = str(BUILD / "bin/weft")
TIMEOUT = 120

Command = Sequence[object]


@dataclass(frozen=True)
class Probe:
    """One way to get a figure. Rows that share a Probe share its measurements."""

    name: str
    measure: Callable[[], float]


@dataclass(frozen=True)
class Row:
    """A figure of weft's. The limits are on its ratio to the peer's, or with no peer on itself."""

    subject: Probe
    unit: str
    peer: Probe | None = None
    at_most: float | None = None
    at_least: float | None = None


def program(name: str) -> str:
    """One of bench/programs."""
    return str(BUILD / "bench/programs" / name)


def free_port() -> int:
    """Below the ephemeral range, where no outgoing connection can take it first."""
    while True:
        port = random.randrange(10000, 20000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def pinned(side: int, command: Command) -> Command:
    """Side 0, the server, and side 1, the client, each get a CPU."""
    cpus = sorted(os.sched_getaffinity(0))
    return ["taskset", "-c", cpus[-1 if side else 0], *command]


def run(command: Command, timeout: float = TIMEOUT) -> str:
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, timeout=timeout)
    if result.returncode:
        raise RuntimeError(f"{' '.join(words)} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def is_listening(port: int, process: object = "self") -> bool:
    """In the network namespace of that process."""
    return any(f":{port:04X}" in fields[1] and fields[3] == "0A"
               for table in Path(f"/proc/{process}/net").glob("tcp*")
               for fields in map(str.split, table.read_text().splitlines()))


@contextmanager
def serving(command: Command, port: int,
            listens: Callable[[int], bool] | None = None) -> Iterator[None]:
    """Runs a server, pinned, from when it listens on the TCP port until the block ends."""
    words = [str(word) for word in pinned(0, command)]
    with (tempfile.TemporaryFile("w+") as log,
          subprocess.Popen(words, stdout=log, stderr=log) as server):
        try:
            deadline = time.monotonic() + TIMEOUT
            while not (listens(port) if listens else is_listening(port, server.pid)):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{' '.join(words)} did not listen:\n{log.read()}")
                time.sleep(0.005)
            yield
        finally:
            server.kill()


@dataclass(frozen=True)
class Fabric:
    name: str
    weft: str = WEFT

    def on(self, host: str, command: Command) -> Command:
        return [self.weft, "run", "--fabric", self.name, "--host", host, "--", *command]

    def fault(self, spec: str) -> None:
        run([self.weft, "fault", "--fabric", self.name, *spec.split()])


@contextmanager
def fabric(*options: str, weft: str = WEFT) -> Iterator[Fabric]:
    """A fresh fabric with these FABRIC OPTIONS, which cannot outlive this process."""
    holder = [weft, "run", "--private", *options, "--", "sh", "-c", "echo $WEFT_FABRIC; exec cat"]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as hold:
        assert hold.stdout
        yield Fabric(hold.stdout.readline().strip(), weft)

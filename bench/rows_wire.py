"""--wire between two network namespaces, over veth with MTU 9000, beside TCP on the same link."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager

from framework import TIMEOUT, WEFT, Command, Probe, Row, is_listening, pinned, run
from probes import MIB

SERVER = "192.0.2.1"
PORT = 18515


@contextmanager
def background(command: Command) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen([str(word) for word in command], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def namespace(unshare: Command) -> Iterator[int]:
    """The id of a process that is in the new namespace."""
    with background([*unshare, "--net", "sh", "-c", "echo; exec cat"]) as holder:
        if not holder.stdout or not holder.stdout.readline():
            raise RuntimeError("cannot make a network namespace")
        yield holder.pid


def inside(pid: int, *command: object) -> Command:
    return ["nsenter", "--target", pid, "--user", "--net", "--preserve-credentials", *command]


def across(server: Command, client: Command, mtu: int = 9000) -> str:
    """Runs the two on a fresh link, and returns what the client prints."""
    with namespace(["unshare", "--map-root-user"]) as a, namespace(inside(a, "unshare")) as b:
        run(inside(a, "ip", "link", "add", "eth0", "type", "veth", "peer", "eth0", "netns", b))
        for pid, address in [(a, SERVER), (b, "192.0.2.2")]:
            run(inside(pid, "ip", "address", "add", f"{address}/24", "dev", "eth0"))
            run(inside(pid, "ip", "link", "set", "eth0", "mtu", mtu, "up"))
        with background(inside(a, *pinned(0, server))) as process:
            deadline = time.monotonic() + TIMEOUT
            while not is_listening(PORT, a):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{server} did not listen")
                time.sleep(0.005)
            return run(inside(b, *pinned(1, client)))


def wire(tool: str, size: int, count: int, output: str, *flags: str) -> Probe:
    command = [WEFT, "run", "--private", "--wire", "eth0", "--", tool, "-F", "-x", 1, "-p", PORT,
               "-s", size, "-n", count, f"--output={output}", *flags]
    return Probe(f"wire: {' '.join([tool, *flags])}, {size:,} B",
                 lambda: float(across(command, [*command, SERVER]).split()[-1]))


def tcp(test: str, size: int, scale: float) -> Probe:
    command = ["qperf", "-lp", PORT]
    client = [*command, SERVER, "-t", 1, "-m", size, "-uu", test]
    return Probe(f"qperf {test} on veth",
                 lambda: float(across(command, client).split()[-2]) * scale)


TCP_BANDWIDTH = tcp("tcp_bw", 65536, 1 / MIB)

ROWS = [
    Row(wire("ib_write_bw", 65536, 20000, "bandwidth", "-N"), "MiB/s", TCP_BANDWIDTH, at_least=0.5),
    Row(wire("ib_read_bw", 65536, 20000, "bandwidth", "-N"), "MiB/s", TCP_BANDWIDTH),
    Row(wire("ib_send_lat", 8, 20000, "latency", "-e"), "us", tcp("tcp_lat", 8, 1e-3), at_most=3),
]

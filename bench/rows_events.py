"""Programs that sleep until their completions come, and more ranks than cores, beside TCP."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from framework import BUILD, Probe, Row, fabric, pinned, program, run
from probes import perftest, size_name, tcp

RANKS = 8
CPUS = sorted(os.sched_getaffinity(0))[:2]


@contextmanager
def busy_cores() -> Iterator[None]:
    """A process that never sleeps on each side's CPU."""
    with ExitStack() as stack:
        for side in [0, 1]:
            command = pinned(side, ["sh", "-c", "while :; do :; done"])
            hog = stack.enter_context(subprocess.Popen([str(word) for word in command]))
            stack.callback(hog.kill)
        yield


def beside_busy(probe: Probe) -> Probe:
    def measure() -> float:
        with busy_cores():
            return probe.measure()

    return Probe(f"{probe.name}, on busy cores", measure)


def epoll_ping(way: str, timeout: int) -> Probe:
    def measure() -> float:
        command = [program("epoll_ping"), way, 30_000, CPUS[0], CPUS[-1], timeout]
        with fabric() as net:
            return float(run(net.on("h1", command) if way == "verbs" else command))

    return Probe(f"{'SEND' if way == 'verbs' else 'TCP'} through epoll, 8 B"
                 + (", with a timeout" if timeout > 0 else ""), measure)


def allreduce(way: str, size: int, yields: bool) -> Probe:
    """Open MPI, with a rank on each host. It does not know that they share cores unless told."""
    transport = ({"pml": "ucx", "pml_ucx_devices": "any"} if way == "UCX" else
                 {"pml": "ob1", "osc": "^ucx", "btl": "tcp,self", "btl_tcp_if_include": "lo"})
    parameters = transport | {"mpi_yield_when_idle": str(int(yields))}
    command = ["taskset", "-c", ",".join(map(str, CPUS)), "mpirun.openmpi", "--allow-run-as-root",
               "--bind-to", "none", "-H", ",".join(f"h{rank + 1}" for rank in range(RANKS)),
               *(word for pair in parameters.items() for word in ["--mca", *pair]),
               BUILD / "bench/allreduce", size // 8, 1]

    def measure() -> float:
        with fabric("--hosts", str(RANKS)) as net:
            return float(run(net.on("h1", command)).split()[-1])

    return Probe(f"allreduce over {way}, {size_name(size)}, {RANKS} ranks on {len(CPUS)} cores"
                 + (", yielding" if yields else ""), measure)


BLOCKING = perftest("ib_send_lat", 8, "latency", "-e")
PINGS = [(BLOCKING, tcp(8, "latency"), 0.3),
         *((epoll_ping("verbs", timeout), epoll_ping("tcp", timeout), 0.85)
           for timeout in [-1, 1000])]

ROWS = [
    *(Row(subject, "us", peer, at_most=target) for subject, peer, target in PINGS),
    *(Row(beside_busy(subject), "us", beside_busy(peer), at_most=1) for subject, peer, _ in PINGS),
    *(Row(allreduce("UCX", size, yields), "us", allreduce("TCP", size, yields), at_most=0.5)
      for size in [8, 64 * 1024] for yields in [False, True]),
]

"""The stock benchmarks, and the floor. Latencies are means in us, and bandwidths in MiB/s."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from framework import BUILD, WEFT, Command, Probe, fabric, free_port, pinned, program, run, serving
from released import released_weft

MIB = 1 << 20
LATENCY, BANDWIDTH, RATE = "latency", "bandwidth", "message_rate"


def size_name(size: int) -> str:
    for unit, name in [(MIB, "MiB"), (1024, "KiB")]:
        if size >= unit:
            return f"{size // unit} {name}"
    return f"{size} B"


def iterations(size: int, small: int) -> int:
    """`small` for a small message, and for a large one enough to move 1 GiB."""
    return min(small, 1024 * MIB // size)


@contextmanager
def buffer_flags(shared: bool) -> Iterator[list[str]]:
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        file.truncate(16 * MIB)
        yield [f"--mmap={file.name}"] if shared else []


@cache
def perftest(tool: str, size: int, output: str, flags: str = "", options: str = "",
             idle_qps: int = 0, shared: bool = False, released: bool = False) -> Probe:
    """`output` is latency, bandwidth or message_rate; `options` are the fabric's.

    With `shared`, each side's buffer is a file in /dev/shm. With `released`, the last release runs.
    """
    fast = (shared or "send" in tool) and "--no-shortcut" not in options
    count = iterations(size, 400_000 if fast else 100_000)
    count *= 8 if output == "message_rate" and fast else 1
    command: Command = [tool, "-F", "-s", size, "-n", count // 32 * 32, f"--output={output}",
                        *(["-N"] if tool.endswith("bw") else []), *flags.split()]
    if idle_qps:
        shim = f"IDLE_QPS={idle_qps} LD_PRELOAD={BUILD}/bench/libidle-qps.so:$LD_PRELOAD"
        command = ["sh", "-c", f'{shim} exec "$@"', "sh", *command]

    def measure() -> float:
        port = free_port()
        weft = released_weft() if released else WEFT
        with (fabric(*options.split(), weft=weft) as net, buffer_flags(shared) as ours,
              buffer_flags(shared) as theirs,
              serving(net.on("h1", [*command, *theirs, "-p", port]), port)):
            client = net.on("h2", [*command, *ours, "-p", port, "h1"])
            return float(run(pinned(1, client)).split()[-1])

    notes = [size_name(size), options, f"{idle_qps:,} idle QPs" if idle_qps else "",
             "shared memory" if shared else "", "last release" if released else ""]
    return Probe(", ".join(filter(None, [f"{tool} {flags}".strip(), *notes])), measure)


@cache
def ucx(test: str, size: int, output: str) -> Probe:
    column, scale = {"latency": (3, 1), "bandwidth": (5, 1), "message_rate": (7, 1e-6)}[output]
    count = iterations(size, 3_200_000 if output == "message_rate" else 400_000)

    def measure() -> float:
        port = free_port()
        # Where it is built with MPI, it takes itself for a rank unless its input is a terminal.
        command = ["sh", "-c", 'UCX_TLS=sm exec ucx_perftest "$@" </dev/ptmx', "sh", "-p", port]
        with serving(command, port):
            text = run(pinned(1, [*command, "127.0.0.1", "-t", test, "-s", size, "-n", count,
                                  "-w", min(count // 10, 10000), "-f"]))
        return float(text.splitlines()[-1].split()[column]) * scale

    return Probe(f"UCX sm {test}", measure)


@cache
def tcp(size: int, output: str) -> Probe:
    test, scale = {"latency": ("tcp_lat", 1e-3), "bandwidth": ("tcp_bw", 1 / MIB)}[output]

    def measure() -> float:
        port = free_port()
        with serving(["qperf", "-lp", port], port):
            text = run(pinned(1, ["qperf", "-lp", port, "127.0.0.1", "-t", 1, "-m", size, "-uu",
                                  test]))
        return float(text.split()[-2]) * scale

    return Probe(f"qperf {test}", measure)


@cache
def by_pid(operation: str, size: int, output: str, parts: int = 1) -> Probe:
    def measure() -> float:
        micros = float(run(pinned(1, [program("by_pid"), operation, size, parts,
                                      iterations(size, 100_000) // parts])))
        return {"latency": micros, "bandwidth": size / MIB / micros * 1e6,
                "message_rate": 1 / micros}[output]

    return Probe(f"bare process_vm_{operation}v" + (f", {parts} parts" if parts > 1 else ""),
                 measure)

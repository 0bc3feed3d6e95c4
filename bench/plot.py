"""Measures latency and bandwidth against size, and draws them with gnuplot."""

import argparse
import subprocess

from framework import Probe
from probes import perftest, size_name, tcp, ucx
from run import figures

SIZES = [8, 256, 4096, 16384, 65536, 1 << 20]
SERIES = ["weft SEND", "weft WRITE", "UCX shared memory", "TCP loopback"]
PANELS = {"latency": "One-way latency (us)", "bandwidth": "Bandwidth (MiB/s)"}


def probes(size: int, output: str) -> list[Probe]:
    """One for each of the series."""
    kind = "lat" if output == "latency" else "bw"
    return [perftest(f"ib_send_{kind}", size, output), perftest(f"ib_write_{kind}", size, output),
            ucx(f"tag_{kind}", size, output), tcp(size, output)]


def script(results: dict[Probe, float]) -> str:
    ticks = ", ".join(f'"{size_name(size)}" {size}' for size in SIZES if size != 16384)
    lines = ["set terminal svg size 900,360 font 'sans,13' background 'white'",
             "set multiplot layout 1,2", "set logscale xy", "set grid", "set xrange [6:1500000]",
             f"set xtics ({ticks})", "set xlabel 'Message size'"]
    for output, title in PANELS.items():
        lines += [f"${output} << END",
                  *(" ".join(map(str, [size, *(results[p] for p in probes(size, output))]))
                    for size in SIZES),
                  "END", f"set title '{title}'",
                  "set key bottom right" if output == "bandwidth" else "unset key",
                  "plot " + ", ".join(f"${output} using 1:{i + 2} with linespoints lw 2 "
                                      f"pt {5 + 2 * i} ps 0.6 title '{name}'"
                                      for i, name in enumerate(SERIES))]
    return "\n".join([*lines, "unset multiplot", ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("picture", help="the SVG file to write")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    results = figures((probe for output in PANELS for size in SIZES
                       for probe in probes(size, output)), arguments.rounds)
    picture = subprocess.check_output(["gnuplot"], input=script(results).encode())
    with open(arguments.picture, "wb") as file:
        file.write(picture)


if __name__ == "__main__":
    main()

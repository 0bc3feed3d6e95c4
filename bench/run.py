"""Measures the rows of every rows_*.py, in turn and several times, and prints the figures."""

import argparse
import importlib
import math
import re
import statistics
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from framework import Probe, Row


def attempt(probe: Probe) -> float:
    """One probe that fails does not cost the figures of all the others."""
    try:
        value = probe.measure()
    except (RuntimeError, ValueError, LookupError, OSError, subprocess.SubprocessError) as error:
        print(f"  {probe.name}: {error}", file=sys.stderr)
        return math.nan
    print(f"  {probe.name}: {value:.4g}", file=sys.stderr)
    return value


def figures(probes: Iterable[Probe], rounds: int) -> dict[Probe, float]:
    """Each round takes every probe once, so that a slow spell falls on weft and its peers alike."""
    samples: dict[Probe, list[float]] = {probe: [] for probe in probes}
    for number in range(rounds):
        print(f"round {number + 1} of {rounds}", file=sys.stderr)
        for probe, values in samples.items():
            values.append(attempt(probe))
    return {probe: math.nan if any(map(math.isnan, values)) else statistics.median(values)
            for probe, values in samples.items()}


def figure(value: float, unit: str) -> str:
    if math.isnan(value):
        return "FAILED"
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def cells(row: Row, results: dict[Probe, float]) -> list[str]:
    judged = results[row.subject] / ((results[row.peer] or math.nan) if row.peer else 1)
    unit = "x" if row.peer else f" {row.unit}"
    target = ""
    if row.at_most is not None:
        target = f"at most {row.at_most:g}{unit}: {'met' if judged <= row.at_most else 'MISSED'}"
    if row.at_least is not None:
        target = f"at least {row.at_least:g}{unit}: {'met' if judged >= row.at_least else 'MISSED'}"
    beside = ([row.peer.name, figure(results[row.peer], row.unit), f"{judged:.2f}x"]
              if row.peer else ["", "", ""])
    return [row.subject.name, figure(results[row.subject], row.unit), *beside, target]


def print_table(lines: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*lines)]
    for line in [lines[0], ["-" * width for width in widths], *lines[1:]]:
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(line, widths)), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--rows", default="", help="only rows that match this, as 'FILE: NAME'")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    rows = [row for path in sorted(Path(__file__).parent.glob("rows_*.py"))
            for row in importlib.import_module(path.stem).ROWS
            if re.search(arguments.rows, f"{path.stem[len('rows_'):]}: {row.subject.name}")]
    if not rows or arguments.rounds < 1:
        parser.error("that leaves nothing to measure")
    results = figures((probe for row in rows for probe in [row.subject, row.peer] if probe),
                      arguments.rounds)
    print_table([["On weft", "Result", "Beside", "Result", "Ratio", "Target"],
                 *(cells(row, results) for row in rows)])
    sys.exit(any(map(math.isnan, results.values())))


if __name__ == "__main__":
    main()

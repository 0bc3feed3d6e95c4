"""Time and memory at full size, beside those at a tenth of it."""

import json

from framework import BUILD, WEFT, Probe, Row, fabric, run

SIZES = [("qps", 10_000, 1000, "QPs"), ("regions", 100_000, 10_000, "regions"),
         ("mib", 16_384, 1638, "MiB in an untouched region"), ("hosts", 256, 26, "hosts")]


def scale(kind: str, count: int, name: str, column: int, per: int = 1) -> Probe:
    def measure() -> float:
        with fabric("--hosts", str(count if kind == "hosts" else 4)) as net:
            pid = json.loads(run([WEFT, "status", "--fabric", net.name, "--json"]))["pid"]
            figures = run(net.on("h1", [BUILD / "tests/programs/scale", kind, count, pid]))
        return float(figures.split()[column]) / per

    return Probe(f"scale: {['time', 'memory'][column]} of {name}", measure)


ROWS = [
    *(Row(scale(kind, full, f"{full:,} {name}", column), unit,
          scale(kind, tenth, f"{tenth:,}", column), at_most=12)
      for kind, full, tenth, name in SIZES for column, unit in enumerate(["s", "KiB"])),
    Row(scale("qps", 10_000, "an idle QP", 1, per=10_000), "KiB", at_most=16),
]

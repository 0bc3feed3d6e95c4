"""The packet engine, which carries whatever a fault, a capture or --check must see."""

from framework import Row
from probes import BANDWIDTH, RATE, perftest

ENGINE = "--no-shortcut"

ROWS = [
    *(Row(perftest(tool, 8, RATE, options=ENGINE), "M/s",
          perftest(tool, 8, RATE, options=ENGINE, released=True), at_least=3.0)
      for tool in ["ib_send_bw", "ib_write_bw"]),
    Row(perftest("ib_write_bw", 64 * 1024, BANDWIDTH, options=ENGINE), "MiB/s",
        perftest("ib_write_bw", 64 * 1024, BANDWIDTH), at_least=0.5),
]

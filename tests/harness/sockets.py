"""Programs under `weft sockets`, and what they report."""

import json
from collections import Counter

from harness.sandbox import ROOT

PYTHON = "/usr/bin/python3"


class Switch:
    """One end's options for `weft sockets`, and the file that its processes report to."""

    def __init__(self, fabric, host, *options):
        self.fabric = fabric
        self.host = host
        self.report = fabric.sandbox.write(f"report-{host}-{id(self)}", "")
        self.prefix = ["weft", "sockets", "--report", self.report, *options, "--"]

    def start(self, *command, **options):
        return self.fabric.start(self.host, *self.prefix, *command, **options)

    def run(self, *command, **options):
        return self.fabric.run(self.host, *self.prefix, *command, **options)

    def reports(self):
        return [json.loads(line) for line in self.report.read_text().splitlines()]

    def totals(self):
        """The counters, summed over the processes that have ended."""
        return sum((Counter({name: value for name, value in report.items()
                             if isinstance(value, int) and name != "pid"})
                    for report in self.reports()), Counter())

    def assert_all_on_rdma(self, sent=1, received=1):
        totals = self.totals()
        assert totals["rdma_sent"] >= sent and totals["rdma_received"] >= received, self.reports()
        assert not totals["tcp_sent"] and not totals["tcp_received"], self.reports()


def script(sandbox, name):
    """The command for one of tests/sockets/*.py."""
    return [PYTHON, "-S", "-u", sandbox.write(name, (ROOT / "tests/sockets" / name).read_text())]

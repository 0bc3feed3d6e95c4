"""Runs the tests that Debian's python3-pyverbs ships, each in a process of its own.

Prints a JSON line for each: its name, its outcome and the reason. Vendors' tests are left out.
"""

import gzip
import json
import os
import signal
import sys
import unittest
from pathlib import Path

SHIPPED = Path("/usr/share/doc/rdma-core/tests")
VENDORS = ("test_mlx5", "test_efa", "test_cuda")


def unpack():
    package = Path.cwd() / "suite" / "tests"
    package.mkdir(parents=True)
    for path in SHIPPED.glob("*.py*"):
        if not path.name.startswith(VENDORS):
            content = path.read_bytes()
            (package / path.name.removesuffix(".gz")).write_bytes(
                gzip.decompress(content) if path.suffix == ".gz" else content)
    sys.path[:0] = [str(package.parent), str(package)]


def flatten(suite):
    for item in suite:
        yield from flatten(item) if isinstance(item, unittest.TestSuite) else [item]


def report(test, outcome, reason=""):
    print("\nRESULT", json.dumps([test.id().removeprefix("tests."), outcome, reason]), flush=True)


def run_alone(test):
    pid = os.fork()
    if pid:
        if status := os.waitpid(pid, 0)[1]:
            report(test, "error", f"wait status {status}")
        return
    signal.alarm(120)
    result = test.run(unittest.TestResult())
    outcomes = [("fail", result.failures), ("error", result.errors), ("skip", result.skipped)]
    report(test, *next(((name, found[0][1]) for name, found in outcomes if found), ("pass",)))
    os._exit(0)


def main():
    unpack()
    __import__("args_parser").parser.parse_args()
    for module in __import__("tests").__test_modules__:
        for test in flatten(unittest.defaultTestLoader.loadTestsFromModule(module)):
            run_alone(test)


if __name__ == "__main__":
    main()

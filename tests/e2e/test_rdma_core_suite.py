"""rdma-core's own tests. docs/verbs.md lists the skips."""

import json
import re
from fnmatch import fnmatch

import pytest

from harness import ROOT


def documented_skips():
    section = (ROOT / "docs/verbs.md").read_text().split("## rdma-core's test suite")[1]
    return [pattern for row in re.findall(r"^\| (`.*?) \|", section, re.M)
            for pattern in re.findall("`(.*?)`", row)]


@pytest.mark.parametrize("options", [
    "--link roce", "--link roce --no-shortcut", "--link ib",
    pytest.param("--link roce --adapters 2", marks=pytest.mark.exhaustive)])
def test_rdma_core_suite(sandbox, options):
    runner = sandbox.write("run.py", (ROOT / "tests/harness/rdma_core_suite.py").read_text())
    fabric = sandbox.fabric(*options.split())
    output = fabric.run("h1", "/usr/bin/python3", runner, timeout=600).output
    results = [json.loads(line) for line in re.findall("^RESULT (.*)", output, re.M)]
    assert [result for result in results if result[1] not in ("pass", "skip")] == []
    assert [result for result in results if result[1] == "skip"
            and not any(fnmatch(result[0], f"*{each}") for each in documented_skips())] == []
    assert sum(result[1] == "pass" for result in results) >= 135

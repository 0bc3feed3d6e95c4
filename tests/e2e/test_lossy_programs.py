"""Stock programs get the right data over a link that drops, repeats, reorders and corrupts.

WEFT_LOSSY_SEEDS=20 runs that many seeds of each. Most of the time goes in waiting for timeouts.
"""

import os
import re

import pytest

from harness.cm import run_cm_pair
from harness.mpi import UCX, run_mpi_job

SEEDS = range(1, int(os.environ.get("WEFT_LOSSY_SEEDS", 1)) + 1)
PATIENCE = 240


@pytest.fixture(params=SEEDS)
def lossy(sandbox, request):
    """Odd seeds are on RoCE, whose timeouts are shorter."""
    fabric = sandbox.fabric("--seed", request.param, "--link", ["ib", "roce"][request.param % 2])
    fabric.fault("lossy h1 drop=2% duplicate=2% reorder=2% corrupt=2%")
    return fabric


def assert_it_fired(fabric):
    assert fabric.status()["faults"][0]["fired"] > 0


def test_rping(lossy):
    options = ["-V", "-v", "-C", 5, "-S", 10000]
    _, client = run_cm_pair(lossy, ["rping", "-s", *options], ["rping", "-c", "-a", "h1", *options],
                            timeout=PATIENCE)
    assert "ping data: rdma-ping-4: " in client.output
    assert_it_fired(lossy)


def test_rstream(lossy):
    options = ["-T", "v", "-T", "b", "-S", 65536, "-C", 4, "-I", 1]
    server, client = run_cm_pair(lossy, ["rstream", *options], ["rstream", "-s", "h1", *options],
                                 timeout=PATIENCE)
    assert re.search(r"^custom +64k +4 +1 +512k ", client.output, re.M)
    assert "verification failed" not in server.output + client.output
    assert_it_fired(lossy)


def test_mpi_job(lossy):
    """UCX would wait a second for each lost ACK, with eight ranks spinning meanwhile."""
    run_mpi_job(lossy, UCX, env={"UCX_RC_TIMEOUT": "30ms"}, timeout=PATIENCE)
    assert_it_fired(lossy)

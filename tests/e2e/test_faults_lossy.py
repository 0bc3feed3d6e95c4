"""Stock programs get the right data over a link that drops, repeats, reorders and corrupts.

The MPI job is dear, and runs for one seed unless WEFT_MPI_SEEDS=20 asks for more.
"""

import os

import pytest

from harness.cm import start_listener
from harness.mpi import UCX, run_mpi_job

SEEDS = range(1, 21)
MPI_SEEDS = range(1, int(os.environ.get("WEFT_MPI_SEEDS", 1)) + 1)


def lossy_fabric(sandbox, seed):
    """Most are RoCE, where rdma_cm's ACK timeout is 0.5 s and not 2 s."""
    fabric = sandbox.fabric("--seed", seed, "--link", "roce" if seed % 5 else "ib")
    fabric.fault("lossy h2 drop=2% duplicate=2% reorder=2% corrupt=2%")
    return fabric


def assert_every_effect(fabrics):
    counts = [fabric.status()["faults"][0]["packets"] for fabric in fabrics]
    for effect in ["dropped", "duplicated", "reordered", "corrupted"]:
        assert sum(count[effect] for count in counts) > 0


def run_cm_pairs(sandbox, server, client):
    """All seeds run at once, since a timeout is all waiting.

    A server need not end: as on Linux, a DREQ is not repeated once its sender has exited.
    """
    fabrics = [lossy_fabric(sandbox, seed) for seed in SEEDS]
    servers = [start_listener(fabric, "h1", *server) for fabric in fabrics]
    clients = [fabric.start("h2", *client) for fabric in fabrics]
    for process in clients:
        process.finish()
    assert_every_effect(fabrics)
    return servers, clients


def test_rping(sandbox):
    options = ["-V", "-v", "-C", 4, "-S", 30000]
    _, clients = run_cm_pairs(sandbox, ["rping", "-s", *options],
                              ["rping", "-c", "-a", "h1", *options])
    for client in clients:
        assert "ping data: rdma-ping-3: " in client.output and "mismatch" not in client.errors


def test_rstream(sandbox):
    options = ["-T", "v", "-T", "b", "-S", 20000, "-C", 5, "-I", 2]
    servers, clients = run_cm_pairs(sandbox, ["rstream", *options],
                                    ["rstream", "-s", "h1", *options])
    assert all("custom" in client.output for client in clients)
    assert not any("verification failed" in side.output for side in servers + clients)


@pytest.mark.parametrize("seed", MPI_SEEDS)
def test_mpi_job(sandbox, seed):
    """UCX would wait a second for each lost ACK, with eight ranks spinning meanwhile."""
    fabric = lossy_fabric(sandbox, seed)
    run_mpi_job(fabric, UCX, env={"UCX_RC_TIMEOUT": "10ms"}, timeout=240)
    assert_every_effect([fabric])

"""Stock programs that check their data, on a link that does everything wrong."""

import os

from harness.cm import start_listener

SEEDS = range(1, int(os.environ.get("WEFT_SEEDS", 20)) + 1)
MPI_JOBS_AT_ONCE = 5
LOSSY = "lossy h2 drop=2% duplicate=2% reorder=2% corrupt=2%"


def lossy_fabrics(sandbox):
    """Most are RoCE, where rdma_cm's ACK timeout is 0.5 s and not 2 s."""
    fabrics = [sandbox.fabric("--seed", seed, "--link", "roce" if seed % 5 else "ib")
               for seed in SEEDS]
    for fabric in fabrics:
        fabric.fault(LOSSY)
    return fabrics


def assert_every_effect(fabrics):
    counts = [fabric.status()["faults"][0]["packets"] for fabric in fabrics]
    for effect in ["dropped", "duplicated", "reordered", "corrupted"]:
        assert sum(count[effect] for count in counts) > 0


def run_cm_pairs(sandbox, server, client):
    """All seeds run at once, since a timeout is all waiting.

    A server need not end: as on Linux, a DREQ is not repeated once its sender has exited.
    """
    fabrics = lossy_fabrics(sandbox)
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


def test_mpi(sandbox):
    def rank(host):
        return ["-np", 1, "weft", "run", "--host", host, "--",
                sandbox.build / "tests/mpi/collectives"]

    def scratch(fabric):
        """Launchers that start together race to make a session directory in the same place."""
        (sandbox.directory / fabric.name).mkdir()
        return sandbox.give(sandbox.directory / fabric.name)

    settings = {"UCX_TLS": "rc_verbs,ud_verbs,self", "UCX_RC_TIMEOUT": "4ms",
                "UCX_UD_TIMER_TICK": "2ms", "OMPI_MCA_pml": "ucx", "OMPI_MCA_osc": "ucx",
                "OMPI_MCA_btl": "self", "OMPI_MCA_pml_ucx_tls": "any",
                "OMPI_MCA_pml_ucx_devices": "any", "OMPI_MCA_mpi_yield_when_idle": 1}
    fabrics = lossy_fabrics(sandbox)
    for first in range(0, len(fabrics), MPI_JOBS_AT_ONCE):
        jobs = [fabric.start("h1", "mpirun", "--oversubscribe", "--bind-to", "none", *rank("h1"),
                             ":", *rank("h2"), env=settings | {"TMPDIR": scratch(fabric)})
                for fabric in fabrics[first:first + MPI_JOBS_AT_ONCE]]
        for job in jobs:
            assert job.finish().output.count("all values are right") == 2
    assert all(fabric.status()["faults"][0]["fired"] for fabric in fabrics)
    assert_every_effect(fabrics)

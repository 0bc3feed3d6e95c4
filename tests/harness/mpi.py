"""The MPI jobs of tests/mpi."""

import re

from harness.packages import version

HOSTS = ["h1", "h2", "h3", "h4"]
PLAIN_LAUNCHERS = {"openmpi": ["mpirun.openmpi", "-H"], "mpich": ["mpirun.mpich", "-hosts"]}

# With these Open MPI fails if it cannot use UCX, where by itself it would fall back to TCP.
UCX = {"pml": "ucx", "osc": "ucx", "pml_ucx_devices": "any"}
# Open MPI 5 has no pt2pt, and beside pml cm it can make a window only through UCX.
LIBFABRIC = {"pml": "cm", "mtl": "ofi"} | ({"osc": "pt2pt"} if version("openmpi-bin") < (5, 0)
                                           else {"osc": "ucx", "osc_ucx_devices": "any"})
UCX_EXPORTS = ["-x", "UCX_TLS=rc_verbs,ud_verbs,self"]


def run_mpi_job(fabric, parameters, **options):
    """Two ranks on each host. Checks that all eight have found their values right."""
    parameters = {"mpi_yield_when_idle": 1} | parameters
    job = fabric.run("h1", "mpirun", "-H", ",".join(f"{host}:2" for host in HOSTS),
                     "--bind-to", "none", *UCX_EXPORTS,
                     *(word for pair in parameters.items() for word in ["--mca", *pair]),
                     fabric.sandbox.build / "tests/mpi/openmpi/collectives", **options)
    ranks = re.findall(r"^rank (\d) of 8 on (\w+): all values are right", job.output, re.M)
    assert sorted(ranks) == [(str(rank), HOSTS[rank // 2]) for rank in range(8)], job
    assert "UCX  ERROR" not in job.output, job

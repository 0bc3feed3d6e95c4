"""The Open MPI job of tests/mpi, launched as docs/programs.md describes."""

import re

HOSTS = ["h1", "h2", "h3", "h4"]
AGENT = '#!/bin/sh\nhost=$1; shift\nexec weft run --host "$host" -- sh -c "$*"\n'

# Debian's Open MPI has these switched off, and takes UCX only for Mellanox adapters unless told.
UCX = {"pml": "ucx", "osc": "ucx", "pml_ucx_devices": "any"}
LIBFABRIC = {"pml": "cm", "mtl": "ofi", "osc": "pt2pt"}


def run_mpi_job(fabric, parameters, **options):
    """Two ranks on each host. Checks that all eight have found their values right."""
    agent = fabric.sandbox.write("weft-ssh", AGENT)
    agent.chmod(0o755)
    parameters = {"plm_rsh_agent": agent, "mpi_yield_when_idle": 1} | parameters
    job = fabric.run("h1", "mpirun", "-H", ",".join(f"{host}:2" for host in HOSTS),
                     "--bind-to", "none", "-x", "UCX_TLS=rc_verbs,ud_verbs,self",
                     *(word for pair in parameters.items() for word in ["--mca", *pair]),
                     fabric.sandbox.build / "tests/mpi/collectives", **options)
    ranks = re.findall(r"^rank (\d) of 8: all values are right", job.output, re.M)
    assert sorted(ranks) == list("01234567"), job

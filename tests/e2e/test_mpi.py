"""MPI jobs, started as their users would on a cluster."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from harness import Fabric, wait_until
from harness.mpi import HOSTS, LIBFABRIC, PLAIN_LAUNCHERS, UCX, run_mpi_job
from harness.network import two_machines
from harness.packages import version
from harness.process import process_state


def run_plainly(fabric, mpi, *options, **more):
    """One rank on each of two hosts, with no option but the hosts."""
    job = fabric.run("h1", *PLAIN_LAUNCHERS[mpi], "h2,h3", *options,
                     fabric.sandbox.build / f"tests/mpi/{mpi}/collectives", **more)
    assert sorted(re.findall(r"^rank (\d) of 2 on (\w+): all values are right", job.output,
                             re.M)) == [("0", "h2"), ("1", "h3")], job
    return job


@pytest.mark.parametrize("mpi", PLAIN_LAUNCHERS)
def test_a_job_with_no_options_uses_the_fabric(sandbox, link, mpi):
    """The recipes in docs/programs.md do the same on the shared network."""
    fabric = sandbox.fabric("--link", link, "--net", "own")
    job = run_plainly(fabric, mpi, weft=["--require-traffic"])
    assert "UCX " not in job.output + job.errors
    for host in ["h2", "h3"]:
        # The largest alltoall alone.
        assert 4 * fabric.counters(host)["port_xmit_data"] >= 128 * 1024


@pytest.mark.parametrize("mpi", PLAIN_LAUNCHERS)
def test_the_launcher_hears_nothing_of_a_host_that_is_off(sandbox, net, mpi):
    """A second job shows how soon it would: there a rank is killed, and its host lives."""
    fabric = sandbox.fabric("--net", net)

    def launch(hosts):
        job = fabric.start("h1", *PLAIN_LAUNCHERS[mpi], hosts,
                           sandbox.build / f"tests/mpi/{mpi}/idle", weft=["--kill-on-exit"])
        return job, [int(job.wait_for(rf"rank {rank} is process (\d+)\n")[1]) for rank in [0, 1]]

    # In turn: of two Open MPI jobs that make a host's session directory at once, one may fail.
    job, ranks = launch("h2,h3")
    control, control_ranks = launch("h2,h4")
    before = job.output + job.errors
    fabric.fault("power-off h3")
    wait_until(lambda: not process_state(ranks[1]), "the rank on h3 to die")
    os.kill(control_ranks[1], signal.SIGKILL)
    assert control.finish(None).status
    assert job.status is None and process_state(ranks[0]) and job.output + job.errors == before


def test_open_mpi_without_ucx_still_runs(sandbox, ib):
    listing = subprocess.check_output(["ompi_info", "--path", "pkglibdir", "--parsable"], text=True)
    components = sandbox.directory / "components"
    components.mkdir()
    for file in Path(listing.strip().split(":")[-1]).glob("mca_*.so"):
        if not re.search("ucx|uct|ucc", file.name):
            (components / file.name).symlink_to(file)
    env = {"OMPI_MCA_mca_base_component_path": components}
    if version("openmpi-bin") >= (5, 0):  # its components are built in, and can only be excluded
        env |= {f"OMPI_MCA_{kind}": "^ucx,uct,ofi" for kind in ["pml", "osc", "btl", "mtl"]}
    job = run_plainly(ib, "openmpi", env=env, weft=["--require-traffic"], status=67)
    assert "moved no RDMA data" in job.errors


def test_open_mpi_can_be_told_to_use_tcp(sandbox):
    """On a machine with an IPv6 address, which Open MPI 5 by itself cannot reach from itself."""
    machine, _ = two_machines(sandbox)
    sandbox.fabrics.append(fabric := Fabric(machine, "tcp", []))
    run_plainly(fabric, "openmpi", "--allow-run-as-root", "--mca", "pml", "ob1",
                "--mca", "osc", "^ucx", weft=["--require-traffic"], status=67)


@pytest.mark.parametrize("link, parameters", [("ib", UCX), ("roce", UCX), ("ib", LIBFABRIC)],
                         ids=["ib-ucx", "roce-ucx", "ib-libfabric"])
def test_open_mpi(sandbox, link, parameters):
    fabric = sandbox.fabric("--link", link)
    run_mpi_job(fabric, parameters)
    for host in HOSTS:
        # The largest alltoall alone: two ranks each send 128 KiB to six ranks on other hosts.
        assert 4 * fabric.counters(host)["port_xmit_data"] >= 2 * 6 * 128 * 1024

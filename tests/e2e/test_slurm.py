"""The recipe of docs/wire.md, with Slurm's daemons on two machines that are network namespaces."""

import os
import re
import shlex
import signal
from contextlib import suppress

import pytest

from harness.network import two_machines
from harness.sandbox import ROOT

pytestmark = pytest.mark.exhaustive

CONFIGURATION = """
ClusterName=test
SlurmctldHost=machine1(192.0.2.1)
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
TaskProlog={home}/prolog
MailProg=/bin/true
StateSaveLocation={home}/state
SlurmctldPidFile={home}/controller.pid
SlurmdSpoolDir={home}/%n
SlurmdPidFile={home}/%n.pid
TmpFS={home}/%n
SlurmdParameters=config_overrides
MessageTimeout=60
NodeName=machine1 NodeAddr=192.0.2.1 CPUs=2
NodeName=machine2 NodeAddr=192.0.2.2 CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""

# Real machines would each have a /tmp of their own.
PROLOG = """#!/bin/sh
echo export WEFT_RUNTIME_DIR=$WEFT_RUNTIME_DIR/$SLURMD_NODENAME
"""

MPI_OVER_UCX = {"OMPI_MCA_pml": "ucx", "OMPI_MCA_osc": "ucx", "OMPI_MCA_btl": "self",
                "OMPI_MCA_pml_ucx_tls": "any", "OMPI_MCA_pml_ucx_devices": "any",
                "OMPI_MCA_mpi_yield_when_idle": 1, "UCX_TLS": "rc_verbs,ud_verbs,self"}


@pytest.fixture
def cluster(sandbox):
    machines = first, _ = two_machines(sandbox, 9000)
    user = first.run("id", "-un").output.strip()
    sandbox.write("prolog", PROLOG).chmod(0o755)
    sandbox.environment["SLURM_CONF"] = sandbox.write(
        "slurm.conf", CONFIGURATION.format(user=user, home=sandbox.directory))
    controller = first.start("slurmctld", "-D")
    for number, machine in enumerate(machines, 1):
        machine.run("mkdir", f"machine{number}")
        machine.start("slurmd", "-D")
    controller.wait_until(lambda: first.run("sinfo", "-h", "-o", "%D %t", status=None).output
                          == "2 idle\n", "both nodes")
    yield machines
    # A step that has failed leaves its slurmstepd, in a session of its own.
    for machine in machines:
        inside = machine.run("pgrep", "--ns", machine.pid, "--nslist", "net", "slurmstepd",
                             root=True, status=None)
        for pid in inside.output.split():
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)


def test_the_recipe_runs_two_ranks_on_each_machine(sandbox, cluster):
    first, second = cluster
    recipe = re.search(r"^\| Slurm \| `(.*?)`", (ROOT / "docs/wire.md").read_text(), re.M)[1]
    program = sandbox.build / "tests/mpi/openmpi/collectives"
    second.filter("counter")
    job = first.run("salloc", "-N", 2, "--ntasks-per-node", 2, "sh", "-c",
                    recipe.replace("./app", shlex.quote(str(program))), env=MPI_OVER_UCX)
    assert sorted(re.findall(r"on (\w+): all values are right", job.output)) == [
        "machine1", "machine1", "machine2", "machine2"]
    assert int(re.search(r"bytes (\d+)", second.configure("nft list ruleset").output)[1]) > 200000
    assert not list(sandbox.runtime.glob("*/*"))

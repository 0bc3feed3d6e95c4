"""The recipes of docs/programs.md, run as they are written."""

import json
import platform
import re
from typing import NamedTuple

import pytest

from harness import ROOT, SANITIZED
from harness.network import AM_ROOT, two_machines
from harness.pages import blocks_in, missing_lines, sections

KIB, MIB = 1 << 10, 1 << 20
RECIPES = sections("programs.md", 3)


class Expected(NamedTuple):
    received: dict  # the least that each host must receive, in bytes, in each fabric of the recipe
    quick: tuple = ()  # the link layers on which `make test` runs it
    job: str = ""  # the MPI that ./job is to be built with


EXPECTED = {
    # The job's largest alltoall alone.
    "Open MPI": Expected({"h2": 128 * KIB, "h3": 128 * KIB}, ("ib", "roce"), "openmpi"),
    "MPICH": Expected({"h2": 128 * KIB, "h3": 128 * KIB}, ("ib", "roce"), "mpich"),
    "NetPIPE": Expected({"h1": 5 * 96 * KIB, "h2": 5 * 96 * KIB}),
    "HPC Challenge": Expected({"h1": MIB, "h2": MIB}),
    "UCX": Expected({"h2": 10 * MIB}, ("ib",)),
    "libfabric": Expected({"h1": 5 * MIB, "h2": 5 * MIB}, ("ib", "roce")),
    "Gloo": Expected({"h1": 4, "h2": 4}),
    "Ceph": Expected({"h1": 4 * MIB, "h2": 4 * MIB}),
    "QEMU": Expected({"h2": 4 * MIB}, ("ib",)),
    "tgt": Expected({"h1": 4 * MIB, "h2": 4 * MIB}),
    "DAPL": Expected({"h1": 6400 * KIB, "h2": 6400 * KIB}),
    "rdma-core's tests": Expected({}, ("ib",)),
}

# A recipe's fabric is private, and ends with it. So this function stands in for `weft` in the
# recipe's own shell: it adds the case's options, and has the fabric's status saved after the job.
PRELUDE = """
weft() {
    added=
    for word; do
        shift
        if [ "$word" = -- ] && [ -z "$added" ]; then
            set -- "$@" $OPTIONS -- sh -ec '"$@"; weft status --json >"$(mktemp "$0")"' \\
                "$HOME/status.XXXX"
            added=yes
        else
            set -- "$@" "$word"
        fi
    done
    command weft "$@"
}
exec 2>&1
"""


def cases():
    for name, expected in EXPECTED.items():
        for link in ["ib", "roce"]:
            for path in ["shortcut", "engine"]:
                quick = link in expected.quick and path == "shortcut"
                word = re.sub(r"\W+", "_", name)
                yield pytest.param(name, link, path, id=f"{word}-{link}-{path}",
                                   marks=[] if quick else pytest.mark.exhaustive)


def run_recipe(sandbox, script, *options):
    """Returns what it printed. Recipes use fixed TCP ports, so each has a machine of its own."""
    machine, _ = two_machines(sandbox)
    env = {"OPTIONS": " ".join(options), "PATH": f"{sandbox.build}/bin:/usr/bin:/bin"}
    if not AM_ROOT:  # the machine's user namespace calls us root
        env |= {"OMPI_ALLOW_RUN_AS_ROOT": 1, "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1}
    return machine.run("sh", "-ec", PRELUDE + script, env=env, timeout=240).output


def bytes_received(status):
    return {host["name"]: 4 * host["ports"][0]["counters"]["port_rcv_data"]
            for host in status["hosts"]}


@pytest.mark.parametrize("name, link, path", cases(), indirect=["link", "path"])
def test_recipe(sandbox, name, link, path):
    if name == "DAPL" and platform.freedesktop_os_release().get("VERSION_CODENAME") != "bookworm":
        pytest.skip("later releases of Debian have no DAPL")
    if name in ("QEMU", "tgt") and "thread" in SANITIZED:
        pytest.skip("ThreadSanitizer cannot follow the coroutines of QEMU and qemu-img")
    blocks, expected = dict(blocks_in(RECIPES[name])), EXPECTED[name]
    lines = blocks.get("text", "").splitlines()
    if expected.job:
        (sandbox.directory / "job").symlink_to(
            sandbox.build / f"tests/mpi/{expected.job}/collectives")
        lines += [f"rank {rank} of 2 on h{rank + 2}: all values are right" for rank in [0, 1]]

    output = run_recipe(sandbox, blocks["sh"], "--link", link, *path)

    assert lines and not missing_lines(lines, output)
    assert not re.search(r"UCX +(WARN|ERROR)|check failed", output)
    fabrics = [json.loads(file.read_text()) for file in sandbox.directory.glob("status.*")]
    assert len(fabrics) == blocks["sh"].count("--require-traffic") > 0
    for status in fabrics:
        assert (status["options"]["link"], status["options"]["no-shortcut"]) == (link, bool(path))
        received = bytes_received(status)
        assert all(received[host] >= least for host, least in expected.received.items()), received


def test_every_recipe_is_run_and_its_packages_are_installed():
    assert list(RECIPES) == list(EXPECTED)
    for name, text in RECIPES.items():
        groups = ["test*.txt"] + ([] if EXPECTED[name].quick else ["exhaustive.txt"])
        listed = {package for group in groups for file in (ROOT / "scripts/packages").glob(group)
                  for package in re.findall(r"^[^#\s]+", file.read_text(), re.M)}
        named = re.match(r"\nPackages: `(.*?)`\.", text)[1].split("`, `")
        assert set(named) <= listed, name

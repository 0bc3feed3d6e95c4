"""Machines made of network namespaces, and a guest with the kernel's Soft-RoCE.

Nothing joins these namespaces to any other network, and they end with their test.
"""

import os
import re
import shlex
import signal
from pathlib import Path

from harness.fabric import Fabric
from harness.process import PATIENCE, wait_until
from harness.sandbox import BUILD, NOBODY

AM_ROOT = not os.getuid()


class Machine:
    """Runs commands as a Sandbox does, in a network namespace.

    Number N is called machineN and has addresses ending in N.
    Root makes the namespace and runs the commands as nobody. Anyone else needs a user namespace,
    which a machine shares with its `neighbour`.
    """

    def __init__(self, sandbox, number, neighbour=None):
        self.sandbox = sandbox
        self.ipv4, self.ipv6 = f"192.0.2.{number}", f"2001:db8::{number}"
        self.build = sandbox.build
        self.fabric = None
        # Open MPI 5 takes two machines with one name for one machine.
        unshare = ["unshare", "--net", "--uts", "sh", "-ec",
                   f"hostname machine{number}; echo made; exec sleep infinity"]
        if not AM_ROOT:
            unshare = (neighbour.entry(root=True) + unshare if neighbour
                       else [unshare[0], "--map-root-user", *unshare[1:]])
        self._holder = sandbox.start(*unshare, root=True)
        self._holder.wait_for("made")
        self.pid = self._holder.pid
        self.configure("ip link set lo up")

    def entry(self, root=False):
        """The words that run a command here."""
        words = ["nsenter", "--target", str(self.pid), "--net", "--uts"]
        if not AM_ROOT:
            return [*words, "--user", "--preserve-credentials"]
        return words if root else [*words, f"--setuid={NOBODY}", f"--setgid={NOBODY}"]

    def start(self, *command, root=False, **options):
        return self.sandbox.start(*self.entry(root), *command, root=True,
                                  wrapped=command[:2] == ("weft", "run"), **options)

    def run(self, *command, status=0, timeout=PATIENCE, **options):
        return self.start(*command, **options).finish(status, timeout)

    def configure(self, script):
        return self.run("sh", "-ec", script, root=True)

    def raise_eth0(self, mtu):
        self.configure(f"ip addr add {self.ipv4}/24 dev eth0\n"
                       f"ip addr add {self.ipv6}/64 dev eth0 nodad\n"
                       f"ip link set eth0 mtu {mtu} up")

    def filter(self, rule):
        """Applies an nftables rule to the RoCE packets that arrive."""
        self.configure("nft 'add table inet test; add chain inet test in"
                       " { type filter hook input priority 0; };"
                       f" add rule inet test in udp dport 4791 {rule}'")

    def bring_up(self, address, *options):
        """Starts this machine's fabric."""
        self.address = address
        name = f"wire{len(self.sandbox.fabrics) + 1}"
        self.fabric = Fabric(self, name, ["--wire", address, *map(str, options)])
        self.sandbox.fabrics.append(self.fabric)
        return self

    def launch(self, *command, **options):
        """Starts a program under weft."""
        return self.fabric.start("h1", *command, **options)

    def listens(self, tcp_port=None):
        """On that TCP port, or else on rdma_cm."""
        if tcp_port:
            return any(re.search(rf":{tcp_port:04X} 0+:0000 0A ", table.read_text())
                       for table in Path(f"/proc/{self.pid}/net").glob("tcp*"))
        return any(entry["state"] == "LISTEN" for entry in self.fabric.host("h1")["connections"])


def two_machines(sandbox, mtu=1500):
    """Joined by a veth pair, which each calls eth0."""
    a = Machine(sandbox, 1)
    b = Machine(sandbox, 2, a)
    a.configure(f"ip link add eth0 type veth peer name eth0 netns {b.pid}")
    a.raise_eth0(mtu)
    b.raise_eth0(mtu)
    return a, b


class Job:
    """A command in the guest, with the methods of a Process that the tests need."""

    def __init__(self, console, number):
        self._console = console
        self._prefix = f"{number}: "

    @property
    def output(self):
        lines = self._console.output.split("\n")[:-1]
        return "".join(line.removeprefix(self._prefix) + "\n" for line in lines
                       if line.startswith(self._prefix))

    def wait_until(self, condition, what):
        def check():
            ended = self._ending()
            value = condition()
            assert value or not ended, f"it ended while we waited for {what}:\n{self.output}"
            return value
        return self._console.wait_until(check, what)

    def wait_for(self, pattern):
        return self.wait_until(lambda: re.search(pattern, self.output, re.M), repr(pattern))

    def _ending(self):
        return re.search(r"exit status (\d+)$", self.output)

    def finish(self, status=0):
        ending = self._console.wait_until(self._ending, "a command in the guest to end")
        assert status is None or int(ending[1]) == status, self.output
        return self


class Guest:
    """Linux in QEMU, on a tap that is the eth0 of `machine`."""

    ipv4, ipv6 = "192.0.2.2", "2001:db8::2"

    def __init__(self, machine):
        script = Path(__file__).with_name("rxe-guest")
        machine.sandbox.run(script, root=True, env={**os.environ}, timeout=600)
        machine.configure("ip tuntap add eth0 mode tap")
        machine.raise_eth0(1500)
        self.console = machine.start(script, machine.sandbox.directory / "guest", "eth0",
                                     f"{self.ipv4}/24", f"{self.ipv6}/64", "--", "sh", "-c",
                                     "echo booted; cat | bash", root=True,
                                     env={**os.environ, "LD_PRELOAD": None})
        self.console.wait_for("booted", timeout=3 * PATIENCE)
        self.console.send(f"PATH=$PATH:{BUILD}/bin:{BUILD}/tests/programs")
        for name, value in machine.sandbox.environment.items():
            if name.endswith("SAN_OPTIONS"):
                self.console.send(f"export {name}={value}")
        self._jobs = 0

    def launch(self, *command):
        self._jobs += 1
        self.console.send(f"{{ {shlex.join(map(str, command))}; echo exit status $?; }} 2>&1"
                          f" </dev/null | while IFS= read -r line; do echo \"{self._jobs}: $line\";"
                          " done &")
        return Job(self.console, self._jobs)

    def listens(self, tcp_port=None):
        query = (["grep", "-h", f":{tcp_port:04X} 0*:0000 0A", "/proc/net/tcp", "/proc/net/tcp6"]
                 if tcp_port else ["rdma", "resource", "show", "cm_id"])
        return re.search(" 0A |LISTEN", self.launch(*query).finish(None).output)

    def freeze(self):
        self.console.stop()

    def thaw(self):
        self.console.signal(signal.SIGCONT)


def run_across(server, client, server_command, client_command, tcp_port=None):
    """Runs a program on each of two machines or guests, and checks that both succeed."""
    if isinstance(server, Machine):
        wait_until(lambda: not server.listens(tcp_port), "the last listener to go")
    first = server.launch(*server_command)
    first.wait_until(lambda: server.listens(tcp_port), "it to listen")
    second = client.launch(*client_command).finish()
    return first.finish(), second

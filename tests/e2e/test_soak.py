"""Checked traffic under random faults, stops and kills: seconds here, minutes in `make soak`."""

import os
import platform
import random
import re
import signal
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from harness import SANITIZED, free_port, wait_until

MINUTES = os.environ.get("WEFT_SOAK_MINUTES")
SECONDS = float(MINUTES) * 60 if MINUTES else 3
SEED = int(os.environ.get("WEFT_SOAK_SEED") or (random.getrandbits(32) if MINUTES else 1))
HOSTS = ["h1", "h2", "h3", "h4"]
RAILS = [0, 1]
REST_MILLISECONDS = 150  # keeps the four soaks of `make soak` below one core in all
# Where restartable sequences let a peer map shared memory.
ALIASES = platform.machine() == "x86_64" and float(platform.libc_ver()[1]) >= 2.35

# A fault, and what undoes it. A target is the host, or its adapter on one rail.
FAULTS = [
    ("lossy {target} drop=2% duplicate=2% reorder=2% corrupt=2%", "clear"),
    ("lossy {target} delay=1ms jitter=1ms", "clear"),
    ("lossy {target} rate=1Gb/s", "clear"),
    ("partition {target} {other}", "clear"),
    ("partition {target} {other} oneway", "clear"),
    ("partition {target} {other} after=WRITE:3 cut", "clear"),
    ("link-down {target}", "link-up {target}"),
    ("link-down {target} after=10msgs unacked", "clear"),
    ("link-down {target} after=64KiB", "clear"),
    ("power-off {switch}", "power-on {switch}"),
    ("crash {host}", "resume {host}"),
    ("reboot {host}", None),
    ("qp-error {target}", None),
]


class Soak:
    """Each host serves RDMA and TCP. It is a client of the next: by RDMA on each rail, and by TCP.

    A role is a host and a command.
    """

    def __init__(self, fabric):
        self.fabric = fabric
        self.random = random.Random(SEED)
        self.workers = {}
        self.tally = Counter()
        self.servers, self.clients, self.flows = [], [], []
        port = free_port()
        for number, (host, peer) in enumerate(zip(HOSTS, HOSTS[1:] + HOSTS)):
            tcp_address = f"{peer}-p{number % len(RAILS)}", port
            self.servers += [(peer, "soak"), (peer, "soak_tcp", "serve", *tcp_address)]
            self.clients.append((host, "soak_tcp", "send", *tcp_address))
            for rail in RAILS:
                self.clients.append((host, "soak", f"{peer}-p{rail}", REST_MILLISECONDS))
                self.flows.append((self.clients[-1], peer, rail))

    def retire(self, role):
        worker = self.workers.pop(role)
        assert worker.status == -signal.SIGKILL and not worker.errors, str(worker)
        if role[1] == "soak":
            self.tally["checked rounds"] += 16 * len(worker.output)
        else:
            self.tally["checked TCP blocks"] += len(worker.output)

    def replenish(self):
        for role in [role for role, worker in self.workers.items() if worker.status is not None]:
            self.retire(role)
        self.fabric.sandbox.forget_ended()
        for role in self.servers + self.clients:
            if role not in self.workers:
                self.start(role)

    def start(self, role):
        worker = self.workers[role] = self.fabric.start(*role)
        pid = worker.pid
        if role[1] == "soak":
            worker.wait_until(lambda: pid in [
                process["pid"] for process in self.fabric.host(role[0])["processes"]],
                "it to attach")

    def pause(self, longest=0.4):
        time.sleep(self.random.uniform(0, longest))

    def hurry(self, client):
        with suppress(BrokenPipeError):  # retire() says why it has ended
            self.workers[client].send()

    def give_fault(self, client, peer, rail):
        fault, cure = self.random.choice(FAULTS)
        host, other = self.random.sample([client[0], peer], 2)
        words = {"host": host, "other": other, "switch": f"s{rail + 1}",
                 "target": self.random.choice([host, f"{host}/weft{rail}"])}
        kind = fault.split()[0]
        self.fabric.fault(fault.format(**words), status=None if kind == "qp-error" else 0)
        self.hurry(client)
        self.pause()
        if cure:
            self.fabric.fault(cure.format(**words))
        if kind == "reboot":
            for role in [role for role in self.workers if role[0] == host]:
                self.workers[role].finish(None)
        return kind

    def disturb(self):
        """Strikes one flow while it is at work, or any other process."""
        client, peer, rail = self.random.choice(self.flows)
        victim = self.random.choice([client, (peer, "soak"), self.random.choice(self.servers),
                                     self.random.choice(self.clients)])
        worker = self.workers[victim]
        kind = self.random.choice(["stop", "kill", "fault", "fault"])
        self.hurry(client)
        self.pause(0.01)
        self.tally["flows with an alias"] += self.has_alias(client)
        if kind == "kill":
            with suppress(ProcessLookupError):
                worker.kill()
        elif kind == "stop":
            with suppress(ProcessLookupError):
                worker.signal(signal.SIGSTOP)
                self.pause()
                worker.resume()
        else:
            kind = self.give_fault(client, peer, rail)
        self.tally[kind] += 1

    def has_alias(self, client):
        """Whether it has mapped a memfd of its server's."""
        with suppress(FileNotFoundError, ProcessLookupError):
            return "soak-server" in Path(f"/proc/{self.workers[client].pid}/maps").read_text()
        return False

    def wait_for_an_alias(self):
        client = self.flows[0][0]
        self.workers[client].wait_until(lambda: self.hurry(client) or self.has_alias(client),
                                        "it to map its server's memory")

    def run(self, seconds):
        """Ends with every client making progress again, and then with no process at all."""
        self.replenish()
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.pause()
            self.disturb()
            self.replenish()
        for worker, done in [(worker, len(worker.output))
                             for worker in map(self.workers.get, self.clients)]:
            worker.wait_until(lambda: len(worker.output) > done, "progress", timeout=150)
        if ALIASES:
            self.wait_for_an_alias()
        for role in list(self.workers):
            with suppress(ProcessLookupError):
                self.workers[role].kill()
            self.retire(role)
        wait_until(lambda: not any(host["processes"] for host in self.fabric.status()["hosts"]))

    def footprint(self):
        """The daemon's descriptors, mappings and resident KiB, and the entries in its log."""
        entries = len(self.fabric.events())  # first, since sending the log takes memory too
        process = Path(f"/proc/{self.fabric.pid}")
        return (len(list((process / "fd").iterdir())),
                (process / "maps").read_text().count("memfd"),
                int(re.search(r"VmRSS:\s*(\d+)", (process / "status").read_text())[1]),
                entries)


@pytest.mark.timeout(SECONDS + 600)
def test_soak(sandbox, link, net):
    print(f"{link}, {net} network: {SECONDS:g} s with seed {SEED}")
    soak = Soak(sandbox.fabric("--link", link, "--net", net, "--rails", len(RAILS), "--seed", SEED))
    soak.fabric.fault("reboot h1")  # starts the warden, whose connection stays open
    soak.run(SECONDS / 3)
    early = soak.footprint()
    soak.run(SECONDS * 2 / 3)
    wait_until(lambda: soak.footprint()[0] <= early[0], "the daemon's descriptors to be closed")
    late = soak.footprint()
    print(dict(soak.tally), f"\ndescriptors, mappings, KiB, log: {early} early, {late} late")
    assert late[1] == early[1]
    # Until it is full, the log grows by up to 2 KiB an entry.
    assert SANITIZED or late[2] <= early[2] * 1.1 + 2048 + 2 * (late[3] - early[3])

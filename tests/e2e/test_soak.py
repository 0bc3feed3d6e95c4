"""Checked traffic under random faults, stops and kills: seconds here, minutes in `make soak`."""

import os
import random
import re
import signal
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from harness import SANITIZED, wait_until

MINUTES = os.environ.get("WEFT_SOAK_MINUTES")
SECONDS = float(MINUTES) * 60 if MINUTES else 3
SEED = int(os.environ.get("WEFT_SOAK_SEED") or (random.getrandbits(32) if MINUTES else 1))
HOSTS = ["h1", "h2", "h3", "h4"]

# A fault, and what undoes it.
FAULTS = [
    ("lossy {0} drop=2% duplicate=2% reorder=2% corrupt=2%", "clear"),
    ("lossy {0} delay=1ms jitter=1ms", "clear"),
    ("partition {0} {1}", "clear"),
    ("link-down {0}", "link-up {0}"),
    ("crash {0}", "resume {0}"),
    ("reboot {0}", None),
    ("qp-error {0}", None),
]


class Soak:
    """Each host has a server, and a client of the next host's."""

    def __init__(self, fabric):
        self.fabric = fabric
        self.random = random.Random(SEED)
        self.workers = {}
        self.tally = Counter()

    def retire(self, role):
        worker = self.workers.pop(role)
        assert worker.status == -signal.SIGKILL and not worker.errors, str(worker)
        self.tally["checked rounds"] += 16 * len(worker.output)

    def replenish(self):
        for role in [role for role, worker in self.workers.items() if worker.status is not None]:
            self.retire(role)
        self.fabric.sandbox.forget_ended()
        for host, peer in zip(HOSTS, HOSTS[1:] + HOSTS):
            for role in [(host, "soak"), (host, "soak", peer)]:
                if role not in self.workers:
                    worker = self.workers[role] = self.fabric.start(*role)
                    self.wait_until_attached(host, worker)

    def wait_until_attached(self, host, worker):
        worker.wait_until(lambda: worker.pid in [
            process["pid"] for process in self.fabric.host(host)["processes"]], "it to attach")

    def pause(self):
        time.sleep(self.random.uniform(0, 0.4))

    def disturb(self):
        worker = self.random.choice(list(self.workers.values()))
        kind = self.random.choice(["stop", "kill", "fault", "fault"])
        if kind == "kill":
            worker.kill()
        elif kind == "stop":
            with suppress(ProcessLookupError):
                worker.signal(signal.SIGSTOP)
                self.pause()
                worker.resume()
        else:
            fault, cure = self.random.choice(FAULTS)
            hosts = self.random.sample(HOSTS, 2)
            kind = fault.split()[0]
            self.fabric.fault(fault.format(*hosts), status=None if kind == "qp-error" else 0)
            self.pause()
            if cure:
                self.fabric.fault(cure.format(*hosts))
            if kind == "reboot":
                for role in [role for role in self.workers if role[0] == hosts[0]]:
                    self.workers[role].finish(None)
        self.tally[kind] += 1

    def run(self, seconds):
        """Ends with every client making progress again, and then with no process at all."""
        deadline = time.monotonic() + seconds
        self.replenish()
        while time.monotonic() < deadline:
            self.pause()
            self.disturb()
            self.replenish()
        for role, worker in self.workers.items():
            if len(role) == 3:
                done = len(worker.output)
                worker.wait_until(lambda: len(worker.output) > done, "progress", timeout=150)
        for role in list(self.workers):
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
def test_soak(sandbox, link):
    print(f"{link}: {SECONDS:g} s with seed {SEED}")
    soak = Soak(sandbox.fabric("--link", link, "--seed", SEED))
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

"""A running fabric."""

import json
import os
import signal
from contextlib import contextmanager

from harness.process import PATIENCE, free_port, process_state, wait_until

# A command with one of these words opens /tmp/xrc_domain*, whatever TMPDIR says. See own_tmp.c.
USERS_OF_TMP = {"XRC", "ibv_xsrq_pingpong"}


class Fabric:
    def __init__(self, sandbox, name, options):
        self.sandbox = sandbox
        self.name = name
        self.weft("up", *options, env={"ASAN_OPTIONS": "detect_leaks=1"})
        status = self.status()
        self.pid = status["pid"]
        self.link = status["options"]["link"]
        self.roce = self.link == "roce"
        self.shortcut = not status["options"]["no-shortcut"]
        self.expected_alive = True

    def weft(self, command, *arguments, **options):
        """Runs `weft COMMAND --fabric NAME ARGUMENTS` to its end."""
        return self.sandbox.run("weft", command, "--fabric", self.name, *arguments, **options)

    def start(self, host, *command, weft=(), **options):
        """Starts a program on a host. `weft` holds more options for `weft run`."""
        if USERS_OF_TMP.intersection(command):
            command = ["sh", "-c", 'LD_PRELOAD=$LD_PRELOAD:$0 exec "$@"',
                       self.sandbox.build / "tests/harness/libown-tmp.so", *command]
        return self.sandbox.start("weft", "run", "--fabric", self.name, "--host", host, *weft,
                                  "--", *command, **options)

    def run(self, host, *command, status=0, timeout=PATIENCE, **options):
        return self.start(host, *command, **options).finish(status, timeout)

    def wait(self, *condition, of=None):
        """Runs `weft wait`. It fails at once if `of`, the process to bring that about, ends."""
        waiter = self.sandbox.start("weft", "wait", "--fabric", self.name,
                                    "--timeout", f"{PATIENCE}s", *condition)
        if of:
            of.wait_until(lambda: waiter.status is not None, " ".join(condition))
        waiter.finish()

    def start_pair(self, *command, hosts=("h1", "h2"), port_option="-p", **options):
        """Starts `COMMAND -p PORT` as a server on TCP, then `COMMAND -p PORT HOST`."""
        port = free_port()
        server = self.start(hosts[0], *command, port_option, port, **options)
        self.wait("listening", f"{hosts[0]}:{port}", of=server)
        return server, self.start(hosts[1], *command, port_option, port, hosts[0], **options)

    def run_pair(self, *command, timeout=PATIENCE, **options):
        """Runs such a pair, and checks that both succeed. Returns the server and the client."""
        server, client = self.start_pair(*command, **options)
        client.finish(timeout=timeout)
        return server.finish(), client

    def fault(self, spec, **options):
        return self.weft("fault", *spec.split(), **options)

    def status(self):
        return json.loads(self.weft("status", "--json").output)

    def host(self, name):
        """The host's object in `weft status --json`."""
        return next(host for host in self.status()["hosts"] if host["name"] == name)

    def counters(self, host, port=1):
        """counters/ and hw_counters/, by their names in sysfs."""
        return self.host(host)["ports"][port - 1]["counters"]

    def events(self, **members):
        """The entries of the event log that have these members."""
        entries = map(json.loads, self.weft("events", "--json").output.split("\n")[:-1])
        return [entry for entry in entries if members.items() <= entry.items()]

    def wait_for_event(self, timeout=PATIENCE, **members):
        return wait_until(lambda: self.events(**members), f"an event {members}", timeout)[0]

    def alive(self):
        return process_state(self.pid) is not None

    @contextmanager
    def daemon_stopped(self):
        os.kill(self.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.pid, signal.SIGCONT)

    def kill_daemon(self):
        self.expected_alive = False
        os.kill(self.pid, signal.SIGKILL)
        wait_until(lambda: not self.alive(), "the daemon to die")

    def down(self):
        self.expected_alive = False
        self.weft("down")

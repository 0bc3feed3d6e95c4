"""A running fabric."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any, Protocol

from pytest_weft.process import PATIENCE, Process, free_port, process_state, wait_until


class Starter(Protocol):
    """Where a fabric's commands run: a Sandbox, or something that stands in for one."""

    def start(self, *command: object, **options: Any) -> Process: ...


class Fabric:
    """Made by Sandbox.fabric(). Keywords that a method does not name go to Sandbox.start()."""

    def __init__(self, sandbox: Starter, name: str, options: Iterable[object]) -> None:
        self.sandbox = sandbox
        self.name = name
        self._bring_up(*options)
        status = self.status()
        self.pid: int = status["pid"]
        self.options: dict[str, Any] = status["options"]
        self.link: str = self.options["link"]
        self.hosts: list[str] = [host["name"] for host in status["hosts"]]
        # Whether it fails the test if the daemon has gone by the end.
        self.expected_alive = True

    def _bring_up(self, *options: object) -> None:
        self.weft("up", *options)

    def _start_weft(self, command: str, *arguments: object, **options: Any) -> Process:
        return self.sandbox.start("weft", command, "--fabric", self.name, *arguments, **options)

    def weft(self, command: str, *arguments: object, status: int | None = 0,
             timeout: float = PATIENCE, **options: Any) -> Process:
        """Runs `weft COMMAND --fabric NAME ARGUMENTS` to its end."""
        __tracebackhide__ = True
        process = self._start_weft(command, *arguments, **options).finish(status, timeout)
        if command == "down" and process.status == 0:
            self.expected_alive = False
        return process

    def start(self, host: str, *command: object, weft: Iterable[object] = (),
              **options: Any) -> Process:
        """Starts a program on a host. `weft` holds more options for `weft run`."""
        words = [weft] if isinstance(weft, str) else weft
        return self._start_weft("run", "--host", host, *words, "--", *command, **options)

    def run(self, host: str, *command: object, status: int | None = 0, timeout: float = PATIENCE,
            **options: Any) -> Process:
        """Runs a program on a host to its end, and checks its status unless that is None."""
        __tracebackhide__ = True
        return self.start(host, *command, **options).finish(status, timeout)

    def wait(self, *condition: str, of: Process | None = None, timeout: float = PATIENCE) -> None:
        """Runs `weft wait`. It fails at once if `of`, the process to bring that about, ends."""
        __tracebackhide__ = True
        words = " ".join(condition)
        waiter = self._start_weft("wait", "--timeout", f"{round(timeout * 1000)}ms", *words.split())
        # `weft wait` must be the one to give up, since it knows what stands in the way.
        if of:
            of.wait_until(lambda: waiter.status is not None, words, timeout + PATIENCE)
        waiter.finish(timeout=timeout + PATIENCE)

    def start_pair(self, *command: object, hosts: tuple[str, str] = ("h1", "h2"),
                   port_option: str = "-p", **options: Any) -> tuple[Process, Process]:
        """Starts `COMMAND -p PORT` as a server, then `COMMAND -p PORT HOST`, as perftest takes."""
        port = free_port()
        server = self.start(hosts[0], *command, port_option, port, **options)
        self.wait("listening", f"{hosts[0]}:{port}", of=server)
        return server, self.start(hosts[1], *command, port_option, port, hosts[0], **options)

    def run_pair(self, *command: object, timeout: float = PATIENCE,
                 **options: Any) -> tuple[Process, Process]:
        """Runs such a pair, and checks that both succeed. Returns the server and the client."""
        server, client = self.start_pair(*command, **options)
        client.finish(timeout=timeout)
        return server.finish(), client

    def fault(self, spec: str, **options: Any) -> Process:
        """Runs `weft fault`."""
        __tracebackhide__ = True
        return self.weft("fault", *spec.split(), **options)

    def status(self) -> dict[str, Any]:
        """What `weft status --json` prints."""
        status: dict[str, Any] = json.loads(self.weft("status", "--json").output)
        return status

    def host(self, name: str) -> dict[str, Any]:
        """The host's object in status()."""
        hosts: dict[str, dict[str, Any]] = {host["name"]: host for host in self.status()["hosts"]}
        if name not in hosts:
            raise KeyError(f"there is no host {name!r}; the first is {self.hosts[0]}")
        return hosts[name]

    def counters(self, host: str, port: int = 1) -> dict[str, int]:
        """counters/ and hw_counters/, by their names in sysfs."""
        counters: dict[str, int] = self.host(host)["ports"][port - 1]["counters"]
        return counters

    def events(self, **members: object) -> list[dict[str, Any]]:
        """The entries of the event log that have these members."""
        entries = map(json.loads, self.weft("events", "--json").output.split("\n")[:-1])
        return [entry for entry in entries if members.items() <= entry.items()]

    def wait_for_event(self, timeout: float = PATIENCE, **members: object) -> dict[str, Any]:
        """Returns the first such entry, which may have been there before."""
        __tracebackhide__ = True
        return wait_until(lambda: self.events(**members), f"an event {members}", timeout)[0]

    def alive(self) -> bool:
        """Whether its daemon runs."""
        return process_state(self.pid) is not None

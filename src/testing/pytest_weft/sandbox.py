"""What one test has started, kept apart from other tests and from the user's own fabrics."""

from __future__ import annotations

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from collections import ChainMap
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Any

from pytest_weft import sweep
from pytest_weft.fabric import Fabric
from pytest_weft.process import PATIENCE, Process, release_ports

# This file is PREFIX/lib/python3/dist-packages/pytest_weft/sandbox.py.
OWN_BIN = os.path.normpath(f"{__file__}/../../../../../bin")

# Those that the report of a failed test covers.
open_sandboxes: list[Sandbox] = []


class Sandbox:
    """Starts fabrics and commands, and ends them all at close().

    Commands run in `directory` with `environment`, which follow pytest's own until they are set.
    """

    fabric_class = Fabric

    def __init__(self) -> None:
        self._base = Path(tempfile.mkdtemp(prefix="weft-test-"))
        self._numbers = itertools.count()
        self._sweeper: subprocess.Popen[bytes] | None = None
        self.runtime = self._base / "run"
        self.runtime.mkdir(mode=0o755)
        self.daemon_log = self._base / "daemon.log"
        self.daemon_log.touch()
        self.directory: Path | None = None
        self.environment: MutableMapping[str, str] = ChainMap(self._weft_variables(), os.environ)
        self._first_path = os.get_exec_path()
        self.processes: list[Process] = []
        self.fabrics: list[Fabric] = []
        open_sandboxes.append(self)

    def _weft_variables(self) -> dict[str, str]:
        return {"WEFT_RUNTIME_DIR": str(self.runtime), "WEFT_DAEMON_LOG": str(self.daemon_log)}

    def _finding_weft(self, variables: Mapping[str, str]) -> dict[str, str]:
        """With a PATH that leads to weft, even if theirs never did or a test has replaced it."""
        path = [*os.get_exec_path(variables), *self._first_path, OWN_BIN]
        return {**variables, "PATH": os.pathsep.join(path)}

    def __enter__(self) -> Sandbox:
        """From now on, the fabrics and their programs end even if this process is killed."""
        # The shell costs next to nothing, and Python starts only if the pipe ends with no line.
        self._sweeper = subprocess.Popen(
            ["sh", "-c", 'read -r line || exec "$@"', "sh",
             sys.executable, "-I", sweep.__file__, self._base],
            stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
            env=self._finding_weft(self.environment), start_new_session=True)
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def start(self, *command: object, env: Mapping[str, object] | None = None,
              **options: Any) -> Process:
        """`env` adds variables, or with None removes them. Other keywords go to Popen."""
        wanted: dict[str, object] = dict(self.environment)
        wanted.update(env or {})
        variables = {name: str(value) for name, value in wanted.items() if value is not None}
        if command[:1] == ("weft",):
            path = self._finding_weft(variables)["PATH"]
            options.setdefault("executable", shutil.which("weft", path=path))
        options.setdefault("wrapped", command[:2] == ("weft", "run"))
        options.setdefault("cwd", self.directory)
        process = Process(command, self._base / str(next(self._numbers)), env=variables, **options)
        self.processes.append(process)
        return process

    def run(self, *command: object, status: int | None = 0, timeout: float = PATIENCE,
            **options: Any) -> Process:
        """Runs a command to its end, and checks its status unless that is None."""
        __tracebackhide__ = True
        return self.start(*command, **options).finish(status, timeout)

    def forget_ended(self) -> None:
        """For a long test: releases the processes that have ended."""
        for process in [p for p in self.processes if p.status is not None]:
            self.processes.remove(process)
            process.destroy()

    def fabric(self, *options: object) -> Fabric:
        """Brings up a fabric with these options of `weft up`."""
        fabric = self.fabric_class(self, f"f{len(self.fabrics) + 1}", options)
        self.fabrics.append(fabric)
        return fabric

    def _event_log(self, fabric: Fabric) -> str:
        try:
            events = self.run("weft", "events", "--fabric", fabric.name, status=None, timeout=3)
        except AssertionError:
            return f"the daemon of {fabric.name} does not answer"
        return events.output[-6000:]

    def report(self) -> str:
        """What a person needs to understand a failure. If this raised, pytest itself would end."""
        processes = [p for p in self.processes if not _is_a_query(p)][-12:]
        logs = [self._event_log(fabric) for fabric in self.fabrics if fabric.alive()]
        return "\n".join([*map(str, processes), *logs, self._complaints()])

    def _complaints(self) -> str:
        return self.daemon_log.read_text(errors="replace")

    def _end_fabrics(self) -> None:
        sweep.end_fabrics(self._finding_weft(self.environment))

    def close(self) -> None:
        """Ends everything. Fails if a daemon has died or has written to standard error."""
        if self not in open_sandboxes:
            return
        open_sandboxes.remove(self)
        dead = [f.name for f in self.fabrics if f.expected_alive and not f.alive()]
        for process in self.processes:
            process.destroy()
        self._end_fabrics()
        complaints = self._complaints()
        shutil.rmtree(self._base, ignore_errors=True)
        release_ports()
        if self._sweeper:
            self._sweeper.communicate(b"\n")
        if dead or complaints:
            raise AssertionError(f"daemons that died: {dead}\n{complaints}")


def _is_a_query(process: Process) -> bool:
    """Fabric.status() and Fabric.events() would crowd the test's own commands out of a report."""
    return "--json" in process.command and "--" not in process.command

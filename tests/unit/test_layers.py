"""Each rule of scripts/layers.py catches a violation, and lets its nearest neighbour pass."""

import runpy
import subprocess
from pathlib import Path

import pytest

from harness import ROOT

layers = runpy.run_path(str(ROOT / "scripts/layers.py"))


def include_faults(path, name):
    return layers["include_faults"](Path("src", path), f'#include "{name}"\n')


@pytest.mark.parametrize("path, allowed, forbidden", [
    ("base/a.c", "base/b.h", "proto/b.h"),
    ("cm/a.c", "base/b.h", "daemon/core/b.h"),
    ("preload/a.c", "ipc/b.h", "transport/b.h"),
    ("preload/a.c", "base/container_of.h", "base/timer_queue.h"),
    ("preload/a.c", "preload/b.h", "preload/hooks/b.h"),
    ("preload/datapath/a.c", "preload/objects/b.h", "preload/verbs/b.h"),
    ("ipc/a.c", "stdio.h", "glib.h"),
    ("daemon/core/a.c", "daemon/core/b.h", "daemon/core/../model/b.h"),
    ("daemon/model/a.c", "daemon/core/b.h", "daemon/link/b.h"),
    ("daemon/adapter/trace.h", "daemon/link/b.h", "daemon/adapter/objects/b.h"),
    ("daemon/adapter/objects/a.c", "daemon/adapter/trace.h", "daemon/adapter/inject.h"),
    ("daemon/adapter/a.c", "daemon/adapter/verbs/b.h", "daemon/fault/b.h"),
])
def test_includes_point_only_up(path, allowed, forbidden):
    assert include_faults(path, allowed) == []
    [fault] = include_faults(path, forbidden)
    assert fault.startswith(f"src/{path}: ") and "may not" in fault


@pytest.mark.parametrize("path", ["new/a.c", "daemon/new/a.c", "daemon/a.c"])
def test_a_new_directory_needs_a_layer(path):
    [fault] = include_faults(path, "stdio.h")
    assert "is in no layer" in fault


@pytest.fixture
def symbol_faults(tmp_path):
    """Compiles the daemon's sources, given as their texts by their paths, and checks them."""
    def check(sources):
        objects = {}
        for number, (path, text) in enumerate(sources.items()):
            objects[Path("src/daemon", path)] = output = tmp_path / f"{number}.o"
            subprocess.run(["cc", "-fPIC", "-c", "-xc", "-", "-o", output], input=text, text=True,
                           check=True)
        return layers["symbol_faults"](objects)
    return check


def calls(caller, callee):
    return f"void {callee}(void); void {caller}(void) {{ {callee}(); }}"


def test_calls_point_only_up(symbol_faults):
    leaf = "void b(void) {}"
    assert symbol_faults({"fault/a.c": calls("a", "b"), "link/b.c": leaf}) == []
    assert symbol_faults({"link/a.c": calls("a", "b"), "fault/b.c": leaf}) == [
        "src/daemon/link/a.c: may not use b of src/daemon/fault/b.c, which is in a later layer"]


def test_no_cycle_crosses_a_directory(symbol_faults):
    faults = symbol_faults({"link/a.c": calls("a", "b"), "fault/b.c": calls("b", "a")})
    assert ("a cycle of calls crosses directories: src/daemon/fault/b.c src/daemon/link/a.c"
            in faults)


def test_no_cycle_holds_more_than_eight_files(symbol_faults):
    def ring(size):
        return {f"ucma/{i}.c": calls(f"f{i}", f"f{(i + 1) % size}") for i in range(size)}

    assert symbol_faults(ring(8) | {"ucma/outside.c": calls("g", "f0")}) == []
    [fault] = symbol_faults(ring(9))
    assert "more than 8 files" in fault


@pytest.mark.parametrize("text", [
    "int state;",
    "int state = 1;",
    "__thread int state;",
    'const char *state[] = { "a" };',
    "int f(void) { static int state; return ++state; }",
])
def test_the_daemon_has_no_writable_static_data(symbol_faults, text):
    [fault] = symbol_faults({"wire/a.c": text})
    assert "has writable static data" in fault and "state" in fault
    assert symbol_faults({"main.c": text}) == []


def test_constant_tables_are_no_state(symbol_faults):
    assert symbol_faults({"wire/a.c": 'const char *const names[] = { "a" };'}) == []

"""Programs that sleep until their completions come."""

import os
import re

import pytest

from harness import SANITIZED

LONG = int(os.environ.get("WEFT_TEST_SCALE", 1))


def test_events(each_path):
    each_path.run("h1", "verbs_wake")


@pytest.mark.skipif(bool(SANITIZED), reason="sanitizers hold back signals and miss cancellation")
def test_signals_and_cancellation(each_path):
    each_path.run("h1", "verbs_wake", "signals")


def test_a_poster_wakes_the_sleeper_itself(ib):
    ib.run("h1", "verbs_wake", ib.pid)


@pytest.mark.skipif(bool(SANITIZED), reason="a sanitized post has too many instructions")
@pytest.mark.parametrize("sleep", ["block", "poll"])
@pytest.mark.parametrize("fate, points", [
    ("stop", 60), ("kill", 20),
    *(pytest.param(fate, 10_000, marks=pytest.mark.exhaustive) for fate in ["stop", "kill"])])
def test_a_poster_may_stop_or_die_at_any_instruction(ib, sleep, fate, points):
    seed = int.from_bytes(os.urandom(4), "little")
    steps = ib.run("h1", "verbs_wake_steps", seed, points * LONG, sleep, fate, timeout=280)
    assert ib.counters("h2")["shortcut_messages"] > int(steps.output.split()[0]) >= 20


def test_perftest_finds_a_completion_for_each_event(each_path):
    """It takes each event for one, and fails once it has had a few too many."""
    count = 20_000 if each_path.shortcut else 2_000
    server, client = each_path.run_pair("ib_send_lat", "-e", "-F", "-n", count)
    assert re.search(rf"^ 2 +{count} ", client.output, re.M), client
